import { defineFact, defineRememberedFact, type Facts } from '../../facts.ts';
import type { Host } from '../../host/host.ts';
import { obtain } from '../../memoized.ts';
import { graces, isWithin } from '../../node/age.ts';
import { clock } from '../../node/basics.ts';
import { apiProbes } from './api.ts';
import { mayEnforcePolicy, probePod } from './origins.ts';
import {
  chosenPeers,
  isPod,
  type LandmarkProbe,
  type Peer,
  type PeerProbes,
  peerProbes,
  probeHost,
  probePeer,
} from './peers.ts';
import { arrives, sourceOf } from './probe.ts';
import { traceBetween } from './trace.ts';

export type PeerState =
  | 'works'
  | 'lossy'
  | 'slow'
  /** It is down, is starting or has left, which is its own matter. */
  | 'away'
  /** Policy or a host firewall may be what keeps it silent. */
  | 'unsure'
  /** It is alive, and nothing reaches it. */
  | 'cut off'
  /** It answers on its node address, and nothing does through the pod network. */
  | 'no pod network'
  /** Its end of the pod network answers, and its pod does not. */
  | 'silent pod'
  /** Its pods answer this node, and nothing there answers a pod. */
  | 'no way back'
  /** The node gets through and its pods do not, and the peer's routes are not why. */
  | 'pods stopped';

export interface PeerVerdict extends PeerProbes {
  state: PeerState;
  /** The fault shows here, and lies on the peer. */
  theirs: boolean;
  /** The reason of the peer's own Node condition, where that bears on this. */
  reports?: string | undefined;
}

/** The reasons of a peer's condition that would explain what is seen from here. */
const EXPLAINS =
  /^(FirewallBlockedFlow|Route|PodPeerRoutes|PodCutOff|SysctlIpForward|SysctlRpFilter|CniFlannel|CniCalico|CniBridge)/;

/** An agent needs a cycle or two to publish a finding. */
const PUBLISH_SECONDS = 90;

const stoppedHere = ({ traced }: Pick<LandmarkProbe, 'traced'>): boolean => traced?.status === 'fails';

/** The peer's rules cannot be seen. They are taken to be like this node's, so the same call is traced in the other direction. */
async function mayBeFiltered(facts: Facts, { peer, pods, tunnel }: PeerProbes, sent: LandmarkProbe): Promise<boolean> {
  if (isPod(sent) && !(await mayEnforcePolicy(facts))) return false;
  const pod = await facts.ifKnown(probePod);
  const own = sent.kind === 'probe pod' ? pod && sourceOf({ from: pod, address: sent.address }) : sent.own;
  if (own === undefined) return true;
  const asNode = tunnel ? (pods.find((it) => !isPod(it)) ?? sent).address : peer.address;
  const from = sent.from.kind === 'pod' ? (pods[0] ?? sent).address : asNode;
  const traced = await traceBetween(facts, from, { address: own, protocol: 'tcp', port: sent.port });
  if (traced === undefined || traced.status === 'policy' || traced.status === 'unknown') return true;
  return traced.failures.some(({ cause }) => cause.kind === 'rule' || cause.kind === 'policy');
}

/** For a peer of which something answers through the pod network. */
async function partialState(facts: Facts, probes: PeerProbes, usable: LandmarkProbe[]): Promise<PeerState> {
  const [best] = usable;
  if (!best || arrives(best)) {
    // Only a long round tells loss from bad luck.
    const measured = usable.toSorted((a, b) => b.tries.length - a.tries.length)[0];
    return measured?.health === 'lossy' || measured?.health === 'slow' ? measured.health : 'works';
  }
  const ofPod = usable.filter(({ from }) => from.kind === 'pod');
  const api = (await facts.ifKnown(apiProbes))?.service.find(({ from }) => from.kind === 'pod');
  const podIsDead = api?.traced !== undefined && !arrives(api) && !api.excuse && !ofPod.some(arrives);
  if (best.from.kind === 'pod' && (stoppedHere(best) || podIsDead)) return 'pods stopped';
  if (!usable.some((it) => it.address === best.address && arrives(it))) return 'silent pod';
  if (best.traced === undefined || (await mayBeFiltered(facts, probes, best))) return 'unsure';
  return ofPod.some(arrives) ? 'pods stopped' : 'no way back';
}

async function stateOf(host: Host, facts: Facts, probes: PeerProbes): Promise<PeerState> {
  const { peer, answers, tunnel } = probes;
  const usable = probes.pods.filter(({ excuse }) => !excuse);
  if (usable.some(arrives)) return partialState(facts, probes, usable);
  const filtered = await Promise.all(usable.map((it) => mayBeFiltered(facts, probes, it)));
  const owed = usable.filter((_, index) => !filtered[index]);

  if (answers) {
    // Where closed ports get no answer, a security group or host firewall picks ports, though it cannot in a tunnel.
    const open = arrives(probes.host);
    const bridgeExists = probes.pods.some(isPod);
    const isSure = (it: LandmarkProbe): boolean =>
      isPod(it)
        ? open || tunnel !== undefined || it.kind === 'DNS pod'
        : open && (it.kind !== 'bridge' || bridgeExists);
    return owed.some(isSure) || usable.some(stoppedHere) ? 'no pod network' : 'unsure';
  }
  if (stoppedHere(probes.host) && !probes.host.excuse) return 'cut off';
  if (!owed.some(isPod)) return probes.host.excuse ? 'unsure' : 'away';
  // A node that has died stays Ready for most of a minute, but renews its Lease no more.
  const alive = peer.node && (await host.apiHeartbeat(peer.name).catch(() => false));
  return alive && !(await probeHost(host, facts, peer, 10)).answers ? 'cut off' : 'away';
}

/** What was chosen from can be minutes old. Without the API server the routes are believed. */
async function isCurrent(host: Host, { name, address, node }: Peer, now: number): Promise<boolean> {
  const fresh = node && (await host.apiNode(name).catch(() => node));
  if (!fresh) return !node;
  return fresh.ready && fresh.internalIps[0] === address && !isWithin(graces.newPod, now, fresh.readyChangedAt ?? 0);
}

interface Past {
  /** When it was last silent. After a quick reboot it answers on its node address before its pod network is up. */
  silent: Map<string, number>;
  /** Since when the probes have pointed at it without a break. */
  suspected: Map<string, number>;
}

/** What earlier passes saw of each peer, by its address. This pass adds to `next`. */
const past = defineRememberedFact<Past & { next: Past['suspected'] }>(async (_, facts, previous) => {
  const { now } = await facts.get(clock);
  const silent = [...(previous?.silent ?? [])].filter(([, time]) => isWithin(graces.joiningPeer, now, time));
  return { silent: new Map(silent), suspected: previous?.next ?? new Map<string, number>(), next: new Map() };
});

const verdicts = defineFact(async (host, facts) => {
  const [{ now }, { silent, suspected, next }] = await Promise.all([facts.get(clock), facts.get(past)]);
  async function read(peer: Peer): Promise<PeerVerdict> {
    const probes = await probePeer(facts, peer);
    const fine = probes.pods.length > 0 ? probes.pods.every((it) => arrives(it) || it.excuse) : probes.answers;
    if (!fine && !(await isCurrent(host, peer, now))) return { ...probes, state: 'away', theirs: true };
    const state = await stateOf(host, facts, probes);
    if (state === 'works' || state === 'unsure') return { ...probes, state, theirs: false };
    if (state === 'away') silent.set(peer.address, now);
    if (silent.has(peer.address) && state !== 'cut off') return { ...probes, state: 'away', theirs: true };

    if (state === 'pods stopped' || probes.pods.some((it) => stoppedHere(it) && !it.excuse))
      return { ...probes, state, theirs: false };
    const reports = peer.node && (await host.apiVerdict(peer.name).catch(() => undefined));
    // These two point at the peer, unless its own agent has had the time to look and has found nothing of the kind.
    const points = state === 'silent pod' || state === 'no way back';
    const since = suspected.get(peer.address) ?? now;
    if (points) next.set(peer.address, since);
    const awaited = reports === undefined || isWithin(PUBLISH_SECONDS, now, since);
    const explains = EXPLAINS.test(reports ?? '');
    return {
      ...probes,
      state,
      theirs: explains || (points && awaited),
      reports: explains || !awaited ? reports : undefined,
    };
  }
  const known = new Map<string, Promise<PeerVerdict>>();
  return (peer: Peer) => obtain(known, peer.address, () => read(peer));
});

/** Compares the probes of one peer, to say which layer fails and whose matter that is. */
export const judgePeer = async (facts: Facts, peer: Peer): Promise<PeerVerdict> => (await facts.get(verdicts))(peer);

export const peerVerdicts = defineFact(async (_, facts): Promise<PeerVerdict[]> => {
  await facts.get(peerProbes);
  return Promise.all((await facts.get(chosenPeers)).map((peer) => judgePeer(facts, peer)));
});
