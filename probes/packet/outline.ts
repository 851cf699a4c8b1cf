import { addressOf, contains, families, type Family, networkOf } from '../address.ts';
import type { Route } from '../host/net/routing.ts';
import type { Model } from './model.ts';
import { routeText, routingRuleText } from './route/text.ts';
import { chainLabel, type Rule } from './rule.ts';

/** The chains that come and go with Services and pods. */
const passingChain =
  /^(KUBE-(SVC|SVL|SEP|EXT|FW|XLB|HP|POD-FW|NWPLCY)-|CNI-(DN-|SN-)?[0-9a-f]{16,}|cali-(tw|fw|sm|pi|po|pri|pro|from-wl-dispatch|to-wl-dispatch|set-endpoint-mark)-|(service|endpoint|external|firewall)-[A-Z0-9]{8}-|(filter|mangle|raw)-cali-(tw|fw|pi|po|pri|pro)-)/;

/** kube-proxy's comments start with `namespace/name`, and the CNI plugins' hold a sandbox's id. */
const passingComment = /^[a-z0-9-]+\/[a-z0-9-]+(:\S+)?( |$)|\bid: "/;
const podLink = /^(cali|veth|lxc|azv|eni|gke)[0-9a-f]{6,}/;

function isPassing({ comment = '', jumps, selector }: Rule): boolean {
  const forWorkload =
    jumps.some((chain) => passingChain.test(chain)) || podLink.test(selector.in ?? selector.out ?? '');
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
export async function firewallLines(model: Model): Promise<string[]> {
  const lines = await Promise.all(families.map((family) => ruleLines(model, family)));
  return lines.flat().map(await anonymiser(model));
}

/** Routes to single pods are left out, and those to other nodes' pods become one line for each way. */
export async function routingLines(model: Model, peerSubnets: string[] = []): Promise<string[]> {
  const tunnels = (await model.links()).filter(({ tunnel }) => tunnel).map(({ name }) => name);
  const anonymous = await anonymiser(model);
  const peers = new Set(peerSubnets);
  const line = (route: Route): string[] => {
    const { device = '', gateway } = route.hops[0] ?? {};
    if (route.table === 'local' || podLink.test(device) || contains('fe80::/10', route.dst)) return [];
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
