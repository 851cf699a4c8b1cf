import { familyOf, fromNumber, toNumber } from '../../probes/address.ts';
import { BadInput, messageOf } from '../../probes/errors.ts';
import type { Facts } from '../../probes/facts.ts';
import { isNftText } from '../../probes/host/supposed/rule-file.ts';
import { modelOfFile } from '../../probes/packet/file.ts';
import { limits } from '../../probes/packet/limits.ts';
import type { Model } from '../../probes/packet/model.ts';
import type { Packet } from '../../probes/packet/packet.ts';
import { hasPorts, protocolName, protocolNumber } from '../../probes/packet/state.ts';
import { EPHEMERAL_PORT, trace as tracePacket } from '../../probes/packet/trace/trace.ts';
import { decodeText } from '../../probes/text.ts';
import { readInput } from '../input.ts';
import type { Options } from '../options.ts';
import { print, toJson } from '../terminal.ts';
import { traceReport, type TraceReport } from './trace-report.ts';
import { traceText } from './trace-text.ts';

function packetFrom({ src, dst, proto, sport, dport, in: arrival, out }: Options): Packet {
  if (src === undefined || dst === undefined) throw new BadInput('trace needs --src and --dst');
  const family = familyOf(dst);
  if (familyOf(src) !== family) throw new BadInput('--src and --dst must both be IPv4 or both be IPv6');
  const number = protocolNumber(proto.toLowerCase() === 'icmp' && family === 'ipv6' ? 'icmpv6' : proto);
  if (!number)
    throw new BadInput(
      `--proto must be tcp, udp, sctp, icmp, or another IP protocol's name or number, not ${JSON.stringify(proto)}`,
    );
  const protocol = protocolName(number);
  if (!hasPorts(number) && (sport ?? dport) !== undefined) throw new BadInput(`${protocol} has no ports`);
  const spelt = (address: string): string => fromNumber(toNumber(address), family);
  return {
    src: spelt(src),
    dst: spelt(dst),
    protocol,
    sport: hasPorts(number) ? (sport ?? EPHEMERAL_PORT) : undefined,
    dport,
    in: arrival,
    out,
  };
}

async function inRules(model: Model, packet: Packet, notes: string[] = []): Promise<TraceReport> {
  const assumed =
    'A file has no routes or sysctls: they are taken to let the packet pass, and to lead back to its source.';
  // A file does not tell which queues have a program.
  const traced = await tracePacket({ ...model, queues: undefined }, packet);
  return traceReport(traced, await model.tables(familyOf(packet.dst)), [...notes, assumed]);
}

async function inFile(file: string, packet: Packet): Promise<TraceReport> {
  const text = decodeText(await readInput(file, limits.fileMiB));
  if (isNftText(text)) {
    const { withNftText } = await import('../nft-text.ts');
    return withNftText(file, text, (model) => inRules(model, packet));
  }
  try {
    const { model, notes } = modelOfFile(text, familyOf(packet.dst));
    return await inRules(model, packet, notes);
  } catch (cause) {
    throw new BadInput(`${file === '-' ? 'standard input' : file}: ${messageOf(cause)}`, { cause });
  }
}

async function onNode(facts: Facts, packet: Packet): Promise<TraceReport> {
  const [{ followOnward }, { site }] = await Promise.all([
    import('../../probes/path/onward.ts'),
    import('../../probes/path/space.ts'),
  ]);
  const { model } = (await facts.get(site)).space;
  const links = await model.links();
  for (const name of [packet.in, packet.out]) {
    if (name === undefined || links.some((link) => link.name === name)) continue;
    const some = links.slice(0, 12).map((link) => link.name);
    throw new BadInput(
      `the node has no interface ${name}; it has ${some.join(', ')}${links.length > some.length ? ', …' : ''}`,
    );
  }
  const notes = packet.out === undefined ? [] : ["The node's routes decide where the packet leaves, not --out."];
  const isOwn = links.some(({ addresses }) => addresses.some(({ cidr }) => cidr.startsWith(`${packet.src}/`)));
  if (packet.in === undefined && !isOwn)
    notes.push(
      `${packet.src} is not an address of the node. For a packet from elsewhere, name its interface with --in.`,
    );
  const within = await tracePacket(model, { ...packet, out: undefined });
  const onward = await followOnward(facts, within).catch((error: unknown) => ({
    traced: within,
    notes: [`The link that the packet leaves by could not be judged: ${messageOf(error)}`],
  }));
  return traceReport(onward.traced, await model.tables(familyOf(packet.dst)), [...notes, ...onward.notes]);
}

async function inContext(options: Options, packet: Packet): Promise<TraceReport> {
  const [{ openContext }, { withFacts }] = await Promise.all([import('../context.ts'), import('../cycle.ts')]);
  return withFacts(await openContext(options), {}, (facts) =>
    onNode(facts, packet).catch((cause: unknown) => {
      throw cause instanceof BadInput ? cause : new BadInput(`cannot trace: ${messageOf(cause)}`, { cause });
    }),
  );
}

export async function trace(options: Options): Promise<number> {
  const packet = packetFrom(options);
  const { rules, from, output } = options;
  if (rules !== undefined && from !== undefined) throw new BadInput('give --rules or --from, not both');
  const result = await (rules === undefined ? inContext(options, packet) : inFile(rules, packet));
  print(output === 'json' ? toJson(result) : traceText(result));
  return 0;
}
