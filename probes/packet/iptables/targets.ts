import { fromNumber } from '../../address.ts';
import type { Endpoint } from '../packet.ts';
import { queue } from '../queue.ts';
import { type Action, always, type Statement } from '../statement.ts';
import { combine, type Expression, fields, numberOrUnknown } from '../value.ts';
import { ALL_BITS, type Option, parseAddress, parseMark, parseNumber, valueOf } from './words.ts';

type Target = (options: Option[]) => Statement;

const find = (options: Option[], ...names: string[]): Option | undefined =>
  options.find(({ name }) => names.includes(name));

function required(options: Option[], name: string, ...aliases: string[]): string {
  return valueOf(find(options, name, ...aliases) ?? { name, negated: false, values: [] });
}

const fixed =
  (action: Action): Target =>
  () =>
  () =>
    action;

function parsePortRange(text: string): [number, number] {
  const [first = '', last = first] = text.replace(/\/.*/, '').split('-');
  return [Number(parseNumber(first)), Number(parseNumber(last))];
}

/** `10.0.0.1:80`, `[fd00::1]:80`, `fd00::1`, `:80`. Of a range of addresses, the first stands for all. */
function parseNatTarget(text: string): { address?: bigint; ports?: [number, number] } {
  const [, address = text, ports] = /^\[(.*)\](?::(.*))?$/.exec(text) ?? /^([^:]*):([^:]*)$/.exec(text) ?? [];
  return {
    address: address === '' ? undefined : parseAddress(address.replace(/\]?-.*/, '')).first,
    ports: ports === undefined ? undefined : parsePortRange(ports),
  };
}

export function dnatEndpoints(options: Option[]): Endpoint[] {
  const option = find(options, '--to-destination', '--to');
  if (!option) return [];
  const { address, ports } = parseNatTarget(valueOf(option));
  if (address === undefined) return [];
  return [{ address: fromNumber(address, valueOf(option).includes('.') ? 'ipv4' : 'ipv6'), port: ports?.[0] }];
}

const nat =
  (kind: 'dnat' | 'snat', name: string): Target =>
  (options) => {
    const action = { kind, ...parseNatTarget(required(options, name, '--to')) };
    return () => action;
  };

const toOwnAddress =
  (kind: 'masquerade' | 'redirect'): Target =>
  (options) => {
    const option = find(options, '--to-ports', '--to-port');
    const action = { kind, ports: option && parsePortRange(valueOf(option)) };
    return () => action;
  };

/** Every way to set a mark is `(old & ~mask) ^ value`. */
const markForms: Record<string, (given: { value: bigint; mask: bigint }) => { value: bigint; mask: bigint }> = {
  '--set-xmark': (given) => given,
  '--set-mark': ({ value, mask }) => ({ value, mask: mask | value }),
  '--or-mark': ({ value }) => ({ value, mask: value }),
  '--and-mark': ({ value }) => ({ value: 0n, mask: ALL_BITS ^ value }),
  '--xor-mark': ({ value }) => ({ value, mask: 0n }),
};

function rewriteMark(kind: 'mark' | 'ctMark', mask: bigint, value: Expression): Statement {
  return (view) => {
    const old = mask === ALL_BITS ? 0n : fields[kind](view);
    // CONNMARK does nothing to a packet without a connection.
    if (old === undefined || value(view) === undefined) return true;
    return { kind, value: numberOrUnknown(combine(old, value(view), (a, b) => (a & ~mask) ^ b)) };
  };
}

function setMark(kind: 'mark' | 'ctMark', options: Option[]): Statement {
  const option = find(options, ...Object.keys(markForms));
  const form = option && markForms[option.name];
  if (!option || !form) throw new Error('the target lacks the mark to set');
  const { value, mask } = form(parseMark(valueOf(option)));
  return rewriteMark(kind, mask, () => value);
}

const connmark: Target = (options) => {
  const mask = (name: string): bigint => {
    const option = find(options, name, '--mask');
    return option ? parseNumber(valueOf(option)) : ALL_BITS;
  };
  const [nfmask, ctmask] = [mask('--nfmask'), mask('--ctmask')];
  const part = (field: Expression, bits: bigint): Expression => {
    return (view) => combine(field(view), bits, (a, b) => a & b);
  };
  if (find(options, '--save-mark')) return rewriteMark('ctMark', ctmask, part(fields.mark, nfmask));
  if (find(options, '--restore-mark')) return rewriteMark('mark', nfmask, part(fields.ctMark, ctmask));
  return setMark('ctMark', options);
};

const netmap: Target = (options) => {
  const { first, last } = parseAddress(required(options, '--to'));
  return ({ packet, hook }) => {
    const [kind, old] = ['prerouting', 'output'].includes(hook)
      ? (['dnat', packet.dst] as const)
      : (['snat', packet.src] as const);
    return { kind, address: first | (old & (last - first)) };
  };
};

// These change nothing that the tracer follows.
const harmless = 'LOG NFLOG ULOG TRACE AUDIT TCPMSS TCPOPTSTRIP CHECKSUM CLASSIFY DSCP TOS ECN TTL HL SET TEE';
const labelling = 'SECMARK CONNSECMARK IDLETIMER LED RATEEST';

export const targets: Record<string, Target> = {
  ...Object.fromEntries(`${harmless} ${labelling}`.split(' ').map((name) => [name, () => always])),
  ACCEPT: fixed({ kind: 'accept' }),
  DROP: fixed({ kind: 'drop' }),
  RETURN: fixed({ kind: 'return' }),
  NOTRACK: fixed({ kind: 'notrack' }),
  CT: (options) => (find(options, '--notrack') ? () => ({ kind: 'notrack' }) : always),
  REJECT(options) {
    const option = find(options, '--reject-with');
    const given = option && valueOf(option);
    return ({ packet }) => ({
      kind: 'reject',
      with: given ?? (packet.family === 'ipv4' ? 'icmp-port-unreachable' : 'icmp6-port-unreachable'),
    });
  },
  DNAT: nat('dnat', '--to-destination'),
  SNAT: nat('snat', '--to-source'),
  MASQUERADE: toOwnAddress('masquerade'),
  REDIRECT: toOwnAddress('redirect'),
  NETMAP: netmap,
  MARK: (options) => setMark('mark', options),
  HMARK: fixed({ kind: 'mark', value: undefined }),
  CONNMARK: connmark,
  NFQUEUE(options) {
    const given = find(options, '--queue-num', '--queue-balance');
    const range = parsePortRange(given ? valueOf(given).replace(':', '-') : '0');
    return queue(range, find(options, '--queue-bypass') !== undefined);
  },
  QUEUE: () => queue([0, 0], false),
  TPROXY: fixed({ kind: 'lost', why: 'TPROXY hands the packet to a proxy' }),
  SYNPROXY: fixed({ kind: 'lost', why: 'SYNPROXY answers in place of the destination' }),
};
