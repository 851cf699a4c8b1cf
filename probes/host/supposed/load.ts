// Loads a rule file with the real tool, over a copy of as much of the node's rules as the file can touch.
import { dirname } from 'node:path';
import { families } from '../../address.ts';
import { recordedOr } from '../../errors.ts';
import type { Host } from '../host.ts';
import { programOf } from '../net/netfilter/iptables.ts';
import type { TableListing, TableName } from '../net/netfilter/listing.ts';
import { Nft } from '../net/netfilter/nft.ts';
import type { NetfilterSource } from '../net/netfilter/source.ts';
import { fail, refuse, type RuleFile } from './rule-file.ts';
import { addLinks, type Sandbox } from './sandbox.ts';
import { addIpsets, addObjects, copyTable, emptyTable } from './seed.ts';

/** What loading one file does. A table that it does not name here stays as it is. */
export interface Loaded {
  command: string;
  /** By `tableKey`. A table that is made anew takes another place among hooks of one priority; an edited one does not. */
  fates: Map<string, 'gone' | 'edited' | 'new'>;
  /** Where to read the tables that are edited or new. */
  source: NetfilterSource;
}

/** iptables-nft and nft write into the same tables. */
export const tableKey = ({ store, family, table }: TableName & { store?: string }): string =>
  `${store === 'iptables-legacy' ? 'legacy ' : ''}${family} ${table}`;

/** Newest first, and an inet table only once. */
export async function allTables(source: NetfilterSource): Promise<TableListing[]> {
  const [ipv4 = [], ipv6 = []] = await Promise.all(families.map((family) => source.firewallTables(family)));
  return [
    ...ipv4.filter(({ family }) => family !== 'bridge'),
    ...ipv6.filter(({ family }) => family === 'ip6'),
    ...(await recordedOr(source.bridgeTables(), [])),
  ];
}

/** The backend that the node's `iptables` leads to, or else the one that holds more rules, which is how kube-proxy chooses. */
async function backendOf(node: Host, tables: TableListing[]): Promise<'legacy' | 'nft'> {
  const program = (await node.status('/usr/sbin/iptables-restore').catch(() => undefined))?.path ?? '';
  const size = (store: string): number =>
    tables.reduce((sum, it) => sum + ((it.store === store && it.text?.split('\n-A ').length) || 1) - 1, 0);
  if (/xtables-(legacy|nft)-multi$/.test(program)) return program.includes('legacy') ? 'legacy' : 'nft';
  return size('iptables-legacy') > size('iptables-nft') ? 'legacy' : 'nft';
}

/** Each table that the file names is replaced whole. Only iptables-legacy keeps the policies that the file leaves out. */
async function loadIptables(sandbox: Sandbox, node: Host, file: RuleFile): Promise<Loaded> {
  const tables = await allTables(node);
  const backend = await backendOf(node, tables);
  const command = `${programOf(file.form, backend)}-restore`;
  const store = `iptables-${backend}`;
  const keys = (file.code.match(/(?<=^\*)\w+/gm) ?? []).map((table) => tableKey({ store, family: file.form, table }));
  for (const { table, text = '' } of tables.filter((it) => backend === 'legacy' && keys.includes(tableKey(it))))
    await sandbox.load(
      [command, '--wait'],
      [`*${table}`, ...(text.match(/^:\S+ DROP/gm) ?? []), 'COMMIT\n'].join('\n'),
    );
  await addIpsets(sandbox, node, file.text);
  const complaint = await sandbox.load([command, '--wait'], file.text);
  if (complaint !== undefined) refuse(file, command, complaint);
  return { command, fates: new Map(keys.map((key) => [key, 'new'])), source: sandbox.read() };
}

/** Returns what nft said if it failed. */
function runNft(sandbox: Sandbox, { name, form, text }: RuleFile): Promise<string | undefined> {
  return sandbox.load(['nft', ...(form === 'nft-json' ? ['-j'] : []), '-I', dirname(name), '-f', '-'], text);
}

/** Tables are listed in the order in which they were made, so all before this one in its family are old. */
const BOUNDARY = 'nodenet-boundary';

/** A table that cannot be copied gets this instead, which shows whether the file touches it. */
const standIn = (name: TableName): unknown[] => [
  emptyTable(name),
  { chain: { ...name, name: BOUNDARY } },
  { rule: { ...name, chain: BOUNDARY, expr: [{ accept: null }] } },
];

/** nft adds to what is there, unless the file deletes or flushes it. */
async function loadNft(sandbox: Sandbox, node: Host, file: RuleFile): Promise<Loaded> {
  const listings = (await allTables(node)).filter(({ store }) => store !== 'iptables-legacy');
  const old = new Map(
    listings.toReversed().map(({ family, table }) => [tableKey({ family, table }), { family, table }]),
  );
  const words = new Set(file.text.replace(/\b(type|priority) \w+|#.*/g, '').match(/[\w./-]+/g));
  const mayName = (name: string): boolean => words.has(name) || words.has('include');
  const startsOver = /^flush\s+ruleset\s*(;|$)/m.test(file.code);
  const touchable = new Map([...old].filter(([, { table }]) => !startsOver && mayName(table)));

  const copies = JSON.stringify(listings.filter((it) => touchable.has(tableKey(it))));
  const links = (await node.links()).map(({ name }) => name);
  await addLinks(
    sandbox,
    links.filter((name) => mayName(name) || copies.includes(`"${name}"`)),
  );
  const uncopied: string[] = [];
  for (const [key, name] of touchable) {
    const own = listings.filter((it) => tableKey(it) === key);
    if (await copyTable(sandbox, node, own)) continue;
    uncopied.push(key);
    await addObjects(sandbox, standIn(name));
  }
  const boundaries = [...old.values()].map(({ family }) => ({ family, table: BOUNDARY }));
  if (old.size > 0 && !(await addObjects(sandbox, [...old.values(), ...boundaries].map(emptyTable))))
    throw new Error("the node's tables could not be made in the throwaway namespace");

  const nft = new Nft(sandbox.scope);
  const contents = (): Promise<string[]> =>
    Promise.all([...touchable.values()].map(async (name) => JSON.stringify([await nft.table(name)])));
  const before = await contents();
  const complaint = await runNft(sandbox, file);
  const tooHard = (key: string): never =>
    fail(file, undefined, `it builds on the table ${key}, which is too large or too mixed to be copied and judged`);
  if (complaint?.includes('No such file') && uncopied[0] !== undefined) tooHard(uncopied[0]);
  if (complaint !== undefined) refuse(file, 'nft', complaint);

  const after = await contents();
  const edited = [...touchable.keys()].filter((_, index) => before[index] !== after[index]);
  const fates: Loaded['fates'] = new Map([...old.keys()].map((key) => [key, 'gone']));
  const names = await nft.tables();
  for (const [index, name] of names.entries()) {
    if (name.table === BOUNDARY) continue;
    const key = tableKey(name);
    if (!names.slice(index).some(({ family, table }) => family === name.family && table === BOUNDARY))
      fates.set(key, 'new');
    else if (!edited.includes(key)) fates.delete(key);
    else fates.set(key, uncopied.includes(key) ? tooHard(key) : 'edited');
  }
  return { command: 'nft -f', fates, source: sandbox.read() };
}

/** Throws `BadInput` where the tool would refuse the file on that node. */
export function loadFile(sandbox: Sandbox, node: Host, file: RuleFile): Promise<Loaded> {
  return (file.form.startsWith('ip') ? loadIptables : loadNft)(sandbox, node, file);
}

const MAX_ROUNDS = 20;

/** With no node to ask, each interface that the file needs is taken to exist. */
export async function loadAlone(sandbox: Sandbox, file: RuleFile): Promise<void> {
  const devices = file.text.match(/(?<=\bdevices?\s+)(=\s*\{[^}]*|\S+)/g)?.join(' ') ?? '';
  await addLinks(sandbox, devices.match(/[\w.-]+/g) ?? []);
  for (let round = 1; ; round++) {
    const complaint = await runNft(sandbox, file);
    if (complaint === undefined) return;
    // Under the message come the line, and marks below the name.
    const missing = [...complaint.matchAll(/Interface does not exist\n(.*)\n([^^\n]*)(\^+)/g)].map(
      ([, line = '', indent = '', marks = '']) =>
        line.slice(indent.length, indent.length + marks.length).replaceAll('"', ''),
    );
    if (missing.length === 0 || round === MAX_ROUNDS) refuse(file, 'nft', complaint);
    await addLinks(sandbox, missing);
  }
}
