import { addressOf, families, familyOf, isLoopback } from '../../address.ts';
import { defineFact, type Facts } from '../../facts.ts';
import { type Rule, sameTable, type Table } from '../../packet/rule.ts';
import { links } from '../basics.ts';
import { kubeletPresence } from '../installation.ts';
import { packetModel } from '../packet-model.ts';

async function readTables(facts: Facts): Promise<Table[]> {
  const addresses = (await facts.get(links))
    .flatMap((link) => link.addresses)
    .filter(({ cidr, scope }) => scope === 'global' && !isLoopback(addressOf(cidr)));
  const used = families.filter((family) => addresses.some(({ cidr }) => familyOf(cidr) === family));
  const model = await facts.get(packetModel);
  const tables = (await Promise.all((used.length > 0 ? used : families).map((family) => model.tables(family)))).flat();
  return tables.filter(
    (table, index) => table.family !== 'bridge' && tables.findIndex((other) => sameTable(table, other)) === index,
  );
}

/** The tables of each family in which the node has an address. kube-proxy writes both, used or not. */
export const ruleTables = defineFact((_, facts) =>
  readTables(facts).catch(async (error: unknown) => {
    // On a machine that is not a node, rules that cannot be read leave no question open.
    await facts.get(kubeletPresence);
    throw error;
  }),
);

export function iptablesTables(tables: Table[], name: string): Table[] {
  return tables.filter(({ store, table }) => store !== 'nftables' && table === name);
}

export function nftablesTables(tables: Table[], name: string): Table[] {
  return tables.filter(({ store, table }) => store === 'nftables' && table === name);
}

/** The rules of a table's base chains that jump to a chain with such a name. */
export async function jumpsInto(table: Table, chain: RegExp): Promise<Rule[]> {
  const rules = await Promise.all(table.baseChains.map(async (base) => (await table.rules(base.chain)) ?? []));
  return rules.flat().filter(({ jumps }) => jumps.some((name) => chain.test(name)));
}
