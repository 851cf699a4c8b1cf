import { addressOf, type Family, familyOf, isUnspecified } from '../../address.ts';
import { defineFact } from '../../facts.ts';
import { iptablesTables, jumpsInto, nftablesTables, ruleTables } from '../../node/services/tables.ts';
import type { Endpoint } from '../../packet/packet.ts';
import type { Rule, Table } from '../../packet/rule.ts';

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
}

export interface HostPortRules {
  /** Those that packets from outside reach, in the order in which the kernel tries them. */
  mappings: Mapping[];
  /** CRI-O keeps its mappings in an nftables map of its own, which is not read. */
  keptElsewhere: boolean;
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

async function mappingsIn(table: Table, chains: string[]): Promise<Mapping[]> {
  const entries = (await Promise.all(chains.map(async (chain) => (await table.rules(chain)) ?? []))).flat();
  if (entries.length > MAX_SANDBOXES) throw new Error(`there are more than ${MAX_SANDBOXES} hostPort rules`);
  const mappings: Mapping[] = [];
  for (const entry of entries) {
    const [own] = entry.jumps;
    const translations = own === undefined ? [entry] : ((await table.rules(own)) ?? []);
    // CRI-O's entry names one port, and its chain's DNAT does not repeat it.
    const narrowed = translations.map((rule) => ({ ...rule, selector: { ...entry.selector, ...rule.selector } }));
    mappings.push(...mappingsOf(entry, narrowed));
  }
  return mappings;
}

/** What the portmap plugin, with either of its backends, and CRI-O have written. */
export const hostPortRules = defineFact(async (_, facts): Promise<HostPortRules> => {
  const tables = await facts.get(ruleTables);
  const sources = [
    ...iptablesTables(tables, 'nat').map((table) => ({ table, chains: ['CNI-HOSTPORT-DNAT', 'KUBE-HOSTPORTS'] })),
    ...nftablesTables(tables, 'cni_hostport').map((table) => ({ table, chains: ['hostip_hostports', 'hostports'] })),
  ];
  const mappings = sources.map(async ({ table, chains }) => {
    const jumps = (await jumpsInto(table, /hostport/i)).filter(({ chain }) => /^prerouting$/i.test(chain));
    const reached = (chain: string): boolean =>
      jumps.some((rule) => table.store === 'nftables' || rule.jumps.includes(chain));
    return mappingsIn(table, chains.filter(reached));
  });
  return {
    mappings: (await Promise.all(mappings)).flat(),
    keptElsewhere: nftablesTables(tables, 'crio-hostports').length > 0,
  };
});
