import { defineFact } from '../../facts.ts';
import { whileAlike } from '../../memoized.ts';
import { serviceRules } from '../../node/services/rules.ts';
import type { Hook } from '../../packet/packet.ts';
import { chainLabel, type Rule, type Table, tableLabel } from '../../packet/rule.ts';
import { chainDamage, type Damage, marks } from './chain-damage.ts';
import { serviceChainsOf } from './service-chains.ts';

const NO_REPLY = 'connections through a NodePort, and those of a pod to itself, can go without a reply';

/** The rules of kube-proxy's shared chains that the packets of one hook can reach. */
async function reachedFrom(table: Table, hook: Hook): Promise<Rule[]> {
  const bases = table.baseChains.filter((base) => base.hook === hook && base.type === 'nat');
  const chains = new Set(bases.map(({ chain }) => chain));
  const reached: Rule[][] = [];
  for (const chain of chains) {
    const rules = (await table.rules(chain)) ?? [];
    reached.push(rules);
    const onward = rules.flatMap(({ jumps }) => jumps);
    for (const next of onward) if (/^(KUBE-(SERVICES|POSTROUTING)|services|masquerading)$/.test(next)) chains.add(next);
  }
  return reached.flat();
}

async function masqueradeDamage(table: Table): Promise<Damage[]> {
  const isNft = table.store === 'nftables';
  const [marking, masquerading] = isNft
    ? ['mark-for-masquerade', 'masquerading']
    : ['KUBE-MARK-MASQ', 'KUBE-POSTROUTING'];
  const at = (chain: string, fault: string, impact = NO_REPLY): Damage[] => [
    { place: chainLabel({ ...table, chain }), fault, impact },
  ];
  const [marker, rules] = await Promise.all([table.rules(marking), table.rules(masquerading)]);
  if (marker && !marker.some(marks)) return at(marking, 'no longer marks packets for masquerade');
  if (!rules) return marker ? at(masquerading, 'is gone') : [];
  const last = rules.findIndex(({ target }) => target === 'MASQUERADE');
  if (last < 0) return at(masquerading, 'has lost its masquerade rule');
  const early = rules.slice(0, last).find((it) => /^(ACCEPT|RETURN)$/.test(it.target ?? '') && !it.usesMark);
  if (early) return at(masquerading, `lets packets past its masquerade rule, with ${early.text}`);
  const isGuarded = rules.slice(0, last + 1).some((it) => it.usesMark && /^(RETURN|MASQUERADE)$/.test(it.target ?? ''));
  if (marker && !isGuarded && !rules.some(({ sets }) => sets.length > 0))
    return at(masquerading, 'has lost its test of the mark', 'every connection is masqueraded, those on loopback too');
  if ((await reachedFrom(table, 'postrouting')).some(({ chain }) => chain === masquerading)) return [];
  return at(isNft ? 'nat-postrouting' : 'POSTROUTING', `has lost its jump to ${masquerading}`);
}

async function nodePortDamage(table: Table): Promise<Damage[]> {
  const isNft = table.store === 'nftables';
  const [shared, list] = isNft ? ['services', 'service-nodeports'] : ['KUBE-SERVICES', 'KUBE-NODEPORTS'];
  if (!(await (isNft ? table.elements(list) : table.rules(list)))?.length) return [];
  const impact = 'no NodePort of this node answers';
  const ways = ((await table.rules(shared)) ?? []).filter(({ jumps, sets }) => [...jumps, ...sets].includes(list));
  if (ways.length === 0)
    return [{ place: chainLabel({ ...table, chain: shared }), fault: `no longer leads to ${list}`, impact }];
  const needsSet = ways.every(({ sets }) => sets.includes('nodeport-ips'));
  if (!needsSet || (await table.elements('nodeport-ips'))?.length) return [];
  return [{ place: `${tableLabel(table)} set nodeport-ips`, fault: 'holds no address of the node', impact }];
}

/** proxy.untranslated tells of a lost jump in iptables, and can put it back. */
async function hookDamage(table: Table): Promise<Damage[]> {
  if (table.store !== 'nftables') return [];
  const impact = 'no ClusterIP is translated';
  const at = (chain: string, fault: string): Damage => ({ place: chainLabel({ ...table, chain }), fault, impact });
  if (!(await table.rules('services'))?.some(({ sets }) => sets.includes('service-ips')))
    return [at('services', 'no longer leads to service-ips')];
  const lost = (['prerouting', 'output'] as const).map(async (hook) =>
    (await reachedFrom(table, hook)).some(({ chain }) => chain === 'services')
      ? []
      : [at(`nat-${hook}`, 'has lost its jump to services')],
  );
  return (await Promise.all(lost)).flat();
}

const keptDamage = whileAlike<Damage[]>();

/** `whole` is false where a table is so large that only its shared chains were read. */
export const ruleDamage = defineFact(async (_, facts): Promise<{ damage: Damage[]; whole: boolean }> => {
  const { tables = [], ports = [] } = (await facts.get(serviceRules)).live ?? {};
  const refused = ports
    .filter(({ hasEndpoints }) => !hasEndpoints)
    .map(({ name, address, port }) => ({ name, address, port }));
  const read = tables.map(async (table) => {
    const chains = await serviceChainsOf(table);
    // A table that holds no Service is that of an unused family, or was wiped, which proxy.untranslated reports.
    if (chains?.every(({ rules }) => rules.length === 0)) return { damage: [], whole: true };
    const shared = await Promise.all([hookDamage(table), masqueradeDamage(table), nodePortDamage(table)]);
    const own = keptDamage(table, refused, () => chainDamage(table, chains ?? [], refused));
    return { damage: [...shared.flat(), ...own], whole: chains !== undefined };
  });
  const all = await Promise.all(read);
  return { damage: all.flatMap(({ damage }) => damage), whole: all.every(({ whole }) => whole) };
});
