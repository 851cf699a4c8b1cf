import { stripVTControlCharacters } from 'node:util';
import type { Family } from '../address.ts';
import { BadInput } from '../errors.ts';
import { oneLineEach } from '../host/net/netfilter/quoted.ts';
import { iptablesTablesIn } from './iptables/file.ts';
import type { Model } from './model.ts';
import { nftTablesIn } from './nft/file.ts';
import { nftFamilyOf, type Table } from './rule.ts';

/** Output that people save, and that does not hold enough to trace. */
const untraceable: [RegExp, string][] = [
  [
    /^[ \t]*Chain \S+ \((policy \w+|\d+ references)/m,
    'this is the output of `iptables -L`, which leaves out parts of the rules: run `iptables-save > FILE` instead',
  ],
  [
    /^[ \t]*(add )?table (ip6?|inet|bridge|arp|netdev) \S+/m,
    "this is nft's text form: run `nft -j list ruleset > FILE` instead",
  ],
];

function refuse(text: string): never {
  const why = untraceable.find(([pattern]) => pattern.test(text))?.[1];
  throw new BadInput(
    why ?? 'it holds no rules: give the output of `iptables-save`, `iptables -S` or `nft -j list ruleset`',
  );
}

/** A model of the saved rules of one family, and what a reader of its traces should know. Throws `BadInput`. */
export function modelOfFile(content: string, family: Family): { model: Model; notes: string[] } {
  const text = stripVTControlCharacters(oneLineEach(Buffer.from(content.replaceAll('\ufeff', ''))).toString())
    .replace(/\r*\n|\r/g, '\n')
    .replaceAll('\u00a0', ' ');
  const wanted = nftFamilyOf(family);
  const nft = nftTablesIn(text);
  const iptables = iptablesTablesIn((nft?.rest ?? text).split('\n'), wanted);
  if (!nft && iptables.length === 0) refuse(text);

  // nft also lists the tables of iptables-nft, without their extensions.
  const isShown = ({ family: own, table }: Table): boolean =>
    iptables.some((other) => other.store === 'iptables-nft' && other.family === own && other.table === table);
  const all = [...(nft?.tables.filter((table) => !isShown(table)) ?? []), ...iptables];
  const tables = all.filter((table) => [wanted, 'inet', 'netdev'].includes(table.family));
  if (!nft && tables.length === 0) {
    const [held, tool] = family === 'ipv4' ? ['IPv6', 'iptables-save'] : ['IPv4', 'ip6tables-save'];
    throw new BadInput(`it holds only ${held} rules: give the output of \`${tool}\` for this packet`);
  }

  const notes = nft?.notes ?? [];
  if (/# Warning: ip6?tables-legacy tables present/.test(text))
    notes.push('The machine also has iptables-legacy rules, which are not in this file.');
  if (untraceable.some(([pattern]) => pattern.test(nft?.rest ?? text)))
    notes.push("The file also holds the output of `iptables -L` or nft's text form, which is not traced.");
  const none = (): Promise<never[]> => Promise.resolve([]);
  const missing = (): Promise<undefined> => Promise.resolve(undefined);
  const model: Model = {
    ...{ rulesOnly: true, links: none, routes: none, routingRules: none, ipset: missing, sysctl: missing },
    tables: () => Promise.resolve(tables),
    again: () => Promise.resolve(model),
  };
  return { model, notes };
}
