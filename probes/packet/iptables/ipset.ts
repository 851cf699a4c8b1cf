import { type Family, familyOf, fromNumber, prefixOf, spanOf } from '../../address.ts';
import { protocolName, protocolNumber } from '../state.ts';
import { every, type IpSet, negate, type Pattern, some, type Truth, Unknown, type View } from '../statement.ts';
import { addressRange, fields, matches, only, type Value } from '../value.ts';

function parsePart(dimension: string, text: string, netmask: string | undefined): Pattern {
  if (dimension === 'ip' || dimension === 'net') {
    const range = addressRange(text);
    if (!range) throw new Error(`${text} is not an address`);
    return netmask === undefined ? range : spanOf(`${text}/${prefixOf(`${text}/${netmask}`)}`);
  }
  if (dimension === 'mark') return only(BigInt(text));
  if (dimension !== 'port') return text;
  const [protocol = '', port] = text.split(':');
  // bitmap:port holds bare numbers, which stand for TCP and UDP alike.
  if (port === undefined) return [{ first: 0n, last: 255n }, only(Number(protocol))];
  return [only(protocolNumber(protocol) ?? -1), /^\d+$/.test(port) ? only(Number(port)) : port];
}

/** Reads what `ipset save NAME` prints. */
export function parseIpset(text: string): IpSet {
  const [header = '', ...lines] = text.split('\n').filter(Boolean);
  const [, type, options = ''] = /^create \S+ \w+:(\S+)(.*)/.exec(header) ?? [];
  if (type === undefined) throw new Error('ipset printed something other than a set');
  const dimensions = type.split(',');
  const netmask = / netmask (\d+)/.exec(options)?.[1];
  const rows = lines.map((line) => {
    const [, entry, flags = ''] = /^add \S+ (\S+)([^"]*)/.exec(line) ?? [];
    if (entry === undefined) throw new Error('ipset printed something other than a set');
    return { entry, nomatch: flags.includes(' nomatch') };
  });
  const named = / family (inet6?)/.exec(options)?.[1];
  const range = / range (\S+\.\S+)/.exec(options)?.[1];
  const family = named ? (named === 'inet' ? 'ipv4' : 'ipv6') : range === undefined ? undefined : familyOf(range);
  if (type === 'set')
    return { dimensions, family, entries: [], memberNames: rows.map(({ entry }) => entry), members: [] };

  const entries = rows.map(({ entry, nomatch }) => ({
    parts: entry.split(',').map((part, index) => parsePart(dimensions[index] ?? '', part, netmask)),
    nomatch,
  }));
  const width = ({ parts }: IpSet['entries'][number]): bigint => {
    const net = parts[dimensions.indexOf('net')];
    return typeof net === 'object' && 'first' in net ? net.last - net.first : 0n;
  };
  if (entries.some(({ nomatch }) => nomatch)) entries.sort((a, b) => Number(width(a) - width(b)));
  return { dimensions, family, entries, memberNames: [], members: [] };
}

function keyPart(dimension: string, source: boolean, view: View): Value {
  switch (dimension) {
    case 'ip':
    case 'net':
      return (source ? fields.src : fields.dst)(view);
    case 'port': {
      const port = (source ? fields.sport : fields.dport)(view);
      const isIcmp = [1, 58].includes(view.packet.protocol);
      return [fields.protocol(view), port ?? (isIcmp ? fields.icmpType(view) : 0n)];
    }
    case 'iface':
      return (source ? fields.in : fields.out)(view);
    case 'mark':
      return fields.mark(view);
    default:
      return new Unknown(`nodenet cannot match an ipset by ${dimension}`);
  }
}

/** An address, or a protocol and port, as `ipset test` takes it. */
function entryPart(part: Value, family: Family): string | undefined {
  if (typeof part === 'bigint') return fromNumber(part, family);
  const [protocol, port] = Array.isArray(part) ? part : [];
  return typeof protocol === 'bigint' && typeof port === 'bigint'
    ? `${protocolName(Number(protocol))}:${port}`
    : undefined;
}

/** `sides` holds `src` or `dst` for each of the set's dimensions. */
export function inIpset(set: IpSet | undefined, name: string, sides: string[], view: View): Truth {
  if (!set) return new Unknown(`the members of the ipset ${name} are not known`);
  if (set.dimensions[0] === 'set')
    return some(set.memberNames, (member, index) => inIpset(set.members[index], member, sides, view));
  if (sides.length < set.dimensions.length || (set.family ?? view.packet.family) !== view.packet.family) return false;
  const key = set.dimensions.map((dimension, index) => keyPart(dimension, sides[index] === 'src', view));
  if (set.lookup) {
    const parts = key.map((part) => entryPart(part, view.packet.family));
    return parts.includes(undefined)
      ? new Unknown(`the ipset ${name} cannot be asked about this packet`)
      : view.holds(set.lookup, parts.join());
  }
  let result: Truth = false;
  for (const { parts, nomatch } of set.entries) {
    const hit = every(parts, (part, index) => matches(key[index], part));
    if (hit === true) return result === false ? negate(nomatch) : result;
    if (hit !== false) result = hit;
  }
  return result;
}
