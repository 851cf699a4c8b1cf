import { addressOf, type Family, familyOf, isAddress, isUnspecified } from '../../address.ts';
import { defineFact } from '../../facts.ts';
import type { Evidence } from '../../finding.ts';
import { iptablesTables, jumpsInto, nftablesTables, ruleTables } from '../../node/services/tables.ts';
import type { Endpoint } from '../../packet/packet.ts';
import { type Rule, type Table, tableLabel } from '../../packet/rule.ts';

const MAX_SANDBOXES = 500;

export interface HostPort {
  port: number;
  protocol: string;
  /** Missing for every address of the node. */
  address?: string;
}

/** One port of the node, and the pod address that a rule sends it to. */
export interface Mapping extends HostPort {
  family: Family;
  target: Endpoint;
  /** The sandbox's id, where the rule's comment has it. */
  sandbox?: string;
  /** The rule in the shared chain. Without it the mapping is gone. */
  rule: Rule;
  /** CRI-O keeps it as an element of a map, and all of its mappings share the rule. */
  element?: Evidence;
}

export function clash(a: HostPort, b: HostPort): boolean {
  const everywhere = [a, b].some(({ address }) => address === undefined || isUnspecified(address));
  return a.port === b.port && a.protocol === b.protocol && (everywhere || a.address === b.address);
}

function mappingsOf(entry: Rule, translations: Rule[]): Mapping[] {
  const sandbox = /id: "([^"]+)"|^(\w+)$/
    .exec(entry.comment ?? '')
    ?.slice(1)
    .find(Boolean);
  return translations.flatMap(({ selector: { dst, dport, protocol }, dnat: [target] }) => {
    // A sandbox's one chain is entered by a rule for each protocol.
    if (!target || dport === undefined || protocol === undefined || protocol !== entry.selector.protocol) return [];
    const address = dst === undefined ? undefined : addressOf(dst);
    return [{ port: dport, protocol, address, family: familyOf(target.address), target, sandbox, rule: entry }];
  });
}

/** The key of an element is `[address .] protocol . port`, and its value is `address . port`. */
async function mappingsInMap(table: Table, rule: Rule, map: string): Promise<Mapping[]> {
  return ((await table.elements(map)) ?? []).flatMap(({ keyParts, valueText = '' }) => {
    const [port, protocol, address] = keyParts.toReversed();
    const [to = '', toPort] = valueText.split(' . ');
    if (protocol === undefined || !isAddress(to)) return [];
    const element = { source: `${tableLabel(table)} map ${map}`, text: `${keyParts.join(' . ')} : ${valueText}` };
    const target = { address: to, port: Number(toPort) };
    return [{ port: Number(port), protocol, address, family: familyOf(to), target, rule, element }];
  });
}

async function mappingsIn(table: Table, chains: string[]): Promise<Mapping[]> {
  const entries = (await Promise.all(chains.map(async (chain) => (await table.rules(chain)) ?? []))).flat();
  if (entries.length > MAX_SANDBOXES) throw new Error(`there are more than ${MAX_SANDBOXES} hostPort rules`);
  const mappings: Mapping[] = [];
  for (const entry of entries) {
    for (const map of entry.target === 'DNAT' ? entry.sets : [])
      mappings.push(...(await mappingsInMap(table, entry, map)));
    const [own] = entry.jumps;
    const translations = own === undefined ? [entry] : ((await table.rules(own)) ?? []);
    // CRI-O's entry names one port, and its chain's DNAT does not repeat it.
    const narrowed = translations.map((rule) => ({ ...rule, selector: { ...entry.selector, ...rule.selector } }));
    mappings.push(...mappingsOf(entry, narrowed));
  }
  return mappings;
}

/**
 * What the portmap plugin and CRI-O have written, each with either of its backends. These are the mappings that
 * packets from outside reach, in the order in which the kernel tries them.
 */
export const hostPortRules = defineFact(async (_, facts): Promise<Mapping[]> => {
  const tables = await facts.get(ruleTables);
  const sources = [
    ...iptablesTables(tables, 'nat').map((table) => ({ table, chains: ['CNI-HOSTPORT-DNAT', 'KUBE-HOSTPORTS'] })),
    ...nftablesTables(tables, 'cni_hostport').map((table) => ({ table, chains: ['hostip_hostports', 'hostports'] })),
    ...nftablesTables(tables, 'crio-hostports').map((table) => ({ table, chains: ['hostports'] })),
  ];
  const mappings = sources.map(async ({ table, chains }) => {
    const jumps = (await jumpsInto(table, /hostport/i)).filter(({ chain }) => /^prerouting$/i.test(chain));
    const reached = (chain: string): boolean =>
      jumps.some((rule) => table.store === 'nftables' || rule.jumps.includes(chain));
    return mappingsIn(table, chains.filter(reached));
  });
  return (await Promise.all(mappings)).flat();
});
