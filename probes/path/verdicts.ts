// The fault behind a branch that a rule, a sysctl or a route ends.
import { addressOf, contains, familyOf, isSingle } from '../address.ts';
import type { Evidence, Remedy } from '../finding.ts';
import { causeOfVerdict } from '../flows/causes.ts';
import type { Flow } from '../flows/flow.ts';
import { calicoPoliciesMet, stoppedByPolicy } from '../flows/network-policy.ts';
import { remedyFlow } from '../flows/remedy/one-flow.ts';
import { iptablesMethod } from '../flows/remedy/owners/iptables.ts';
import { nftMethod } from '../flows/remedy/owners/nftables.ts';
import { Repair } from '../flows/remedy/repair.ts';
import { diagnose } from '../flows/remedy/routes.ts';
import { FELIX_BEHIND, sortsPods, unknownPodsSubject } from '../flows/unknown-pods.ts';
import { advise } from '../node/sysctl/change.ts';
import type { Packet } from '../packet/packet.ts';
import { sameTable } from '../packet/rule.ts';
import { isIpvsRefusal } from '../packet/trace/balancer.ts';
import { type Branch, type Decider, describe, sysctlName } from '../packet/trace/branch.ts';
import { sh } from '../shell.ts';
import { inPod, RECREATE } from './attachment.ts';
import { holds, linkNamed, type Pod, podLabel } from './space.ts';
import { type Fault, type NamedSite, placeName, type Stop, type Way } from './way.ts';

const LOST_ROUTE = `Something in the pod changed its routes, or the CNI config gives none. ${RECREATE}`;
const OWN_RULE = 'A container of the pod, or a CNI plugin, added the rule. Correct it there, and recreate the pod.';

const sysctlChecks: [RegExp, string][] = [
  [/forward/, 'sysctl.ip-forward'],
  [/rp_filter$/, 'sysctl.rp-filter'],
  [/route_localnet$/, 'sysctl.route-localnet'],
  [/^net\/bridge/, 'sysctl.bridge-netfilter'],
];

/** `behind` is the link that leads to the destination, and `astray` the one that the packet took in vain. */
export function routeFault(
  { facts, name }: NamedSite,
  { src, dst, in: arrival }: Packet,
  evidence: Evidence,
  links: { behind?: string; astray?: string } = {},
): Fault {
  const stops = `on node ${name} stops packets to ${dst}`;
  return {
    ...{ kind: 'route', check: 'route.blocked-flow', subject: evidence.text, evidence: [evidence] },
    summary: `Routing ${stops}`,
    remedy: { text: `Give the node a route that leads to ${dst}.` },
    async refine() {
      const ip = familyOf(dst) === 'ipv6' ? ['ip', '-6'] : ['ip'];
      const { fault, subject, remedy } = await diagnose(facts, { src, dst, in: arrival, ip, ...links }, evidence);
      return { subject, remedy, summary: `${fault} ${stops}` };
    },
  };
}

/** The flow as the node meets it, so that its rule gets the same remedy as in a report. */
function flowOf({ sent, packet }: Branch, tunnel: string | undefined, node: NamedSite): Flow {
  const end = (address: string): Flow['from'] => ({ name: address, address, observed: true });
  const isOwn = node.space.links.some((link) => holds(link, sent.dst));
  const port = node.podAt(packet.dst)?.veth;
  return {
    kind: tunnel === undefined ? 'own' : 'tunnel',
    from: { ...end(sent.src), device: sent.in, bridgePort: sent.inPort },
    to: { ...end(sent.dst), device: isOwn ? undefined : packet.out, bridgePort: port?.master && port.name },
    protocol: sent.protocol === 'udp' || sent.protocol === 'ipip' ? sent.protocol : 'tcp',
    port: sent.dport,
    mark: sent.mark,
    tunnel,
  };
}

/** Opens this one flow, and leaves the rule for all else that it may be meant to stop. */
async function openInPod({ space }: Stop, pod: Pod, branch: Branch, isReply: boolean): Promise<Remedy> {
  const { base, decidedBy, packet } = branch;
  const { src, dst, protocol, sport, dport } = packet;
  const family = familyOf(dst);
  const table = (await space.model.tables(family)).find((it) => base && sameTable(it, base));
  if (!base || !table) return { text: OWN_RULE };
  const site = { family, table, base, branch, rule: decidedBy.kind === 'rule' ? decidedBy.rule : undefined };
  const methods = [table.store === 'nftables' ? nftMethod() : iptablesMethod()];
  const repair = new Repair({ evidence: describe(decidedBy), methods }, site);
  await repair.widen([{ site, accept: { src, dst, protocol, ...(isReply ? { sport } : { dport }) } }]);
  const { commands, undo } = repair.remedy(podLabel(pod), true);
  const there = (lines?: string[]): string[] | undefined => lines?.map((line) => inPod(pod, sh`sh -c ${line}`));
  const until = commands ? ' Until then, the command lets this one flow past it.' : '';
  return { text: OWN_RULE + until, commands: there(commands), undo: there(undo) };
}

function ruleFault(way: Way, stop: Stop, branch: Branch, tunnel: string | undefined): Fault {
  const { kind, subject, source, text } = causeOfVerdict(branch);
  const { node, pod } = stop;
  const { decidedBy, base, verdict, steps } = branch;
  const note = decidedBy.kind === 'rule' ? steps.at(-1)?.effect : undefined;
  const found = { subject, evidence: [{ source, text: note === undefined ? text : `${text}  (${note})` }] };
  const { table = '', chain = '' } = (decidedBy.kind === 'rule' ? decidedBy.rule : base) ?? {};
  const what = tunnel === undefined ? `the ${way.direction}` : `the outer packets of ${tunnel}`;
  if (kind === 'proxy') {
    const summary = `kube-proxy on node ${node.name} refuses it, because the Service has no endpoint for it`;
    const remedy = { text: "Look at the Service's ports and selector, and at whether its pods are ready." };
    return { ...found, kind, check: 'proxy.no-endpoints', summary, remedy };
  }
  if (!pod && decidedBy.kind === 'rule' && sortsPods(decidedBy.rule)) {
    const summary = `Calico's rules in ${decidedBy.rule.store} on node ${node.name} do not know the pod's link, and so stop ${what}`;
    const unknown = { subject: unknownPodsSubject(decidedBy.rule), summary, remedy: { text: FELIX_BEHIND } };
    return { ...found, ...unknown, kind: 'link', check: 'cni.calico-pods' };
  }
  if (!pod && stoppedByPolicy(branch)) {
    const summary = `NetworkPolicy on node ${node.name} stops ${what}`;
    const remedy = { text: 'If this connection is meant to work, allow it in the NetworkPolicy that selects the pod.' };
    const met = calicoPoliciesMet(branch).map((name) => ({ source: 'a Calico policy that it met', text: name }));
    const evidence = [...found.evidence, ...met];
    return { subject, evidence, kind: 'network-policy', check: 'path.network-policy', summary, remedy };
  }
  const title = kind === 'rule' ? `A ${verdict.toUpperCase()} rule in` : 'The DROP policy of';
  const stops = `${pod ? 'inside' : 'on'} ${placeName(stop)} stops ${what}`;
  return {
    ...{ ...found, kind: 'rule', check: pod ? 'pod.cut-off' : 'firewall.blocked-flow' },
    summary: `${title} ${table}/${chain} ${stops}`,
    remedy: { text: pod ? OWN_RULE : 'Let the connection past that rule, in whatever wrote it.' },
    async refine() {
      const isReply = way.direction === 'reply';
      if (pod) return { remedy: await openInPod(stop, pod, branch, isReply) };
      const request =
        isReply && tunnel === undefined ? way.requests.find((it) => it.stop.space === stop.space) : undefined;
      const blockages = await remedyFlow(node.facts, flowOf(request?.branch ?? branch, tunnel, node));
      const fix = blockages.find(({ cause }) => cause.subject === subject)?.fix;
      return fix ? { remedy: fix.remedy, evidence: [...found.evidence, fix.evidence] } : {};
    },
  };
}

export function sysctlFault(stop: Stop, decider: Decider & { kind: 'sysctl' }): Fault {
  const { path, value, needed, why } = decider;
  const { node, pod } = stop;
  const name = sysctlName(path);
  const set = (to: string): string[] => (pod ? [inPod(pod, sh`sysctl -w ${`${name}=${to}`}`)] : []);
  const text = `Set ${name} to ${needed}.`;
  return {
    kind: 'sysctl',
    check: pod ? 'pod.cut-off' : (sysctlChecks.find(([pattern]) => pattern.test(path))?.[1] ?? 'route.blocked-flow'),
    subject: name,
    summary: `${name} is ${value} ${pod ? 'inside' : 'on'} ${placeName(stop)}, where ${why}`,
    evidence: [describe(decider)],
    remedy: { text, commands: set(needed), undo: set(value) },
    async refine() {
      if (pod) return {};
      const live = value === 'missing' ? undefined : value;
      const { evidence, remedy } = await advise(node.facts, [{ path, live, needed, why }]);
      const load = live === undefined && path.startsWith('net/bridge/') ? ['modprobe br_netfilter'] : [];
      return { evidence, remedy: { ...remedy, text, commands: [...load, ...remedy.commands] } };
    },
  };
}

/** The pod's gateway is the address of its bridge, or the one neighbour that it has a route of its own to. */
async function defaultRouteFor({ node, space }: Stop, pod: Pod, dst: string): Promise<Partial<Fault>> {
  const family = familyOf(dst);
  const onBridge = linkNamed(node.space, pod.veth?.master)?.addresses.map(({ cidr }) => cidr);
  const alone = (await space.model.routes(family)).filter(
    (it) => it.table === 'main' && isSingle(it.dst) && !pod.addresses.includes(addressOf(it.dst)),
  );
  const [gateway, other] =
    onBridge?.filter((cidr) => pod.addresses.some((it) => familyOf(it) === family && contains(cidr, it))) ??
    alone.map((it) => it.dst);
  if (gateway === undefined || other !== undefined || !pod.link) return {};
  const route = ['default', 'via', addressOf(gateway), 'dev', pod.link.name];
  const [commands, undo] = ['add', 'del'].map((verb) => [inPod(pod, sh`ip route ${verb} ${route}`)]);
  return { remedy: { text: `${LOST_ROUTE} Until then, the command gives it a default route.`, commands, undo } };
}

/** `tunnel` names the link whose outer packet the branch is. */
export function verdictFault(way: Way, stop: Stop, branch: Branch, tunnel?: string): Fault {
  const { decidedBy, sent, packet } = branch;
  const { node, pod } = stop;
  if (decidedBy.kind === 'rule' || decidedBy.kind === 'policy' || isIpvsRefusal(decidedBy))
    return ruleFault(way, stop, branch, tunnel);
  if (decidedBy.kind === 'sysctl') return sysctlFault(stop, decidedBy);
  if (!pod) {
    const target = node.podAt(packet.dst);
    const behind = target?.bridge ?? target?.vethName;
    return routeFault(node, { ...packet, in: sent.in }, describe(decidedBy), { behind });
  }
  const isMissing = decidedBy.kind === 'route' && !decidedBy.route && !decidedBy.rule;
  const label = podLabel(pod);
  return {
    ...{ kind: 'route', check: 'pod.cut-off', subject: label, evidence: [describe(decidedBy)] },
    summary: isMissing
      ? `Pod ${label} has no route to ${packet.dst}`
      : `"${decidedBy.text}" inside pod ${label} stops its packets to ${packet.dst}`,
    remedy: { text: LOST_ROUTE },
    refine: isMissing ? () => defaultRouteFor(stop, pod, packet.dst) : undefined,
  };
}
