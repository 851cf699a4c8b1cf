import { addressOf, bitsOf, familyOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import type { Link } from '../host/net/links.ts';
import { namedAddresses } from '../node/addresses.ts';
import { isRecent } from '../node/age.ts';
import { links } from '../node/basics.ts';
import { kubeletPresence } from '../node/installation.ts';
import { packetModel } from '../node/packet-model.ts';
import { podNetwork } from '../node/pods/network.ts';
import { routeTo } from '../packet/route/query.ts';
import { sh } from '../shell.ts';

const LOOPBACK = '127.0.0.1';
const harms = {
  loopback:
    "programs on the node cannot call each other: the kubelet's health check, kubectl exec and port-forward fail",
  uplink: 'the node and its pods reach no other machine',
  pods: 'pods on this node and those on other nodes cannot reach each other, or the nodes',
};

/** A link that the node cannot do without. */
interface Needed {
  link: Link;
  impact: string;
}

const holds = ({ addresses }: Link, address: string): boolean =>
  addresses.some(({ cidr }) => addressOf(cidr) === address);

function problem({ link, impact }: Needed, kind: string, fault: string, remedy: Problem['remedy']): Problem {
  const addresses = link.addresses.map(({ cidr }) => cidr).join(', ') || 'no address';
  return {
    subject: `${link.name} ${kind}`,
    severity: 'critical',
    summary: `The link ${link.name} ${fault}`,
    impact: [impact],
    evidence: [{ source: `link ${link.name}`, text: `has ${addresses}, and ${fault}` }],
    remedy,
  };
}

function setting({ name }: Link, wanted: string[], old: string[]): Pick<Problem['remedy'], 'commands' | 'undo'> {
  return { commands: [sh`ip link set ${name} ${wanted}`], undo: [sh`ip link set ${name} ${old}`] };
}

function deadLink(needed: Needed): Problem[] {
  const { link } = needed;
  if (link.carrier) return [];
  if (link.up) {
    const text = "Look at the cable, the switch's port or the virtual machine's adapter.";
    return [problem(needed, 'state', 'has no carrier', { text })];
  }
  const text = 'Set it up. The kernel has dropped its routes, so have whatever manages it put them back.';
  return [problem(needed, 'state', 'is down', { text, ...setting(link, ['up'], ['down']) })];
}

function lostLoopback(needed: Needed): Problem[] {
  if (!needed.link.up || needed.link.addresses.some(({ cidr }) => cidr.startsWith('127.'))) return [];
  const [commands, undo] = ['add', 'del'].map((verb) => [`ip address ${verb} ${LOOPBACK}/8 dev lo`]);
  const remedy = { text: 'Put the address back.', commands, undo };
  return [problem(needed, 'address', `has lost its address ${LOOPBACK}`, remedy)];
}

/** A bridge takes every frame of its ports, so the port's own addresses and routes get no answer. */
function swallowed(needed: Needed, bridge: Link | undefined): Problem[] {
  const { link } = needed;
  const isShared = link.addresses.some(({ cidr }) => bridge && holds(bridge, addressOf(cidr)));
  if (!bridge || link.master !== bridge.name || isShared || !link.addresses.some(({ scope }) => scope === 'global'))
    return [];
  const remedy = {
    text: 'Take it off the bridge, and find what put it there.',
    ...setting(link, ['nomaster'], ['master', bridge.name]),
  };
  const found = problem(
    needed,
    'bridge',
    `is a port of the pods' bridge ${bridge.name}, which takes its packets`,
    remedy,
  );
  // A tunnel's neighbours are fixed, and the bridge passes its packets up to the node, so they often still arrive.
  const impact = ['pods on other nodes may be cut off, where a rule or rp_filter expects their packets on the tunnel'];
  return [link.tunnel ? { ...found, severity: 'warning', impact } : found];
}

/** Some network cards have no ARP, as on s390x. A bridge and a VXLAN link always need it. */
function withoutArp(needed: Needed): Problem[] {
  const { link } = needed;
  if (!link.noArp || !['bridge', 'vxlan'].includes(link.kind ?? '')) return [];
  const text = `Turn it on.${link.tunnel ? " Then restart the pod network's agent, which writes the link's neighbours again." : ''}`;
  const remedy = { text, ...setting(link, ['arp', 'on'], ['arp', 'off']) };
  return [problem(needed, 'ARP', 'has ARP turned off, so its packets go to no neighbour', remedy)];
}

/** The kernel adds a local route for each IPv4 address, and takes packets for the address only while that is there. */
async function undelivered(facts: Facts, needed: Needed): Promise<Problem[]> {
  const { link } = needed;
  const routes = await (await facts.get(packetModel)).routes('ipv4');
  const own = link.addresses.map(({ cidr }) => addressOf(cidr)).filter((it) => link.up && familyOf(it) === 'ipv4');
  const lost = own.map(async (address): Promise<Problem[]> => {
    const dst = `${address}/${bitsOf('ipv4')}`;
    const { type } = await routeTo(await facts.get(packetModel), { dst: address });
    if (type === 'local' || routes.length === 0 || routes.some((it) => it.type === 'local' && it.dst === dst))
      return [];
    const [commands, undo] = [
      [sh`ip route replace local ${dst} dev ${link.name} table local`],
      [sh`ip route del local ${dst} dev ${link.name} table local`],
    ];
    const fault = `gets no packets for its address ${address}, because the local route to it is gone`;
    const remedy = { text: 'Put the route back, and find what removed it.', commands, undo };
    return [problem(needed, `route to ${address}`, fault, remedy)];
  });
  return (await Promise.all(lost)).flat();
}

export const nodeLinks = defineCheck({
  id: 'route.node-links',
  title: "The node's loopback, uplink, pod bridge and tunnels can carry packets",
  about:
    "Loopback must be up with its address. The link that holds the node's address must have a carrier. Neither it nor " +
    "a tunnel may be a port of the pods' bridge. That bridge and a VXLAN link need ARP. They and loopback need a local route for each address.",
  quietOn: [
    'other links that are down',
    'an address that a second link with a carrier holds too',
    'an uplink that is a port of a bridge which holds its address, as with Azure CNI',
    'network cards and tunnels that have no ARP by design',
  ],
  symptoms: ['listen tcp 127.0.0.1:…: bind: cannot assign requested address'],
  async run(facts) {
    await facts.get(kubeletPresence);
    const [all, named, { bridge, tunnels }] = await Promise.all([
      facts.get(links),
      facts.get(namedAddresses),
      facts.get(podNetwork),
    ]);
    const holders = named.map(({ address }) => all.filter((link) => holds(link, address))).find((it) => it.length > 0);
    const uplinks = (holders ?? []).toSorted((a, b) => Number(b.carrier) - Number(a.carrier)).slice(0, 1);
    const role = (found: Link[], impact: string): Needed[] => found.map((link) => ({ link, impact }));
    const isLoopback = ({ name }: Link): boolean => name === 'lo';
    const loopback = role(all.filter(isLoopback), harms.loopback);
    const uplink = role(
      uplinks.filter((link) => !isLoopback(link)),
      harms.uplink,
    );
    const ofPods = role([...(bridge ? [bridge] : []), ...tunnels.map(({ link }) => link)], harms.pods);
    const problems = [
      ...[...loopback, ...uplink].flatMap(deadLink),
      ...loopback.flatMap(lostLoopback),
      ...[...uplink, ...ofPods].flatMap((it) => swallowed(it, bridge)),
      ...ofPods.flatMap(withoutArp),
      ...(await Promise.all([...loopback, ...ofPods].map((it) => undelivered(facts, it)))).flat(),
    ];
    return problems.length > 0 && (await isRecent(facts)) ? skip('the node has only just started') : problems;
  },
});
