import { addressOf, prefixOf } from '../../../address.ts';
import { portsOf } from '../../../packet/edit.ts';
import { nftFamilyOf } from '../../../packet/rule.ts';
import { sh } from '../../../shell.ts';
import { hasPlainNames, isNftWord, nftAddAsJson, type NftChain, nftDeleteTagged } from '../nft-commands.ts';
import { aheadInBaseChain, type Keeping, unkept } from './base-chain.ts';
import { forgetLines } from './iptables.ts';
import type { Method, Opening } from './owner.ts';

/** One match of a rule, in both of nft's syntaxes. */
interface Match {
  text: string;
  json: object;
}

const match = (text: string, left: object, right: unknown, op = '=='): Match => ({
  text,
  json: { match: { op, left, right } },
});

function matchesOf({ site, accept }: Opening): Match[] {
  const { src, dst, protocol, sport, dport, lastPort, established, translated } = accept;
  const field = (header: string, name: string, text: string, value: unknown): Match =>
    match(`${header} ${name} ${text}`, { payload: { protocol: header, field: name } }, value);
  const address = (name: string, cidr: string): Match =>
    field(nftFamilyOf(site.family), name, cidr, { prefix: { addr: addressOf(cidr), len: prefixOf(cidr) } });
  const ports = portsOf(accept, '-');
  const l4 = protocol === 'ipip' ? 4 : protocol;
  return [
    src !== undefined && address('saddr', src),
    dst !== undefined && address('daddr', dst),
    ports !== undefined && field(protocol ?? 'th', 'dport', ports, lastPort ? { range: [dport, lastPort] } : dport),
    sport !== undefined && field(protocol ?? 'th', 'sport', String(sport), sport),
    l4 !== undefined && (dport ?? sport) === undefined && match(`meta l4proto ${l4}`, { meta: { key: 'l4proto' } }, l4),
    // Errors such as "fragmentation needed" are related to the connection, and must come back too.
    established === true &&
      match('ct state established,related', { ct: { key: 'state' } }, ['established', 'related'], 'in'),
    translated === true && match('ct status dnat', { ct: { key: 'status' } }, 'dnat', 'in'),
  ].filter((it) => it !== false);
}

const ruleOf = (it: Opening, tag: string): string =>
  [...matchesOf(it).map(({ text }) => text), `accept comment "${tag}"`].join(' ');
const chainOf = ({ site: { table }, chain }: Opening): NftChain => ({
  family: table.family,
  table: table.table,
  chain,
});
const placeOf = (it: Opening): string[] => {
  const { family, table, chain } = chainOf(it);
  return [it.before ? 'insert' : 'add', 'rule', family, table, chain];
};

/** A file has no handles, so there the rules go to the start of the chain. */
function keptIn(file: string, openings: Opening[], tag: string): Keeping {
  const lines = openings.map((it) => `${placeOf(it).join(' ')} ${ruleOf(it, tag)}`);
  return {
    text: `The lines under persist add the same to ${file}.`,
    persist: lines.map((line) => sh`sed -i --follow-symlinks ${`$a ${line}`} ${file}`),
    undo: [forgetLines(file, tag)],
  };
}

function addCommand(it: Opening, tag: string, plain: boolean): string {
  const handle = it.before?.handle;
  if (plain)
    return sh`nft ${[...placeOf(it), ...(handle === undefined ? [] : ['position', String(handle)]), ruleOf(it, tag)]}`;
  const expr = [...matchesOf(it).map(({ json }) => json), { accept: null }];
  return nftAddAsJson(chainOf(it), { comment: tag, expr }, handle);
}

/** `file` is what loads the table at boot. */
export function nftMethod(file?: string): Method {
  return {
    place: aheadInBaseChain,
    render(openings, tag) {
      const chains = openings.map(chainOf);
      // A word that a file uses as a name is no keyword.
      const saved = file !== undefined && chains.every(({ table, chain }) => isNftWord(table) && isNftWord(chain));
      const plain = saved || chains.every(hasPlainNames);
      const { text, persist, undo } = saved ? keptIn(file, openings, tag) : unkept;
      return {
        text: `The commands add that to the same table, because an accept in another table would not help. ${text}`,
        commands: openings.map((it) => addCommand(it, tag, plain)),
        persist,
        undo: [...new Set(chains.map((chain) => nftDeleteTagged(chain, tag, plain))), ...undo],
      };
    },
  };
}
