import { contains, familyOf, networkOf, prefixOf } from '../../address.ts';
import type { Facts } from '../../facts.ts';
import type { Problem } from '../../finding.ts';
import type { Route, RoutingRule } from '../../host/net/routing.ts';
import { links } from '../../node/basics.ts';
import { packetModel } from '../../node/packet-model.ts';
import { podNetwork } from '../../node/pods/network.ts';
import { isCalicoRoute } from '../../node/pods/remotes.ts';
import { type RouteAnswer, routeTo } from '../../packet/route/query.ts';
import { routeText, routingRuleText } from '../../packet/route/text.ts';
import { sh } from '../../shell.ts';

export interface Diagnosis extends Pick<Problem, 'subject' | 'remedy'> {
  /** Completed by " stops pods from …". */
  fault: string;
}

/** A packet that cannot be routed, and the interface behind which its destination lies, where that is known. */
export interface Stuck {
  dst: string;
  src: string;
  in?: string;
  behind?: string;
  /** The interface that it left by in vain. */
  astray?: string;
  ip: string[];
}

const ORIGIN = 'Then find what added it, such as a VPN client or a network manager, or it will be back.';

/** What `ip route` takes to add or delete it. */
const routeWords = (route: Route): string[] =>
  routeText(route)
    .split(' ')
    .filter((word) => !/^(linkdown|dead)$/.test(word));

function leadsThere({ type, device, gateway }: RouteAnswer, { dst, behind, astray }: Stuck): boolean {
  if (type !== 'unicast') return type === 'local';
  if (device === 'lo') return false;
  if (behind === undefined) return device !== astray;
  // Where the link was the right one, it was the gateway that led astray.
  return device === behind && (astray !== behind || (gateway ?? dst) === dst);
}

/** The lookup as it would be without that route or rule. */
async function without(
  facts: Facts,
  stuck: Stuck,
  { route, rule }: Pick<RouteAnswer, 'route' | 'rule'>,
): Promise<RouteAnswer> {
  const model = await facts.get(packetModel);
  return routeTo(
    {
      ...model,
      routes: async (family) => (await model.routes(family)).filter((it) => it !== route),
      routingRules: async (family) => (await model.routingRules(family)).filter((it) => it !== rule),
    },
    stuck,
  );
}

const MAIN_RULE: RoutingRule = { priority: 32766, not: false, others: [], action: 'lookup', table: 'main' };

async function lostMainRule(facts: Facts, stuck: Stuck): Promise<Diagnosis | undefined> {
  const model = await facts.get(packetModel);
  const rules = await model.routingRules(familyOf(stuck.dst));
  if (rules.some(({ priority, table }) => priority === MAIN_RULE.priority && table === 'main')) return undefined;
  const restored = [...rules, MAIN_RULE].sort((a, b) => a.priority - b.priority);
  if (!leadsThere(await routeTo({ ...model, routingRules: () => Promise.resolve(restored) }, stuck), stuck))
    return undefined;
  const [commands, undo] = ['add', 'del'].map((verb) => [sh`${stuck.ip} rule ${verb} priority 32766 lookup main`]);
  return {
    subject: `rule for the main table for ${familyOf(stuck.dst)}`,
    fault: 'The lack of the routing rule "32766: from all lookup main"',
    remedy: { text: "Put the kernel's own rule back, and find what removed it.", commands, undo },
  };
}

async function missingRoute(facts: Facts, { dst, behind, ip }: Stuck, found: RouteAnswer): Promise<Diagnosis> {
  const { subnets, pods, bridge, remotes } = await facts.get(podNetwork);
  const pod = pods.find(({ address }) => address === dst);
  if (pod) {
    const onBridge =
      bridge?.addresses.find(({ cidr }) => contains(cidr, dst))?.cidr ?? subnets.find((it) => contains(it, dst));
    const prefix = pod.device === bridge?.name && onBridge !== undefined ? networkOf(onBridge) : dst;
    const raise = pod.device === bridge?.name && !bridge.up ? [sh`ip link set ${pod.device} up`] : [];
    return {
      subject: `route to ${prefix}`,
      fault: `The missing route to ${prefix} on ${pod.device}`,
      remedy: {
        text: 'Put the route back. If a network manager removed it, have it leave the pod network alone.',
        commands: [...raise, sh`${ip} route replace ${prefix} dev ${pod.device}`],
        undo: [sh`${ip} route del ${prefix} dev ${pod.device}`],
      },
    };
  }
  const remote = remotes.find(({ subnet }) => contains(subnet, dst))?.subnet;
  if (remote !== undefined) {
    const text = "Restart the pod network's agent on this node, which writes the routes to other nodes.";
    return { subject: `route to ${remote}`, fault: `The lack of a route to ${remote}`, remedy: { text } };
  }
  if (found.route) {
    const text = `Add a route to ${dst}${behind ? ` on ${behind}` : ''}, or fix whatever should have added it.`;
    return {
      subject: `route to ${dst}`,
      fault: `The route "${found.text}", which does not lead to ${dst},`,
      remedy: { text },
    };
  }
  // The node needs a route even to a ClusterIP, as it looks one up before NAT.
  const text = "Bring back the node's default route: look at its uplink, DHCP lease and network manager.";
  return { subject: `default route for ${familyOf(dst)}`, fault: 'The lack of a default route', remedy: { text } };
}

/** The route or rule to blame, with a command only where the lookup succeeds once it is applied. */
export async function diagnose(facts: Facts, stuck: Stuck, cause: { text: string }): Promise<Diagnosis> {
  const found = await routeTo(await facts.get(packetModel), stuck);
  const { route, rule } = found;
  const { dst, ip } = stuck;
  if (leadsThere(found, stuck)) {
    // A mark that the firewall sets, or a port, picks another table for this flow.
    const text =
      "Find the routing rule that picks this route (ip rule), and have it leave out the cluster's addresses.";
    return { subject: cause.text, fault: `The route "${cause.text}"`, remedy: { text } };
  }
  const lostRule = await lostMainRule(facts, stuck);
  if (lostRule) return lostRule;
  const { subnets, clusterRanges, remotes } = await facts.get(podNetwork);
  const byPolicy = rule && !(rule.action === 'lookup' && ['main', 'default'].includes(rule.table ?? ''));
  if (byPolicy && leadsThere(await without(facts, stuck, { rule }), stuck)) {
    const ranges = [...clusterRanges, ...subnets, ...remotes.map(({ subnet }) => subnet)];
    const range = ranges.find((it) => contains(it, dst)) ?? dst;
    const exception = ['priority', String(rule.priority - 1), 'to', range, 'lookup', 'main'];
    return {
      subject: routingRuleText(rule),
      fault: `The routing rule "${routingRuleText(rule)}"${route ? `, with its route "${routeText(route)}",` : ''}`,
      remedy: {
        text: `Let ${range} use the main table ahead of that rule. To keep it so, exclude it in whatever added the rule, such as a VPN client.`,
        ...(rule.priority > 1 && {
          commands: [sh`${ip} rule add ${exception}`],
          undo: [sh`${ip} rule del ${exception}`],
        }),
      },
    };
  }
  // Calico's blackhole for its own block only catches what a pod's missing route lets through.
  const ownBlock = route && isCalicoRoute(route) && subnets.includes(route.dst);
  // Deleting the node's way out, or the way to some pods, would break more than it fixes.
  const podSubnets = [...subnets, ...remotes.map(({ subnet }) => subnet)];
  const needed = route?.type === 'unicast' && (prefixOf(route.dst) === 0 || podSubnets.includes(route.dst));
  const fixes = route && !ownBlock && !needed && leadsThere(await without(facts, stuck, { route }), stuck);
  // The kernel's route to a link's own network may be the one that the operator is logged in by.
  const inUse = (await facts.get(links)).some(({ name, carrier }) => name === found.device && carrier);
  if (fixes && route.protocol === 'kernel' && inUse) {
    const network = `${route.dst} on ${found.device ?? ''}`;
    const text = `Give ${found.device ?? ''} a network that does not overlap the cluster's, or remove its address if nothing uses it.`;
    return { subject: routeText(route), fault: `The network ${network}, which holds ${dst},`, remedy: { text } };
  }
  if (route && (fixes || (route.type !== 'unicast' && !ownBlock))) {
    return {
      subject: routeText(route),
      fault: `The route "${routeText(route)}"`,
      remedy: fixes
        ? {
            text: `Delete that route. ${ORIGIN}`,
            commands: [sh`${ip} route del ${routeWords(route)}`],
            undo: [sh`${ip} route add ${routeWords(route)}`],
          }
        : { text: `Replace that route with one that leads to ${dst}. ${ORIGIN}` },
    };
  }
  if (!route && rule) {
    const text = `Delete that rule, and add a route to ${dst}. ${ORIGIN}`;
    return { subject: routingRuleText(rule), fault: `The routing rule "${routingRuleText(rule)}"`, remedy: { text } };
  }
  return missingRoute(facts, stuck, found);
}
