import { defineCheck } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { apiProbes } from '../flows/probed/api.ts';
import { peerVerdicts } from '../flows/probed/peer-state.ts';
import { arrives, type Probe, probeEvidence } from '../flows/probed/probe.ts';
import { outsideAddress } from '../flows/surroundings.ts';
import type { Link, Neighbour } from '../host/net/links.ts';
import { isRecent } from '../node/age.ts';
import { links, neighbours } from '../node/basics.ts';
import { packetModel } from '../node/packet-model.ts';
import { routeTo } from '../packet/route/query.ts';
import { silentNextHop } from '../path/neighbours.ts';
import { sh } from '../shell.ts';

/** One of the node's own probes, and the machine to which the node hands it. */
interface Sent {
  probe: Probe;
  /** Something came back from there, to this probe or another call. */
  answered: boolean;
  /** A peer that is down is silent whatever this node does. */
  owed: boolean;
  link: Link;
  hop: string;
  /** The route that leads there. */
  route: string;
}

async function sentByNode(facts: Facts): Promise<Sent[]> {
  const [api, peers = []] = await Promise.all([facts.ifKnown(apiProbes), facts.ifKnown(peerVerdicts)]);
  const direct = api?.direct.filter(({ from }) => from.kind === 'node') ?? [];
  const probes = [
    ...direct.map((probe) => ({
      probe,
      answered: probe.tries.some(({ outcome }) => outcome !== 'timeout' && outcome !== 'EHOSTUNREACH'),
      owed: true,
    })),
    ...peers.map(({ host, answers, pods, state }) => ({
      probe: host,
      answered: answers || pods.some(arrives),
      owed: state === 'cut off',
    })),
  ];
  if (probes.every(({ answered }) => answered)) return [];
  const [model, all] = await Promise.all([facts.get(packetModel), facts.get(links)]);
  const routed = probes.map(async (it): Promise<Sent[]> => {
    const { type, device, gateway, text } = await routeTo(model, { dst: it.probe.address });
    const link = all.find(({ name }) => name === device);
    const isUplink = type === 'unicast' && link?.carrier && !link.tunnel && it.probe.excuse === undefined;
    return isUplink ? [{ ...it, link, hop: gateway ?? it.probe.address, route: text }] : [];
  });
  return (await Promise.all(routed)).flat();
}

type Fault = Pick<Problem, 'subject' | 'summary' | 'evidence' | 'remedy'>;

function arpOff({ name }: Link): Fault {
  return {
    subject: `${name} ARP`,
    summary: `Nothing answers on ${name}, which has ARP turned off`,
    evidence: [{ source: `link ${name}`, text: 'NOARP' }],
    remedy: {
      text: 'Turn ARP on, unless this kind of network card works without it.',
      commands: [sh`ip link set ${name} arp on`],
      undo: [sh`ip link set ${name} arp off`],
    },
  };
}

function fixedEntry({ address, device, mac = '' }: Neighbour): Fault {
  return {
    subject: `neighbour ${address}`,
    summary: `Nothing answers by way of ${address}, whose MAC address is fixed by a permanent neighbour entry`,
    evidence: [{ source: `neighbour on ${device}`, text: `${address} lladdr ${mac} PERMANENT` }],
    remedy: {
      text:
        `Such an entry is never corrected, as when the machine is replaced. Compare it with the answer to ` +
        `\`${sh`arping -c 1 -I ${device} ${address}`}\`. If they differ, run \`${sh`ip neighbour del ${address} dev ${device}`}\`.`,
    },
  };
}

function faultOf({ probe, link, hop, route }: Sent, all: Sent[], known: Neighbour[]): Fault | undefined {
  const answers = (alike: (it: Sent) => boolean): boolean => all.some((it) => it.answered && alike(it));
  const isEthernet = /^(..:){5}..$/.test(link.mac ?? '');
  if (link.noArp) return isEthernet && !answers((it) => it.link === link) ? arpOff(link) : undefined;
  const entry = known.find(({ address, device }) => address === hop && device === link.name);
  if (!entry || answers((it) => it.hop === hop)) return undefined;
  if (entry.states.includes('PERMANENT')) return fixedEntry(entry);
  return entry.mac === undefined && hop !== probe.address ? silentNextHop(entry, route) : undefined;
}

/** No probe goes by the default route where the cluster is on the node's own network. The kernel notes what others tried. */
async function silentDefaultGateway(facts: Facts): Promise<Problem[]> {
  const [api, known = []] = await Promise.all([facts.ifKnown(apiProbes), facts.ifKnown(neighbours)]);
  const silent = known.filter(({ states }) => states.includes('FAILED') || states.includes('INCOMPLETE'));
  const control = api?.direct.find(arrives);
  if (silent.length === 0 || !control) return [];
  const { device, gateway, text } = await routeTo(await facts.get(packetModel), { dst: outsideAddress('ipv4') });
  const entry = silent.find((it) => it.address === gateway && it.device === device);
  if (!entry) return [];
  const fault = silentNextHop(entry, text);
  const impact = ['the node and its pods cannot reach anything by the default route'];
  return [
    { ...fault, severity: 'warning', impact, evidence: [...fault.evidence, probeEvidence(control)], probed: true },
  ];
}

export const nextHop = defineCheck({
  id: 'traffic.next-hop',
  title: 'The machines to which the node hands its packets can be found on its network',
  about:
    "When none of the node's probes that go by one gateway or neighbour is answered, this check looks at how the node " +
    'finds that machine. It reports a permanent neighbour entry for it, a link with ARP turned off, and a gateway that ' +
    "does not answer ARP. It also reports the IPv4 default route's gateway when other traffic has asked for it in vain. " +
    'It is a warning, because the node cannot see the right MAC address.',
  quietOn: [
    'A permanent entry, or a link without ARP, by which some probe is answered',
    'An API server or a peer that is down',
    'A silent machine that is no gateway',
  ],
  symptoms: ['Destination Host Unreachable'],
  async run(facts) {
    const [sent, outward] = await Promise.all([sentByNode(facts), silentDefaultGateway(facts)]);
    if (sent.length + outward.length === 0 || (await isRecent(facts))) return [];
    const known = await facts.get(neighbours);
    const problems = sent.flatMap((it): Problem[] => {
      const fault = it.owed && !it.answered ? faultOf(it, sent, known) : undefined;
      if (!fault) return [];
      const impact = [`the node and its pods cannot reach ${it.probe.name}`];
      const evidence = [...fault.evidence, probeEvidence(it.probe)];
      return [{ ...fault, severity: 'warning', impact, evidence, explainedBy: [{ check: 'route.node-links' }] }];
    });
    return [...new Map([...outward, ...problems.toReversed()].map((it) => [it.subject, it])).values()];
  },
});
