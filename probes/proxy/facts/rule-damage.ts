// kube-proxy's rules always have the same shape, and say most things twice. A rule that is lost or changed breaks that
// shape, so it shows with no list of Services from the API server.
import { addressOf, canonical, withPort } from '../../address.ts';
import { defineFact } from '../../facts.ts';
import type { Evidence } from '../../finding.ts';
import { ruleEvidence } from '../../flows/remedy/rule-commands.ts';
import { serviceRules } from '../../node/services/rules.ts';
import type { ServicePort } from '../../node/services/set.ts';
import type { Hook } from '../../packet/packet.ts';
import { chainLabel, type Rule, type Table, tableLabel } from '../../packet/rule.ts';
import { intendedEndpoint, roleOf, type ServiceChain, serviceChainsOf } from './service-chains.ts';

export interface Damage {
  /** The chain, set or table. */
  place: string;
  /** Completes a sentence that starts with the place. */
  fault: string;
  impact: string;
  service?: string;
  evidence?: Evidence[];
}

type Fault = Pick<Damage, 'fault' | 'impact' | 'evidence'>;

const MARKING_CHAINS = ['KUBE-MARK-MASQ', 'mark-for-masquerade'];
const NO_REPLY = 'connections through a NodePort, and those of a pod to itself, can go without a reply';

const marks = ({ jumps, usesMark }: Rule): boolean =>
  usesMark === true || jumps.some((it) => MARKING_CHAINS.includes(it));
const leadsOn = ({ jumps, target }: Rule): boolean => target === 'DNAT' || jumps.some(roleOf);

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

function endpointFault(chain: ServiceChain): Fault | undefined {
  const impact = 'the connections that are given this endpoint fail';
  const rule = chain.rules.find(({ target }) => target === 'DNAT');
  if (!rule) return { fault: 'has lost its DNAT rule', impact };
  const [[to], meant] = [rule.dnat, intendedEndpoint(chain)];
  if (to && meant && (canonical(to.address) !== meant.address || to.port !== meant.port)) {
    const [actual, intended] = [to, meant].map(({ address, port = 0 }) => withPort(address, port));
    return {
      fault: `translates to ${actual ?? ''}, but was made for ${intended ?? ''}`,
      impact,
      evidence: [ruleEvidence(rule)],
    };
  }
  if (chain.rules.some(marks) || rule.store === 'nftables') return undefined;
  return {
    fault: 'has lost its masquerade rule',
    impact: 'that pod gets no reply when the Service leads back to itself',
  };
}

function serviceFault({ rules, entries }: ServiceChain, ports: ServicePort[]): Fault | undefined {
  const last = rules.findLast(leadsOn);
  if (!last) return { fault: 'leads to no endpoint', impact: 'connections to the Service fail' };
  if (last.store !== 'nftables' && last.draws !== undefined)
    return {
      fault: 'has lost the rule for its last endpoint',
      impact: 'a part of the connections to the Service fail',
    };
  // The rule that masquerades callers from outside the cluster repeats the ClusterIP and its port.
  const repeated = rules.find((rule) => marks(rule) && rule.selector.dst !== undefined);
  const { dst, dport } = repeated?.selector ?? {};
  if (!repeated || dst === undefined || dport === undefined) return undefined;
  const isIt = ({ address, port }: { address?: string; port?: number }): boolean =>
    address === addressOf(dst) && port === dport;
  if (entries.some(isIt) || ports.some((port) => isIt(port) && !port.hasEndpoints)) return undefined;
  return {
    fault: `is no longer reached from its ClusterIP, ${withPort(addressOf(dst), dport)}`,
    impact: 'connections to that address fail',
    evidence: [ruleEvidence(repeated)],
  };
}

function externalFault({ rules }: ServiceChain): Fault | undefined {
  if (!rules.some(leadsOn))
    return { fault: 'leads to no endpoint', impact: "the Service's NodePort and load balancer fail" };
  if (rules.some(marks)) return undefined;
  return {
    fault: 'has lost its masquerade rule',
    impact: "the Service's NodePort gets no reply from pods on other nodes",
  };
}

const orphanFaults: Record<ServiceChain['role'], Fault> = {
  service: { fault: 'is no longer reached from its ClusterIP', impact: 'connections to the Service fail' },
  external: { fault: 'is no longer reached from its NodePort', impact: "the Service's NodePort fails" },
  firewall: { fault: 'is no longer reached from its load balancer', impact: "the Service's load balancer fails" },
  endpoint: {
    fault: 'is no longer reached from its Service',
    impact: 'that endpoint gets no connections from this node',
  },
};

function faultOf(chain: ServiceChain, ports: ServicePort[], cleansUp: boolean): Fault | undefined {
  const { role, rules, callers, entries } = chain;
  // In nftables a chain that is no longer needed is emptied at once, and deleted later.
  if (callers.length + entries.length === 0) return cleansUp && rules.length > 0 ? orphanFaults[role] : undefined;
  const foreign = rules.find(({ target = '' }) => /^(ACCEPT|RETURN|DROP|REJECT)$/.test(target));
  if (foreign && role !== 'firewall') {
    const impact = 'the connections that it matches are not translated';
    return { fault: 'holds a rule that kube-proxy did not write', impact, evidence: [ruleEvidence(foreign)] };
  }
  if (role === 'endpoint') return endpointFault(chain);
  if (role === 'service') return serviceFault(chain, ports);
  return role === 'external' ? externalFault(chain) : undefined;
}

function chainDamage(table: Table, chains: ServiceChain[], ports: ServicePort[]): Damage[] {
  // With over 1,000 endpoints, iptables mode leaves out its comments, and keeps old chains for a while.
  const cleansUp =
    table.store === 'nftables' ||
    chains.every(({ role, rules }) => role !== 'endpoint' || rules.every((it) => it.comment ?? it.target !== 'DNAT'));
  // A chain that nothing reaches is often only the effect of damage to its caller, so it is told last.
  const isReached = ({ callers, entries }: ServiceChain): boolean => callers.length + entries.length > 0;
  return [...chains.filter(isReached), ...chains.filter((chain) => !isReached(chain))].flatMap((chain) => {
    const fault = faultOf(chain, ports, cleansUp);
    return fault ? [{ ...fault, place: chainLabel({ ...table, chain: chain.name }), service: chain.service }] : [];
  });
}

/** `whole` is false where a table is so large that only its shared chains were read. */
export const ruleDamage = defineFact(async (_, facts): Promise<{ damage: Damage[]; whole: boolean }> => {
  const { tables = [], ports = [] } = (await facts.get(serviceRules)).live ?? {};
  const read = tables.map(async (table) => {
    const chains = await serviceChainsOf(table);
    // A table that holds no Service is that of an unused family, or was wiped, which proxy.untranslated reports.
    if (chains?.every(({ rules }) => rules.length === 0)) return { damage: [], whole: true };
    const shared = await Promise.all([hookDamage(table), masqueradeDamage(table), nodePortDamage(table)]);
    return { damage: [...shared.flat(), ...chainDamage(table, chains ?? [], ports)], whole: chains !== undefined };
  });
  const all = await Promise.all(read);
  return { damage: all.flatMap(({ damage }) => damage), whole: all.every(({ whole }) => whole) };
});
