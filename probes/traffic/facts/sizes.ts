import { Absent, recordedOr } from '../../errors.ts';
import { defineFact, type Facts } from '../../facts.ts';
import { CLOSED_PORT } from '../../flows/probed/origins.ts';
import { type PeerProbes, peerProbes } from '../../flows/probed/peers.ts';
import type { Probe } from '../../flows/probed/probe.ts';
import type { Host } from '../../host/host.ts';
import { links } from '../../node/basics.ts';
import { podSpaces } from '../../node/pod-spaces.ts';

/** Every link carries this much. */
const SMALL = 100;
const LARGEST = 65_535;
const RUNGS = 20;

export interface Sized extends PeerProbes {
  /** The probe whose way the packets took. */
  along: Probe;
  /** The MTU of the link that they are sent on. */
  full: number;
  /** The largest that was answered. It is missing when none was, as behind a firewall that drops UDP. */
  largest: number | undefined;
  /** The search broke off, so larger ones may pass too. */
  rough?: true;
}

/** Both ends of a veth pair are given one MTU. */
async function fullSize(facts: Facts, { route }: PeerProbes, { from }: Probe): Promise<number | undefined> {
  if (from.kind === 'pod') return (await facts.get(podSpaces)).find(({ name }) => name === from.name)?.veth?.mtu;
  return (await facts.get(links)).find(({ name }) => name === route?.device)?.mtu;
}

/**
 * A peer sends only a few port-unreachables in a row, so each round starts with its largest packet, which gets the first.
 * Each holds the full size again, so that chance loss is not taken for a limit, and a size that is known to pass.
 */
async function search(host: Host, { address, from }: Probe, full: number): Promise<Pick<Sized, 'largest' | 'rough'>> {
  const aim = { address, port: CLOSED_PORT, netns: from.netns };
  let [passes, lost] = [await host.sendSizes(aim, [full, SMALL]), full];
  for (let attempt = 1; passes !== undefined && passes < full && (lost - passes > 1 || attempt < 4); attempt++) {
    const [low, step] = [passes, Math.ceil((lost - passes) / RUNGS)];
    const rungs = Array.from({ length: Math.ceil((lost - low) / step) }, (_, n) => low + n * step);
    passes = await host.sendSizes({ ...aim, attempt }, [full, ...rungs]);
    // An answer quotes its packet. Where the limit is low, the peer spends its few answers on some that are lost too.
    if (passes === undefined)
      return { largest: await recordedOr(host.sendSizes({ ...aim, attempt }, [full, low]), undefined), rough: true };
    lost = Math.min(lost, passes + step);
  }
  return { largest: passes };
}

/** For each peer that answers small packets without loss, how large a packet gets there. */
export const packetSizes = defineFact(async (host, facts): Promise<Sized[]> => {
  const sized = (await facts.get(peerProbes)).map(async (probes): Promise<Sized[]> => {
    const working = probes.pods.filter(({ health }) => health === 'works');
    // Policy often admits only port 53 to a DNS pod.
    const along = working.find(({ port }) => port === CLOSED_PORT) ?? working[0];
    const isSteady = probes.pods.every(({ health }) => health !== 'lossy' && health !== 'slow');
    const mtu = along && isSteady ? await fullSize(facts, probes, along) : undefined;
    if (!along || mtu === undefined) return [];
    const full = Math.min(mtu, LARGEST);
    return [{ ...probes, along, full, ...(await search(host, along, full)) }];
  });
  const found = (await Promise.all(sized)).flat();
  if (found.length === 0) throw new Absent('no other node answers small packets through the pod network');
  return found;
});
