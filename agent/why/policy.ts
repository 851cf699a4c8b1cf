// What NetworkPolicy objects mean for one connection. Whether anything enforces them is another question.
import { contains } from '../../probes/address.ts';
import type { Labels, Pod } from './objects.ts';
import type { NetworkPolicy, Selector } from './schemas.ts';

type PolicyRule = NetworkPolicy['ingress'][number];

/** An end of a connection, as the pod at the other end sees it. */
export interface Party {
  address: string;
  pod?: Pod;
  namespaceLabels?: Labels;
}

export interface Traffic {
  from: Party;
  to: Party;
  port: number;
  protocol: string;
}

export interface Denial {
  side: 'ingress' | 'egress';
  pod: Pod;
  /** All that isolate the pod. None of them allows the connection. */
  policies: NetworkPolicy[];
}

function selects({ matchLabels, matchExpressions }: Selector, labels: Labels = {}): boolean {
  const values = new Map(Object.entries(labels));
  return (
    Object.entries(matchLabels).every(([key, value]) => values.get(key) === value) &&
    matchExpressions.every(({ key, operator, values: listed }) => {
      const value = values.get(key);
      const holds = value !== undefined && (operator.includes('Exist') || listed.includes(value));
      return operator === 'NotIn' || operator === 'DoesNotExist' ? !holds : holds;
    })
  );
}

function admits(peer: PolicyRule['peers'][number], home: string, { address, pod, namespaceLabels }: Party): boolean {
  const { ipBlock, podSelector, namespaceSelector } = peer;
  if (ipBlock) return contains(ipBlock.cidr, address) && !ipBlock.except.some((cidr) => contains(cidr, address));
  if (!pod) return false;
  const inNamespace = namespaceSelector ? selects(namespaceSelector, namespaceLabels) : pod.namespace === home;
  return inNamespace && (!podSelector || selects(podSelector, pod.labels));
}

function covers({ protocol, port, endPort }: PolicyRule['ports'][number], traffic: Traffic): boolean {
  if (protocol !== traffic.protocol) return false;
  if (typeof port !== 'string')
    return port === undefined || (traffic.port >= port && traffic.port <= (endPort ?? port));
  const named = traffic.to.pod?.ports.filter((it) => it.name === port && it.protocol === protocol) ?? [];
  return named.some((it) => it.port === traffic.port);
}

/** The sides that forbid the connection: the client's egress, the server's ingress, or both. */
export function denials(policies: NetworkPolicy[], traffic: Traffic): Denial[] {
  const { from, to } = traffic;
  const sides = [
    { side: 'egress', type: 'Egress', pod: from.pod, peer: to },
    { side: 'ingress', type: 'Ingress', pod: to.pod, peer: from },
  ] as const;
  return sides.flatMap(({ side, type, pod, peer }) => {
    if (!pod) return [];
    const isolating = policies.filter(
      (it) => it.namespace === pod.namespace && it.policyTypes.includes(type) && selects(it.podSelector, pod.labels),
    );
    // An empty list of peers or of ports stands for all.
    const allows = ({ peers, ports }: PolicyRule): boolean =>
      (peers.length === 0 || peers.some((it) => admits(it, pod.namespace, peer))) &&
      (ports.length === 0 || ports.some((it) => covers(it, traffic)));
    const isAllowed = isolating.length === 0 || isolating.some((policy) => policy[side].some(allows));
    return isAllowed ? [] : [{ side, pod, policies: isolating }];
  });
}

function selectorText({ matchLabels, matchExpressions }: Selector, noun: string): string {
  const terms = [
    ...Object.entries(matchLabels).map((pair) => pair.join('=')),
    ...matchExpressions.map(({ key, operator, values }) => `${key} ${operator} ${values.join('|')}`.trim()),
  ];
  return terms.length === 0 ? `all ${noun}` : `${noun} with ${terms.join(',')}`;
}

function peerText({ ipBlock, podSelector, namespaceSelector }: PolicyRule['peers'][number], home: string): string {
  if (ipBlock) return [ipBlock.cidr, ...ipBlock.except].join(' except ');
  const pods = podSelector ? selectorText(podSelector, 'pods') : 'all pods';
  return `${pods} in ${namespaceSelector ? selectorText(namespaceSelector, 'namespaces') : home}`;
}

/** What one side of a policy allows, a line for each rule. */
export function allowedText(policy: NetworkPolicy, side: Denial['side']): string {
  const lines = policy[side].map(({ peers, ports }) => {
    const who = peers.map((peer) => peerText(peer, policy.namespace)).join(' or ') || 'anywhere';
    const which = ports.map(
      ({ port = 'any', endPort, protocol }) => `${port}${endPort ? `-${endPort}` : ''}/${protocol}`,
    );
    return `allows ${which.join(', ') || 'every port'} ${side === 'ingress' ? 'from' : 'to'} ${who}`;
  });
  return lines.join('\n') || `allows no ${side}`;
}
