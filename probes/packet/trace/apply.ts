import { fromNumber, withPort } from '../../address.ts';
import type { Rule } from '../rule.ts';
import { hasPorts, isTracked, keyOf, type PacketState } from '../state.ts';
import { type Action, type Answer, Unknown, type View } from '../statement.ts';

/** One thing that a rule can do to a packet. */
export interface Result {
  packet: PacketState;
  /** Every match held. */
  matched: boolean;
  action?: Action;
  effect?: string;
}

export function endpointText(packet: PacketState, side: 'src' | 'dst'): string {
  const [address, port] = [fromNumber(packet[side], packet.family), side === 'src' ? packet.sport : packet.dport];
  return port === undefined ? address : withPort(address, port);
}

function translate(view: View, rule: Rule, action: Action & { ports?: [number, number]; address?: bigint }): Result {
  const { packet, network } = view;
  const toOwn = action.kind === 'masquerade' || action.kind === 'redirect' ? action.kind : undefined;
  const kind = action.kind === 'dnat' || action.kind === 'redirect' ? 'dnat' : 'snat';
  const [side, portSide] = kind === 'dnat' ? (['dst', 'dport'] as const) : (['src', 'sport'] as const);
  const address = toOwn ? network.natAddress(packet, toOwn) : (action.address ?? packet[side]);
  if (address === undefined)
    return { packet, matched: true, action: { kind: 'drop' }, effect: 'the interface has no address to translate to' };
  // The kernel keeps a port that is already in the range.
  const [old, [first, last] = []] = [packet[portSide], action.ports];
  const keeps =
    !hasPorts(packet.protocol) || first === undefined || (old !== undefined && first <= old && old <= (last ?? first));
  const port = keeps ? old : first;
  const rewrites = [
    ...packet.rewrites,
    { kind, rule, to: { address: fromNumber(address, packet.family), port } } as const,
  ];
  const next = { ...packet, [side]: address, [portSide]: port, rewrites };
  const to = toOwn && address === packet[side] ? "the node's own address" : endpointText(next, side);
  const effect = `${kind === 'dnat' ? 'destination' : 'source'} becomes ${to}`;
  return { packet: next, matched: true, action: { kind: 'accept' }, effect };
}

const hex = (mark: bigint | undefined): string => (mark === undefined ? 'unknown' : `0x${mark.toString(16)}`);

/** The change that an action makes while the rule goes on. */
function alteration(packet: PacketState, action: Action): [changes: Partial<PacketState>, effect?: string] | undefined {
  if (action.kind === 'notrack') return packet.state === 'unseen' ? [{ state: 'untracked' }, 'not tracked'] : [{}];
  if (action.kind === 'mark')
    return action.value === packet.mark ? [{}] : [{ mark: action.value }, `mark becomes ${hex(action.value)}`];
  if (action.kind !== 'ctMark') return undefined;
  return isTracked(packet) ? [{ ctMark: action.value }, `connection's mark becomes ${hex(action.value)}`] : [{}];
}

const MAX_FORKS = 100_000;

export function resultKey({ packet, action }: Result): string {
  return `${JSON.stringify(action)} ${keyOf(packet)}`;
}

/** Everything that a rule can do, for one draw. With several results, `why` says what cannot be known. */
export function apply(rule: Rule, start: View): { results: Result[]; why?: string } {
  const results = new Map<string, Result>();
  const pending: { view: View; index: number; outcome: Answer; effect?: string }[] = [
    { view: start, index: 0, outcome: true },
  ];
  let why: string | undefined;
  for (let next = pending.pop(), forks = 0; next; next = pending.pop()) {
    const { outcome, index } = next;
    let { view, effect } = next;
    const change = typeof outcome === 'boolean' ? undefined : alteration(view.packet, outcome);
    if (change) [view, effect] = [{ ...view, packet: { ...view.packet, ...change[0] } }, change[1] ?? effect];
    const statement = outcome === true || change ? rule.statements[index] : undefined;
    if (statement && forks < MAX_FORKS) {
      const answer = statement(view);
      if (answer instanceof Unknown) why = answer.why;
      const outcomes = answer instanceof Unknown ? answer.outcomes : [answer];
      forks += outcomes.length;
      for (const each of outcomes) pending.push({ view, index: index + 1, outcome: each, effect });
      continue;
    }
    let result: Result = { packet: view.packet, matched: outcome !== false, effect };
    if (statement) result.action = { kind: 'lost', why: 'the rule has too many outcomes' };
    else if (typeof outcome !== 'boolean' && !change)
      result =
        'address' in outcome || 'ports' in outcome ? translate(view, rule, outcome) : { ...result, action: outcome };
    if (why === undefined) return { results: [result] };
    if (!results.has(resultKey(result))) results.set(resultKey(result), result);
  }
  // The result where nothing happens comes first.
  const inert = ({ action, packet }: Result): number => Number(action === undefined && packet === start.packet);
  const all = [...results.values()].sort((a, b) => inert(b) - inert(a));
  return { results: all, why: all.length > 1 ? why : undefined };
}
