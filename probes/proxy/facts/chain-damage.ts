// kube-proxy's chains for a Service always have the same shape, and say most things twice. A rule that is lost or changed
// breaks that shape, so it shows with no list of Services from the API server.
import { addressOf, canonical, isLoopback, withPort } from '../../address.ts';
import type { Evidence } from '../../finding.ts';
import { ruleEvidence } from '../../flows/remedy/rule-commands.ts';
import type { ServicePort } from '../../node/services/set.ts';
import { chainLabel, type Rule, type Table } from '../../packet/rule.ts';
import { type Entry, intendedEndpoint, roleOf, type ServiceChain } from './service-chains.ts';

export interface Damage {
  /** The chain, set or table. */
  place: string;
  /** Completes a sentence that starts with the place. */
  fault: string;
  impact: string;
  service?: string;
  evidence?: Evidence[];
}

/** A port that kube-proxy refuses, for want of endpoints. */
type Refused = Pick<ServicePort, 'name' | 'address' | 'port'>;

interface Fault extends Pick<Damage, 'fault' | 'impact' | 'evidence'> {
  /** The chain in iptables, and the map in nftables, that should lead to it. */
  lostFrom?: [iptables: string, nftables: string];
}

const clusterIpLists: Fault['lostFrom'] = ['KUBE-SERVICES', 'service-ips'];

const MARKING_CHAINS = ['KUBE-MARK-MASQ', 'mark-for-masquerade'];

export const marks = ({ jumps, usesMark }: Rule): boolean =>
  usesMark === true || jumps.some((it) => MARKING_CHAINS.includes(it));
const leadsOn = ({ jumps, target }: Rule): boolean => target === 'DNAT' || jumps.some(roleOf);

function endpointFault(chain: ServiceChain, hasHairpins: boolean): Fault | undefined {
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
  const hairpin = chain.rules.find(marks)?.selector.src;
  if (!to || !hasHairpins || (hairpin !== undefined && addressOf(hairpin) === to.address)) return undefined;
  return {
    fault: `has lost its masquerade rule for ${to.address}`,
    impact: 'that pod gets no reply when the Service leads back to itself',
  };
}

/** iptables gives every endpoint but the last a chance. nftables draws a number, and looks it up in a map. */
function missesSomeDraws({ store, draws, text }: Rule): boolean {
  if (store !== 'nftables') return draws !== undefined;
  const [, count = '0', map = ''] = /numgen random mod (\d+) .*?\{(.*)\}/.exec(text) ?? [];
  const keys = [...map.matchAll(/(?:^|,) (\d+) : /g)].map(([, key]) => Number(key));
  return keys.filter((key) => key < Number(count)).length < Number(count);
}

function serviceFault({ rules, entries }: ServiceChain, refused: Refused[]): Fault | undefined {
  const last = rules.findLast(leadsOn);
  if (!last) return { fault: 'leads to no endpoint', impact: 'connections to the Service fail' };
  if (missesSomeDraws(last))
    return {
      fault: 'has lost one of its endpoints',
      impact: 'a part of the connections to the Service fail',
    };
  // The rule that masquerades callers from outside the cluster repeats the ClusterIP and its port.
  const repeated = rules.find((rule) => marks(rule) && rule.selector.dst !== undefined);
  const { dst, dport } = repeated?.selector ?? {};
  if (!repeated || dst === undefined || dport === undefined) return undefined;
  const isIt = ({ address, port }: { address?: string; port?: number }): boolean =>
    address === addressOf(dst) && port === dport;
  if (entries.some(isIt) || refused.some(isIt)) return undefined;
  return {
    fault: `is no longer reached from its ClusterIP, ${withPort(addressOf(dst), dport)}`,
    impact: 'connections to that address fail',
    lostFrom: clusterIpLists,
    evidence: [ruleEvidence(repeated)],
  };
}

/** iptables mode may have a second rule for each NodePort, which counts the connections on loopback. */
const isOnLoopback = ({ address }: Entry): boolean => address !== undefined && isLoopback(address);

function externalFault({ rules, entries }: ServiceChain): Fault | undefined {
  const counted = entries.find(isOnLoopback)?.port;
  if (counted !== undefined && !entries.some(({ address, port }) => address === undefined && port === counted))
    return { ...orphanFaults.external, fault: `is no longer reached from its NodePort, ${counted}` };
  if (!rules.some(leadsOn))
    return { fault: 'leads to no endpoint', impact: "the Service's NodePort and load balancer fail" };
  if (rules.some(marks)) return undefined;
  return {
    fault: 'has lost its masquerade rule',
    impact: "the Service's NodePort gets no reply from pods on other nodes",
  };
}

const orphanFaults: Record<ServiceChain['role'], Fault> = {
  service: {
    fault: 'is no longer reached from its ClusterIP',
    impact: 'connections to the Service fail',
    lostFrom: clusterIpLists,
  },
  external: {
    fault: 'is no longer reached from its NodePort',
    impact: "the Service's NodePort fails",
    lostFrom: ['KUBE-NODEPORTS', 'service-nodeports'],
  },
  firewall: { fault: 'is no longer reached from its load balancer', impact: "the Service's load balancer fails" },
  endpoint: {
    fault: 'is no longer reached from its Service',
    impact: 'that endpoint gets no connections from this node',
  },
};

/** What the rest of the table shows of this kube-proxy. */
interface Habits {
  refused: Refused[];
  /** It removes the rules of a chain as soon as nothing leads there. */
  cleansUp: boolean;
  /** It masquerades in each endpoint's chain. Newer releases do so in one place. */
  hasHairpins: boolean;
  /** Its ClusterIP leads to this chain or to the one for local endpoints, or is refused for want of those. */
  isServed: (chain: ServiceChain) => boolean;
}

function faultOf(chain: ServiceChain, { refused, cleansUp, hasHairpins, isServed }: Habits): Fault | undefined {
  const { role, rules, callers, entries } = chain;
  // In nftables a chain that is no longer needed is emptied at once, and deleted later.
  if (callers.length + entries.length === 0) return cleansUp && rules.length > 0 ? orphanFaults[role] : undefined;
  const foreign = rules.find(({ target = '' }) => /^(ACCEPT|RETURN|DROP|REJECT)$/.test(target));
  if (foreign && role !== 'firewall') {
    const impact = 'the connections that it matches are not translated';
    return { fault: 'holds a rule that kube-proxy did not write', impact, evidence: [ruleEvidence(foreign)] };
  }
  if (role === 'endpoint') return endpointFault(chain, hasHairpins);
  if (role === 'service')
    return serviceFault(chain, refused) ?? (cleansUp && !isServed(chain) ? orphanFaults.service : undefined);
  return role === 'external' ? externalFault(chain) : undefined;
}

/** The chains for one port of a Service differ only in the start of their names. */
const hashOf = ({ name }: ServiceChain): string => name.replace(/^(KUBE-)?\w+-/, '');

export function chainDamage(table: Table, chains: ServiceChain[], refused: Refused[]): Damage[] {
  // With over 1,000 endpoints, iptables mode leaves out its comments, and keeps old chains for a while.
  const cleansUp =
    table.store === 'nftables' ||
    chains.every(({ role, rules }) => role !== 'endpoint' || rules.every((it) => it.comment ?? it.target !== 'DNAT'));
  const hasHairpins = chains.some(({ role, rules }) => role === 'endpoint' && rules.some(marks));
  const entered = new Set(chains.filter((it) => it.role === 'service' && it.entries.length > 0).map(hashOf));
  const refusedNames = new Set(refused.map(({ name }) => name));
  const isServed = (chain: ServiceChain): boolean =>
    entered.has(hashOf(chain)) || chain.service === undefined || refusedNames.has(chain.service);
  // A chain that nothing reaches is often only the effect of damage to its caller, so it is told last.
  const isReached = ({ callers, entries }: ServiceChain): boolean => callers.length + entries.length > 0;
  return [...chains.filter(isReached), ...chains.filter((chain) => !isReached(chain))].flatMap((chain) => {
    const fault = faultOf(chain, { refused, cleansUp, hasHairpins, isServed });
    if (!fault) return [];
    const { lostFrom, ...damage } = fault;
    const list = lostFrom?.[table.store === 'nftables' ? 1 : 0];
    const lacking = list && {
      source: chainLabel({ ...table, chain: list }),
      text: `no entry for it leads to ${chain.name}`,
    };
    const evidence = [...(fault.evidence ?? []), ...(lacking ? [lacking] : [])];
    return [{ ...damage, evidence, place: chainLabel({ ...table, chain: chain.name }), service: chain.service }];
  });
}
