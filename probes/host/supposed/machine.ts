import type { Machine } from '../host.ts';
import { callHost } from '../io/call.ts';
import type { TableListing } from '../net/netfilter/listing.ts';
import type { NetfilterSource } from '../net/netfilter/source.ts';
import { overlaid } from '../quiet.ts';
import { type Loaded, tableKey } from './load.ts';

const byTable = ['iptablesChain', 'legacyChain', 'nftChain', 'nftSet', 'nftSetHolds'];

/** The machine as it would be with the file loaded. */
export function withLoaded(machine: Machine, { fates, source }: Loaded): Machine {
  async function tables(
    own: NetfilterSource,
    list: (from: NetfilterSource) => Promise<TableListing[]>,
  ): Promise<TableListing[]> {
    const [before, loaded] = await Promise.all([list(own), list(source)]);
    const kept = [...new Set(before.map(tableKey))].flatMap((key) => {
      const from = !fates.has(key) ? before : fates.get(key) === 'edited' ? loaded : [];
      return from.filter((it) => tableKey(it) === key);
    });
    const all = [...loaded.filter((it) => fates.get(tableKey(it)) === 'new'), ...kept];
    return all.sort((a, b) => Number(a.store === 'iptables-legacy') - Number(b.store === 'iptables-legacy'));
  }
  return overlaid(machine, (method, args, host) => {
    const [family = '', table = ''] = args.map(String);
    if (method === 'firewallTables')
      return tables(host, (from) => from.firewallTables(family === 'ipv6' ? family : 'ipv4'));
    if (method === 'bridgeTables') return tables(host, (from) => from.bridgeTables());
    const key = tableKey({ family, table, store: method === 'legacyChain' ? 'iptables-legacy' : 'nftables' });
    return byTable.includes(method) && fates.has(key) ? callHost(source, method, args) : undefined;
  });
}
