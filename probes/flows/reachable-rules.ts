import { type Family, familyOf } from '../address.ts';
import type { Model } from '../packet/model.ts';
import type { Hook } from '../packet/packet.ts';
import type { Rule, Selector, Table } from '../packet/rule.ts';

/** A rule, with what a packet must look like to meet it and the jumps that lead to it. */
interface Reached {
  rule: Rule;
  selector: Pick<Selector, 'dst' | 'protocol' | 'dport'>;
}

/** portmap has a chain for each pod, and leaked ones can be thousands. The newest come last. */
const MAX_HOST_PORT_PODS = 8;

// kube-proxy's chains are thousands, and lead to a Service's endpoints only.
const isServiceChain = ({ table }: Table, chain: string): boolean =>
  table === 'kube-proxy' || chain === 'KUBE-SERVICES';

async function walk(table: Table, chain: string, outer: Reached['selector'], seen: Set<string>): Promise<Reached[]> {
  if (seen.has(chain) || isServiceChain(table, chain)) return [];
  seen.add(chain);
  const found: Reached[][] = [];
  const rules = (await table.rules(chain)) ?? [];
  for (const rule of chain === 'CNI-HOSTPORT-DNAT' ? rules.slice(-MAX_HOST_PORT_PODS) : rules) {
    const { dst = outer.dst, protocol = outer.protocol, dport = outer.dport } = rule.selector;
    const selector = { dst, protocol, dport };
    found.push([{ rule, selector }]);
    for (const next of rule.jumps) found.push(await walk(table, next, selector, seen));
  }
  return found.flat();
}

async function reachable(model: Model, family: Family, hook: Hook, type: 'nat' | 'filter'): Promise<Reached[]> {
  const walks = (await model.tables(family)).flatMap((table) =>
    table.baseChains
      .filter((base) => base.hook === hook && base.type === type)
      .map(({ chain }) => walk(table, chain, {}, new Set())),
  );
  return (await Promise.all(walks)).flat();
}

/** What an arriving packet must look like to meet a DNAT to such an address. */
export async function redirectsTo(
  model: Model,
  family: Family,
  wanted: (address: string) => boolean,
): Promise<Reached['selector'][]> {
  return (await reachable(model, family, 'prerouting', 'nat')).flatMap(({ rule, selector }) => {
    // An inet table holds the rules of both families.
    const target = rule.dnat.find(({ address }) => familyOf(address) === family && wanted(address));
    return target ? [{ ...selector, dport: selector.dport ?? target.port }] : [];
  });
}

/** The rules on the way into the node that accept a packet, or send it on to others. */
export async function admittingRules(model: Model, family: Family): Promise<Reached[]> {
  return (await reachable(model, family, 'input', 'filter')).filter(({ rule }) =>
    ['ACCEPT', 'JUMP', 'GOTO', 'VMAP', 'RETURN'].includes(rule.target ?? ''),
  );
}
