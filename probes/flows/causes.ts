import { contains } from '../address.ts';
import type { Link } from '../host/net/links.ts';
import { isCalicoRoute } from '../node/pods/remotes.ts';
import { isProxyVerdict } from '../node/services/refusals.ts';
import { routeText } from '../packet/route/text.ts';
import { chainLabel } from '../packet/rule.ts';
import { type Branch, describe } from '../packet/trace/branch.ts';
import type { Flow, FlowCause, Topology } from './flow.ts';

const DNAT_PRIORITY = -100;

function causeOfVerdict({ decidedBy, packet }: Branch): FlowCause {
  const found = { ...describe(decidedBy), destination: packet.dst, device: packet.out };
  switch (decidedBy.kind) {
    case 'rule':
      return {
        ...found,
        kind: isProxyVerdict(decidedBy.rule) ? 'proxy' : 'rule',
        rule: decidedBy.rule,
        subject: `${chainLabel(decidedBy.rule)}: ${found.text}`,
      };
    case 'policy':
      return { ...found, kind: 'policy', subject: found.source };
    case 'sysctl':
      return { ...found, kind: 'sysctl', subject: found.source, sysctl: decidedBy.path };
    case 'route':
    case 'kernel':
      return { ...found, kind: 'route', subject: found.text };
  }
}

/** Whether the packet passed the place where its ClusterIP should have been translated, and was not. */
function isUntranslated({ to }: Flow, { rewrites, verdict, fate, base }: Branch): boolean {
  if (to.service === undefined || to.service === 'ipvs' || rewrites.some(({ kind }) => kind === 'dnat')) return false;
  if (verdict === 'accept') return fate === 'left';
  if (to.service === 'missing') return true;
  return base !== undefined && (['forward', 'postrouting'].includes(base.hook) || base.priority > DNAT_PRIORITY);
}

function leadsAstray(
  links: Link[],
  { network, remoteOf }: Topology,
  { packet: { dst, out }, fate, route }: Branch,
): boolean {
  if (fate !== 'left') return false;
  const pod = network.pods.find(({ address }) => address === dst);
  if (pod) return out !== pod.device && out !== pod.port;
  // Calico lends addresses from one node's block to another, and routes each of them by itself.
  const remote = route && isCalicoRoute(route) ? undefined : remoteOf(dst);
  // Calico keeps the routes of its WireGuard link in a table of their own, ahead of the usual ones.
  if (remote?.device !== undefined && route?.dst !== remote.subnet) {
    return out !== remote.device && !network.tunnels.some(({ link }) => link.name === out);
  }
  const isEmptyPodBridge = out === network.bridgeName && network.subnets.some((subnet) => contains(subnet, dst));
  return !isEmptyPodBridge && links.some(({ name, carrier }) => name === out && !carrier);
}

/** Returns why this branch of a flow's request or reply does not arrive, or `undefined` if it does. */
export function causeOf(
  links: Link[],
  topology: Topology,
  flow: Flow,
  leg: 'request' | 'reply',
  branch: Branch,
): FlowCause | undefined {
  const { dst: destination, out: device } = branch.packet;
  const decided = branch.verdict === 'accept' ? undefined : causeOfVerdict(branch);
  if (leg === 'request' && decided?.kind !== 'proxy' && isUntranslated(flow, branch)) {
    const text = `no rule translates ${destination} to an endpoint`;
    return { kind: 'untranslated', subject: destination, source: 'Service rules', text, destination, device };
  }
  if (decided || !leadsAstray(links, topology, branch)) return decided;
  const text = branch.route ? routeText(branch.route) : `${destination} dev ${device ?? 'unknown'}`;
  return { kind: 'wrong-interface', subject: text, source: 'route', text, destination, device };
}
