import { canonical } from '../../address.ts';
import { defineFact } from '../../facts.ts';
import type { Store } from '../../packet/rule.ts';
import { packetModel } from '../packet-model.ts';
import { iptablesServices } from './iptables.ts';
import { ipvsServices } from './ipvs.ts';
import { reportedMode } from './kube-proxy.ts';
import { nftablesServices } from './nftables.ts';
import type { ServicePort, ServiceSet } from './set.ts';
import { iptablesTables, ruleTables } from './tables.ts';

export interface ServiceRules {
  /** The set that kube-proxy keeps up to date, as far as can be told. */
  live: ServiceSet | undefined;
  others: ServiceSet[];
  /** The ports of the Service that has this ClusterIP. Empty for any other address. */
  at(address: string): Promise<ServicePort[]>;
}

/** The kubelet marks the backend of the node's own iptables, and kube-proxy's image follows that mark. */
export const hintedStores = defineFact(async (_, facts): Promise<Store[]> => {
  const stores = iptablesTables(await facts.get(ruleTables), 'mangle').map(async (table) =>
    (await table.rules('KUBE-IPTABLES-HINT')) ? [table.store] : [],
  );
  return [...new Set((await Promise.all(stores)).flat())];
});

/** Reads only the chains and maps that all Services share. */
export const serviceRules = defineFact(async (host, facts): Promise<ServiceRules> => {
  const tables = await facts.get(ruleTables);
  const found = await Promise.all([
    ipvsServices(host, await facts.get(packetModel)),
    nftablesServices(tables),
    iptablesServices(tables, 'iptables-nft'),
    iptablesServices(tables, 'iptables-legacy'),
  ]);
  const sets = found.filter((set) => set !== undefined);
  if (sets.length > 1) {
    const [mode, hinted] = await Promise.all([facts.ifKnown(reportedMode), facts.get(hintedStores)]);
    const rank = (set: ServiceSet): number =>
      (set.mode === mode ? 8 : 0) +
      (set.ports.length > 0 ? 4 : 0) +
      (set.mode === 'iptables' ? 0 : 2) +
      (hinted.some((store) => store === set.store) ? 1 : 0);
    sets.sort((a, b) => rank(b) - rank(a));
  }
  const [live, ...others] = sets;
  return {
    live,
    others,
    at(address) {
      const wanted = canonical(address);
      return Promise.resolve(live?.ports.filter((port) => port.address === wanted) ?? []);
    },
  };
});
