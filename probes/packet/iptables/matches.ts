import { fixedType } from '../route/network.ts';
import { isTracked, isTranslated, type PacketState, protocolNumber, tupleOf } from '../state.ts';
import {
  BY_SENDER,
  always,
  every,
  negate,
  never,
  type Side,
  some,
  type Test,
  type Truth,
  Unknown,
  unknown,
  type View,
} from '../statement.ts';
import { combine, type Expression, fields, matches, matchesAny, only, portOf, symbolValue } from '../value.ts';
import { inIpset } from './ipset.ts';
import { interfacePattern, type Option, parseAddress, parseMark, parseNumber, parsePorts, valueOf } from './words.ts';

/** Builds the test of one option, negation included. `all` are the options of the same `-m`. */
type Match = (option: Option, all: Option[]) => Test;

/** Most options are plain: negation just inverts them. */
const plain =
  (build: (value: string, option: Option, all: Option[]) => Test): Match =>
  (option, all) => {
    const test = build(valueOf(option), option, all);
    return option.negated ? (view) => negate(test(view)) : test;
  };
const flag =
  (test: Test): Match =>
  ({ negated }) =>
  (view) =>
    negate(test(view), negated);
const ignored: Match = () => always;
const has = (all: Option[], name: string): boolean => all.some((option) => option.name === name);

const address = (field: Expression): Match =>
  plain((text) => {
    const tests = text.split(',').map((item): Test => {
      // iptables allows a mask with gaps, and prints it as an address.
      const [, base, mask] = /^(.*)\/(.*[.:].*)$/.exec(item) ?? [];
      const range = parseAddress(base ?? item);
      if (mask === undefined) return (view) => matches(field(view), range);
      const bits = parseAddress(mask).first;
      return (view) => matches(masked(field, bits)(view), only(range.first & bits));
    });
    return tests.length === 1 && tests[0] ? tests[0] : (view) => some(tests, (test) => test(view));
  });

const addressSpan = (field: Expression): Match =>
  plain((text) => {
    const [first = '', last = first] = text.split('-');
    const range = { first: parseAddress(first).first, last: parseAddress(last).last };
    return (view) => matches(field(view), range);
  });

const ports = (...sides: Expression[]): Match =>
  plain((text) => {
    const patterns = text.split(',').map(parsePorts);
    return (view) => some(sides, (side) => matchesAny(side(view), patterns));
  });

const device = (field: Expression): Match =>
  plain((text) => {
    const pattern = interfacePattern(text);
    return pattern === '*' ? always : (view) => matches(field(view), pattern);
  });

const protocol = plain((text) => {
  const number = protocolNumber(text);
  if (number === undefined) return unknown(`nodenet does not know the protocol ${text}`);
  return number === 0 ? always : ({ packet }) => packet.protocol === number;
});

function masked(field: Expression, mask: bigint): Expression {
  return (view) => combine(field(view), mask, (value, bits) => value & bits);
}

const mark = (field: Expression): Match =>
  plain((text) => {
    const { value, mask } = parseMark(text);
    return (view) => matches(masked(field, mask)(view), only(value));
  });

function flagBits(text: string): bigint {
  return text.split(',').reduce((all, name) => {
    const bit = { ALL: 63n, NONE: 0n }[name] ?? symbolValue(name.toLowerCase().replace('_', '-'));
    return all | (typeof bit === 'bigint' ? bit : parseNumber(name));
  }, 0n);
}

const tcpFlags = (mask: bigint, set: bigint): Test => {
  const field = masked(fields.tcpFlags, mask);
  return (view) => matches(field(view), only(set));
};

const state = plain((text) => {
  const names = text.toLowerCase().split(',');
  const bits = flagBits(names.filter((name) => name !== 'snat' && name !== 'dnat').join() || 'NONE');
  const kinds = (['snat', 'dnat'] as const).filter((kind) => names.includes(kind));
  return (view) =>
    (fields.ctState(view) & bits) !== 0n ||
    (isTracked(view.packet) && kinds.some((kind) => isTranslated(view.packet, kind)));
});

/** For an untracked packet such an option never matches, negated or not, unless the match also has `--ctstate`. */
const ofConnection =
  (match: Match): Match =>
  (option, all) => {
    const test = match(option, all);
    return (view) => (isTracked(view.packet) ? test(view) : has(all, '--ctstate'));
  };

const tupleOptions = (prefix: string, direction: 'original' | 'reply'): Record<string, Match> => {
  const port = (side: 'sport' | 'dport'): Match =>
    ofConnection(ports(({ packet }) => portOf(packet, side, tupleOf(packet, direction))));
  return {
    [`${prefix}src`]: ofConnection(address(({ packet }) => tupleOf(packet, direction).src)),
    [`${prefix}dst`]: ofConnection(address(({ packet }) => tupleOf(packet, direction).dst)),
    [`${prefix}srcport`]: port('sport'),
    [`${prefix}dstport`]: port('dport'),
  };
};

const addressType = (side: Side): Match =>
  plain((text, _, all) => {
    const types = text.toLowerCase().split(',');
    const limit = has(all, '--limit-iface-in') ? 'in' : has(all, '--limit-iface-out') ? 'out' : undefined;
    const routed = types.filter((type) => ['local', 'anycast', 'unreachable'].includes(type));
    return (view) => {
      const { packet, network } = view;
      const type = network.addressType(view, side, limit && packet[limit]);
      if (packet.family === 'ipv4') return type instanceof Unknown ? type : types.includes(type);
      // IPv6 wants every class that is named, of which its local addresses are unicast too, and one of the route types.
      const own = fixedType(packet[side], 'ipv6') ?? 'unicast';
      if (types.some((named) => !routed.includes(named) && named !== own)) return false;
      if (routed.length === 0) return true;
      if (type instanceof Unknown) return type;
      return routed.includes(['blackhole', 'prohibit'].includes(type) ? 'unreachable' : type);
    };
  });

const icmpType = (request: string, reply: string): Match =>
  plain((text) => ({ packet }) => {
    const own = packet.reply ? [reply, 'echo-reply', 'pong'] : [request, 'echo-request', 'ping'];
    return text === 'any' || own.includes(text.replace(/\/0$/, ''));
  });

function portNamed(port: string | undefined, text: string): Truth {
  const pattern = interfacePattern(text);
  return pattern === '*' || matches(port ?? new Unknown("the bridge's port is not known"), pattern);
}

/** A packet that no bridge passed to netfilter meets only the negated options. */
const physdev =
  (test: (packet: PacketState, option: Option) => Truth): Match =>
  (option) =>
  ({ packet }) =>
    packet.bridge ? test(packet, option) : option.negated;
const isCrossing = physdev(({ bridge }, { negated }) => (bridge === 'crossing') !== negated);

function passesReversePath(view: View, all: Option[]): Truth {
  if (view.packet.in === 'lo') return true;
  const found = view.network.routeToward(view, 'src', { mark: has(all, '--validmark') });
  if (found instanceof Unknown) return found;
  if (found.type === 'local' && has(all, '--accept-local') && view.packet.family === 'ipv6') return true;
  if (found.type !== 'unicast' && !(found.type === 'local' && has(all, '--accept-local'))) return false;
  return has(all, '--loose') || found.hops.some((hop) => hop.device === view.packet.in);
}

const portOptions = { '--sport': ports(fields.sport), '--dport': ports(fields.dport) };

/** The options of the rule itself, outside any `-m`. */
export const baseOptions: Record<string, Match> = {
  '-s': address(fields.src),
  '-d': address(fields.dst),
  '-p': protocol,
  '-i': device(fields.in),
  '-o': device(fields.out),
  '-f': flag(never),
  '-c': ignored,
};

/** The extensions whose options each make a test. */
export const optionsByModule: Record<string, Record<string, Match>> = {
  tcp: {
    ...portOptions,
    '--syn': flag(tcpFlags(flagBits('FIN,SYN,RST,ACK'), flagBits('SYN'))),
    '--tcp-flags': plain((mask, option) => tcpFlags(flagBits(mask), flagBits(valueOf(option, 1)))),
  },
  udp: portOptions,
  sctp: portOptions,
  udplite: portOptions,
  dccp: portOptions,
  multiport: {
    ...portOptions,
    '--sports': ports(fields.sport),
    '--dports': ports(fields.dport),
    '--ports': ports(fields.sport, fields.dport),
  },
  icmp: { '--icmp-type': icmpType('8', '0') },
  icmp6: { '--icmpv6-type': icmpType('128', '129') },
  iprange: { '--src-range': addressSpan(fields.src), '--dst-range': addressSpan(fields.dst) },
  comment: { '--comment': plain(() => always) },
  nfacct: { '--nfacct-name': ignored },
  mark: { '--mark': mark(fields.mark) },
  connmark: { '--mark': ofConnection(mark(fields.ctMark)) },
  state: { '--state': state },
  conntrack: {
    '--ctstate': state,
    '--ctproto': ofConnection(protocol),
    '--ctdir': ofConnection(plain((text) => (view) => (view.packet.state === 'established') === (text === 'REPLY'))),
    '--ctstatus': ofConnection(
      plain((text) => {
        const field = masked(fields.ctStatus, flagBits(text));
        return (view) => negate(matches(field(view), only(0)));
      }),
    ),
    ...tupleOptions('--ctorig', 'original'),
    ...tupleOptions('--ctrepl', 'reply'),
  },
  addrtype: {
    '--src-type': addressType('src'),
    '--dst-type': addressType('dst'),
    '--limit-iface-in': ignored,
    '--limit-iface-out': ignored,
  },
  pkttype: {
    '--pkt-type': plain(
      (text) =>
        ({ packet }) =>
          (fixedType(packet.dst, packet.family) ?? 'unicast') === text.replace('host', 'unicast'),
    ),
  },
  set: {
    '--match-set': plain((name, option) => {
      const sides = valueOf(option, 1).split(',');
      return (view) => inIpset(view.ipset(name), name, sides, view);
    }),
    '--update-counters': ignored,
    '--update-subcounters': ignored,
  },
  physdev: {
    '--physdev-in': physdev(({ inPort }, option) => negate(portNamed(inPort, valueOf(option)), option.negated)),
    '--physdev-out': physdev(
      ({ bridge, outPort }, option) =>
        bridge === 'crossing' && negate(portNamed(outPort, valueOf(option)), option.negated),
    ),
    '--physdev-is-in': physdev((_, { negated }) => !negated),
    '--physdev-is-out': isCrossing,
    '--physdev-is-bridged': isCrossing,
  },
};

const rateLimit = (): Test => unknown('a rate limit depends on the traffic of the moment');

/** The extensions whose options make one test together. */
export const wholeModules: Record<string, (all: Option[]) => Test> = {
  rpfilter: (all) => (view) => negate(passesReversePath(view, all), has(all, '--invert')),
  statistic: () => (view) => view.draw === 0,
  limit: rateLimit,
  hashlimit: rateLimit,
  connlimit: () => unknown('it depends on the connections that are open'),
  recent(all) {
    const set = all.find(({ name }) => name === '--set');
    return set ? () => !set.negated : unknown('it depends on recent traffic');
  },
  owner: (all) => (view) =>
    view.packet.in === undefined ? new Unknown(BY_SENDER) : every(all, ({ negated }) => negated),
  // The traced packets have no IPv6 extension headers.
  ...Object.fromEntries(['rt', 'frag', 'hbh', 'dst', 'srh'].map((name) => [name, () => never])),
};
