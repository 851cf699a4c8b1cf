import { createHash } from 'node:crypto';
import { addressOf, contains, families, type Family, networkOf } from '../address.ts';
import type { Route } from '../host/net/routing.ts';
import { obtain } from '../memoized.ts';
import { passingChain, passingLink } from '../workload-names.ts';
import type { Model } from './model.ts';
import { routeText, routingRuleText } from './route/text.ts';
import { chainLabel, type Rule } from './rule.ts';

/** kube-proxy's comments start with `namespace/name`, and the CNI plugins' hold a sandbox's id. */
const passingComment = /^[a-z0-9-]+\/[a-z0-9-]+(:\S+)?( |$)|\bid: "/;

function isPassing({ comment = '', jumps, selector }: Rule): boolean {
  const forWorkload =
    jumps.some((chain) => passingChain.test(chain)) || passingLink.test(selector.in ?? selector.out ?? '');
  return forWorkload || passingComment.test(comment);
}

/** Replaces what differs from node to node by its role. */
async function anonymiser(model: Model): Promise<(line: string) => string> {
  const roles = new Map<string, string>();
  for (const { name, addresses, kind } of (await model.links()).filter((link) => link.name !== 'lo')) {
    for (const { cidr } of addresses) {
      if (kind === 'bridge') roles.set(networkOf(cidr), `<subnet of ${name}>`);
      for (const suffix of ['', '/32', '/128']) roles.set(addressOf(cidr) + suffix, `<address of ${name}>`);
    }
  }
  return (line) => line.replace(/[\da-f]*[.:][\da-f.:]*[\da-f:](\/\d+)?/g, (word) => roles.get(word) ?? word);
}

async function ruleLines(model: Model, family: Family): Promise<string[]> {
  const lines: string[] = [];
  for (const table of await model.tables(family)) {
    if (family === 'ipv6' && !table.family.startsWith('ip')) continue;
    for (const base of table.baseChains) lines.push(`${chainLabel(base)}: policy ${base.policy}`);
    const names = table.chainNames ?? table.baseChains.map(({ chain }) => chain);
    for (const chain of names.filter((name) => !passingChain.test(name)).sort()) {
      const rules = ((await table.rules(chain)) ?? []).filter((rule) => !isPassing(rule));
      // Calico's comment is a hash of the rule and of those before it.
      const text = (rule: Rule): string => rule.text.replace(/^-A \S+ ?| ?(-m comment --)?comment "cali:[^"]*"/g, '');
      for (const rule of rules) lines.push(`${chainLabel(rule)}: ${text(rule).trim()}`);
    }
  }
  return lines;
}

/** The policies and rules that are not there for one Service or pod. */
export async function exactFirewallLines(model: Model): Promise<string[]> {
  return (await Promise.all(families.map((family) => ruleLines(model, family)))).flat();
}

export async function firewallLines(model: Model): Promise<string[]> {
  return (await exactFirewallLines(model)).map(await anonymiser(model));
}

const isLasting = ({ table, hops, dst }: Route): boolean =>
  table !== 'local' && !passingLink.test(hops[0]?.device ?? '') && !contains('fe80::/10', dst);

/** The routing rules, and the routes that are not there for one pod. */
export async function exactRoutingLines(model: Model): Promise<string[]> {
  const lines = families.map(async (family) => [
    ...(await model.routingRules(family)).map((rule) => `${family} rule ${routingRuleText(rule)}`),
    ...(await model.routes(family)).filter(isLasting).map((route) => `${family} route ${routeText(route)}`),
  ]);
  return (await Promise.all(lines)).flat();
}

/** Routes to single pods are left out, and those to other nodes' pods become one line for each way. */
export async function routingLines(model: Model, peerSubnets: string[] = []): Promise<string[]> {
  const tunnels = (await model.links()).filter(({ tunnel }) => tunnel).map(({ name }) => name);
  const anonymous = await anonymiser(model);
  const peers = new Set(peerSubnets);
  const line = (route: Route): string[] => {
    const { device = '', gateway } = route.hops[0] ?? {};
    if (!isLasting(route)) return [];
    const toPeer =
      tunnels.includes(device) || (gateway !== undefined && (route.protocol === 'bird' || peers.has(route.dst)));
    return [toPeer ? `other nodes' pods by ${device}` : routeText(route)];
  };
  const lines: string[] = [];
  for (const family of families) {
    for (const rule of await model.routingRules(family))
      lines.push(anonymous(`${family} rule ${routingRuleText(rule)}`));
    const routes = (await model.routes(family)).flatMap(line).map((text) => anonymous(`${family} route ${text}`));
    lines.push(...new Set(routes.sort()));
  }
  return lines;
}

/** The chains of kube-proxy and the CNI plugins differ from node to node with their pods, and in the order of their hooks. */
const ofCluster =
  /(\/|-[jg] |jump |goto )(KUBE-|CNI-|cali-|CILIUM_|FLANNEL-)|^nftables \S+ (kube-proxy|calico|cni_\w+)\//;

/** From `firewallLines`, one line for each of the host's own chains that does something: its policy, and a hash of its rules. */
export function hostChainDigests(lines: string[]): string[] {
  const chains = new Map<string, { policy: string[]; rules: string[] }>();
  for (const line of lines.filter((it) => !ofCluster.test(it) && !it.endsWith(': policy accept'))) {
    const [label, text] = [line.slice(0, line.indexOf(': ')), line.slice(line.indexOf(': ') + 2)];
    const chain = obtain(chains, label, () => ({ policy: [], rules: [] }));
    chain[text === 'policy drop' ? 'policy' : 'rules'].push(text);
  }
  return [...chains].map(([label, { policy, rules }]) => {
    const hash = createHash('sha256').update(rules.join('\n')).digest('hex').slice(0, 8);
    const counted =
      rules.length > 0 ? [`${rules.length} ${rules.length === 1 ? 'rule' : 'rules'} with hash ${hash}`] : [];
    return `${label}: ${[...policy, ...counted].join(', ')}`;
  });
}
