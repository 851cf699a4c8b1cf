import { createHash } from 'node:crypto';
import { addressOf, families, type Family, familyOf, networkOf } from '../address.ts';
import type { Route } from '../host/net/routing.ts';
import { obtain, whileAlike, whileSame } from '../memoized.ts';
import { passingChain, passingLink } from '../workload-names.ts';
import { isServiceLink } from './ipvs.ts';
import type { Model } from './model.ts';
import { routeText, routingRuleText } from './route/text.ts';
import { chainLabel, type Rule, type Table } from './rule.ts';

/** kube-proxy's comments start with `namespace/name`, and the CNI plugins' hold a sandbox's id. */
const passingComment = /^[a-z0-9-]+\/[a-z0-9-]+(:\S+)?( |$)|\bid: "/;

function isPassing({ comment = '', jumps, selector }: Rule): boolean {
  const forWorkload =
    jumps.some((chain) => passingChain.test(chain)) || passingLink.test(selector.in ?? selector.out ?? '');
  return forWorkload || passingComment.test(comment);
}

/** Each of the node's own addresses and bridged subnets, with its role. */
async function rolesOf(model: Model): Promise<[string, string][]> {
  return (await model.links())
    .filter((link) => link.name !== 'lo' && !isServiceLink(link))
    .flatMap(({ name, addresses, kind }) =>
      addresses.flatMap(({ cidr }): [string, string][] => [
        ...(kind === 'bridge' ? [[networkOf(cidr), `<subnet of ${name}>`] satisfies [string, string]] : []),
        ...['', '/32', '/128'].map((suffix): [string, string] => [addressOf(cidr) + suffix, `<address of ${name}>`]),
      ]),
    );
}

/** Replaces what differs from node to node by its role. */
function anonymised(lines: string[], roles: Map<string, string>): string[] {
  return lines.map((line) =>
    line.replace(/[\da-f]*[.:][\da-f.:]*[\da-f:](\/\d+)?/g, (word) => roles.get(word) ?? word),
  );
}

/** `flat` takes ten times as long. */
const joined = (parts: string[][]): string[] =>
  parts.reduce((all, part) => (part.length > 0 ? all.concat(part) : all), []);

const linesOfChain = whileSame((rules: Rule[]): string[] => {
  const label = rules[0] && chainLabel(rules[0]);
  // Calico's comment is a hash of the rule and of those before it.
  const text = (rule: Rule): string => rule.text.replace(/^-A \S+ ?| ?(-m comment --)?comment "cali:[^"]*"/g, '');
  return rules.filter((rule) => !isPassing(rule)).map((rule) => `${label ?? ''}: ${text(rule).trim()}`);
});

/** A list of lines for the table's policies, and one for each chain. */
const linesOfTable = whileSame(async (table: Table): Promise<string[][]> => {
  const parts = [table.baseChains.map((base) => `${chainLabel(base)}: policy ${base.policy}`)];
  const names = table.chainNames ?? table.baseChains.map(({ chain }) => chain);
  for (const chain of names.filter((name) => !passingChain.test(name)).sort())
    parts.push(linesOfChain((await table.rules(chain)) ?? []));
  return parts;
});

async function linesByChain(model: Model): Promise<string[][]> {
  let parts: string[][] = [];
  for (const family of families) {
    for (const table of await model.tables(family))
      if (family === 'ipv4' || table.family.startsWith('ip')) parts = parts.concat(await linesOfTable(table));
  }
  return parts;
}

/** The policies and rules that are not there for one Service or pod. */
export async function exactFirewallLines(model: Model): Promise<string[]> {
  return joined(await linesByChain(model));
}

const keptLines = whileAlike<string[]>();

export async function firewallLines(model: Model): Promise<string[]> {
  const [parts, list] = await Promise.all([linesByChain(model), rolesOf(model)]);
  const [roles, tag] = [new Map(list), list.join()];
  return joined(parts.map((lines) => keptLines(lines, tag, () => anonymised(lines, roles))));
}

const isLasting = ({ table, hops, dst }: Route): boolean =>
  table !== 'local' && !passingLink.test(hops[0]?.device ?? '') && !/^fe[89ab].:/.test(dst);

const linesOfRoutes = whileSame((routes: Route[]): string[] =>
  routes.filter(isLasting).map((route) => `${familyOf(route.dst)} route ${routeText(route)}`),
);

const ruleLines = async (model: Model, family: Family): Promise<string[]> =>
  (await model.routingRules(family)).map((rule) => `${family} rule ${routingRuleText(rule)}`);

/** The routing rules, and the routes that are not there for one pod. */
export async function exactRoutingLines(model: Model): Promise<string[]> {
  const lines = families.map(async (family) =>
    (await ruleLines(model, family)).concat(linesOfRoutes(await model.routes(family))),
  );
  return joined(await Promise.all(lines));
}

/** Routes to single pods are left out, and those to other nodes' pods become one line for each way. */
export async function routingLines(model: Model, peerSubnets: string[] = []): Promise<string[]> {
  const tunnels = (await model.links()).filter(({ tunnel }) => tunnel).map(({ name }) => name);
  const list = await rolesOf(model);
  const [roles, peers] = [new Map(list), new Set(peerSubnets)];
  const line = (route: Route): string => {
    const { device = '', gateway } = route.hops[0] ?? {};
    const toPeer =
      tunnels.includes(device) || (gateway !== undefined && (route.protocol === 'bird' || peers.has(route.dst)));
    return `${familyOf(route.dst)} route ${toPeer ? `other nodes' pods by ${device}` : routeText(route)}`;
  };
  const parts: string[][] = [];
  for (const family of families) {
    const routes = await model.routes(family);
    const compute = (): string[] => [
      ...new Set(anonymised([...new Set(routes.filter(isLasting).map(line))], roles).sort()),
    ];
    parts.push(
      anonymised(await ruleLines(model, family), roles),
      keptLines(routes, [list, tunnels, peerSubnets], compute),
    );
  }
  return joined(parts);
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
