// Small questions to nf_tables itself. The kernel answers each at once, where any listing by nft grows with the ruleset.
// The numbers are those of linux/netfilter/nf_tables.h, and every number in an attribute is big-endian.
import { createHash } from 'node:crypto';
import ipaddr from 'ipaddr.js';
import { codeOf } from '../../../errors.ts';
import { ask, attribute, attributesIn, openNetlink, textOf } from '../netlink.ts';
import type { Scope } from '../run.ts';
import { type BaseChainObject, MAX_LISTED_ENTRIES, type TableName } from './listing.ts';

const families: Partial<Record<string, number>> = { inet: 1, ip: 2, arp: 3, netdev: 5, bridge: 7, ip6: 10 };
const get = { table: 0xa01, chain: 0xa04, rule: 0xa07, set: 0xa0a, element: 0xa0d, generation: 0xa10 };
const hooks = ['prerouting', 'input', 'forward', 'output', 'postrouting'];
const [ANONYMOUS, MAP, NESTED] = [0x1, 0x8, 0x8000];
const addressTypes = [7, 8];

/** How a rule names a part that is an extension of iptables. */
const EXTENSIONS = [attribute(1, 'match'), attribute(1, 'target')];
const POLICY_HEADER = attribute(5, Buffer.alloc(4)).subarray(0, 4);

/** A set whose elements take the kernel more than this to send, about 5,000 addresses, is asked and never listed. */
const LARGE_SET_BYTES = 100_000;

/** About what the kernel sends for one element of a map. */
const ELEMENT_BYTES = 32;

/** The attributes of each answer, as bytes. Closing the socket early ends a dump. */
async function* answers(
  scope: Scope,
  how: 'one' | 'all',
  type: number,
  family: string,
  ...parts: Buffer[]
): AsyncGenerator<Buffer> {
  const header = Buffer.of(families[family] ?? 0, 0, 0, 0);
  const socket = await openNetlink('netfilter', scope);
  try {
    for await (const { body } of ask(socket, how, type, header, ...parts)) yield body.subarray(header.length);
  } finally {
    socket.close();
  }
}

async function hashOf(parts: AsyncIterable<Buffer>): Promise<string> {
  const hash = createHash('sha256');
  for await (const part of parts) hash.update(part);
  return hash.digest('base64');
}

/**
 * Changes with every transaction, in any table of nftables or iptables-nft. The tables are part of it, because one that
 * a process owns goes with that process, in no transaction.
 */
export async function rulesetVersion(scope: Scope): Promise<string> {
  let generation: number | undefined;
  for await (const answer of answers(scope, 'one', get.generation, ''))
    generation = attributesIn(answer).get(1)?.readUInt32BE();
  if (generation === undefined) throw new Error('the kernel named no generation of its ruleset');
  // That is the generation of a namespace which has had no transaction, as is so for most pods.
  if (generation === 1) return '1';
  return `${generation} ${await hashOf(answers(scope, 'all', get.table, ''))}`;
}

export async function hasTables(scope: Scope): Promise<boolean> {
  for await (const answer of answers(scope, 'all', get.table, '')) return answer.length > 0;
  return false;
}

/** A hash of each chain's rules as the kernel holds them. It only tells whether the chain has changed. */
export async function fingerprintsOf(
  scope: Scope,
  { family, table }: TableName,
  chains: string[],
): Promise<Map<string, string>> {
  const fingerprints = new Map<string, string>();
  for (const chain of chains)
    fingerprints.set(
      chain,
      await hashOf(answers(scope, 'all', get.rule, family, attribute(1, table), attribute(2, chain))),
    );
  return fingerprints;
}

/** The base chains of the family `ip` or `ip6`, as nft's JSON has them. */
export async function baseChainsOf(scope: Scope, family: string): Promise<BaseChainObject[]> {
  // A dump that a transaction interrupts may hold a chain twice.
  const found = new Map<string, BaseChainObject>();
  for await (const answer of answers(scope, 'all', get.chain, family)) {
    // A large node has tens of thousands of other chains, and only a base chain has a policy.
    if (!answer.includes(POLICY_HEADER)) continue;
    const chain = attributesIn(answer);
    const hooked = chain.get(4);
    if (!hooked) continue;
    const [table = '', name = '', type] = [1, 3, 7].map((it) => textOf(chain.get(it)));
    const place = attributesIn(hooked);
    const hook = hooks[place.get(1)?.readUInt32BE() ?? -1] ?? 'unknown';
    const policy = chain.get(5)?.readUInt32BE() === 0 ? 'drop' : 'accept';
    found.set(`${table} ${name}`, {
      chain: { family, table, name, type, hook, prio: place.get(2)?.readInt32BE(), policy },
    });
  }
  return [...found.values()];
}

/** From a rule to the chain that it leads to: its expressions, the last one, its data, its verdict, and the chain. */
const WAY_TO_TARGET = [4, 1, 2, 2, 2, 2];

/**
 * Every chain of a small table, found with no list of chains, which would hold those of all tables. They are those of
 * `guesses`, and those that a rule is in or leads to. Returns `undefined` for more than `most`, and if the table counts
 * anything else, such as another chain or a set.
 */
export async function fewChainsOf(
  scope: Scope,
  { family, table }: TableName,
  guesses: string[],
  most: number,
): Promise<{ name: string; hooked: boolean }[] | undefined> {
  const inTable = attribute(1, table);
  let count = Infinity;
  for await (const answer of answers(scope, 'one', get.table, family, inTable))
    count = attributesIn(answer).get(3)?.readUInt32BE() ?? count;
  if (count > most) return undefined;
  const names = new Set<string | undefined>(guesses);
  for await (const rule of answers(scope, 'all', get.rule, family, inTable)) {
    const target = WAY_TO_TARGET.reduce<Buffer | undefined>((part, type) => part && attributesIn(part).get(type), rule);
    names.add(textOf(attributesIn(rule).get(2))).add(textOf(target));
  }
  const found = [];
  for (const name of [...names].filter((it) => it !== undefined)) {
    try {
      for await (const chain of answers(scope, 'one', get.chain, family, inTable, attribute(3, name)))
        found.push({ name, hooked: attributesIn(chain).has(4) });
    } catch (error) {
      if (codeOf(error) !== 'ENOENT') throw error;
    }
  }
  return found.length === count ? found : undefined;
}

/** Whether a table has a rule with an extension of iptables, and no set and no flag. nft then knows no more of it than iptables. */
export async function isOfIptablesAlone(scope: Scope, { family, table }: TableName): Promise<boolean> {
  async function some(how: 'one' | 'all', type: number, holds: (answer: Buffer) => boolean): Promise<boolean> {
    for await (const answer of answers(scope, how, type, family, attribute(1, table))) if (holds(answer)) return true;
    return false;
  }
  const hasFlag = await some('one', get.table, (answer) => attributesIn(answer).get(2)?.readUInt32BE() !== 0);
  if (hasFlag || (await some('all', get.set, () => true))) return false;
  return some('all', get.rule, (rule) => EXTENSIONS.some((name) => rule.includes(name)));
}

export interface LargeSets {
  /** Of plain addresses or ranges, such as a list of blocked countries. */
  asked: string[];
  /** Maps and other sets that are past the limit. */
  refused: string[];
}

export async function largeSetsOf(scope: Scope, { family, table }: TableName): Promise<LargeSets> {
  const named = new Map<string, boolean>();
  for await (const answer of answers(scope, 'all', get.set, family, attribute(1, table))) {
    const set = attributesIn(answer);
    const [flags = 0, keyType = 0] = [3, 4].map((it) => set.get(it)?.readUInt32BE());
    if ((flags & ANONYMOUS) === 0)
      named.set(textOf(set.get(2)) ?? '', (flags & MAP) === 0 && addressTypes.includes(keyType));
  }
  const large: LargeSets = { asked: [], refused: [] };
  for (const [name, canBeAsked] of named) {
    const most = canBeAsked ? LARGE_SET_BYTES : MAX_LISTED_ENTRIES * ELEMENT_BYTES;
    let bytes = 0;
    for await (const { length } of answers(scope, 'all', get.element, family, attribute(1, table), attribute(2, name)))
      if ((bytes += length) > most) break;
    if (bytes > most) large[canBeAsked ? 'asked' : 'refused'].push(name);
  }
  return large;
}

export async function setHolds(
  scope: Scope,
  { family, table }: TableName,
  set: string,
  address: string,
): Promise<boolean> {
  const nested = (type: number, value: Buffer): Buffer => attribute(type | NESTED, value);
  const key = nested(1, attribute(1, Buffer.from(ipaddr.parse(address).toByteArray())));
  const asked = [attribute(1, table), attribute(2, set), nested(3, nested(1, key))];
  try {
    await hashOf(answers(scope, 'one', get.element, family, ...asked));
    return true;
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return false;
    throw error;
  }
}
