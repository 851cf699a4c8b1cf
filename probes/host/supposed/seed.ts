// Copies what a rule file builds on from the node into the sandbox.
import * as z from 'zod';
import { programOf } from '../net/netfilter/iptables.ts';
import type { TableListing, TableName } from '../net/netfilter/listing.ts';
import type { NetworkSource } from '../net/source.ts';
import type { Sandbox } from './sandbox.ts';

const item = z.record(z.string(), z.record(z.string(), z.unknown()));
/** A verdict map needs its chains, and a rule needs all else. */
const order = ['table', 'chain', 'other', 'rule'];

/** Adds objects that are in the form of nft's JSON. Returns whether that worked. */
export async function addObjects(sandbox: Sandbox, objects: unknown[]): Promise<boolean> {
  const rank = (kind: string): number => order.indexOf(order.includes(kind) ? kind : 'other');
  const nftables = objects
    .flatMap((object) => Object.entries(item.parse(object)))
    .filter(([kind]) => kind !== 'metainfo')
    .sort(([a], [b]) => rank(a) - rank(b))
    .map(([kind, body]) => ({ add: { [kind]: { ...body, handle: undefined } } }));
  return (await sandbox.load(['nft', '-j', '-f', '-'], JSON.stringify({ nftables }))) === undefined;
}

export const emptyTable = ({ family, table }: TableName): unknown => ({ table: { family, name: table } });

/** iptables refuses a rule whose ipset is missing. The sets stay empty, because the tracer reads the node's own. */
export async function addIpsets(sandbox: Sandbox, node: NetworkSource, rules: string): Promise<void> {
  for (const name of new Set(rules.match(/(?<=--(?:match|add|del)-set\s+)\S+/g))) {
    const creation = (await node.ipset(name).catch(() => undefined))?.split('\n', 1)[0];
    if (creation) await sandbox.load(['ipset', '-exist', 'restore'], `${creation}\n`);
  }
}

/** Returns whether the table could be copied. `listings` are all that the node gave for it. */
export async function copyTable(sandbox: Sandbox, node: NetworkSource, listings: TableListing[]): Promise<boolean> {
  const [{ family, table, text, objects, partial } = {}, another] = listings;
  if (family === undefined || partial || another || (text !== undefined && objects)) return false;
  if (text === undefined) return objects !== undefined && addObjects(sandbox, objects);
  await addIpsets(sandbox, node, text);
  const restore = `*${table ?? ''}\n${text.replace(/^([*#].*|COMMIT)$/gm, '')}\nCOMMIT\n`;
  return (await sandbox.load([`${programOf(family, 'nft')}-restore`], restore)) === undefined;
}
