import { nftFamilyOf } from '../../../packet/rule.ts';
import { sh } from '../../../shell.ts';
import { aheadInBaseChain, type Keeping, unkept } from './base-chain.ts';
import { forgetLines } from './iptables.ts';
import type { Method, Opening } from './owner.ts';

function ruleOf({ site, accept: { src, dst, protocol, sport, dport, established } }: Opening, tag: string): string {
  const ip = nftFamilyOf(site.family);
  const port = dport ?? sport;
  const traffic =
    port === undefined
      ? protocol && `meta l4proto ${protocol === 'ipip' ? 4 : protocol}`
      : `${protocol ?? 'th'} ${dport === undefined ? 'sport' : 'dport'} ${port}`;
  const matches = [
    src && `${ip} saddr ${src}`,
    dst && `${ip} daddr ${dst}`,
    traffic,
    established && 'ct state established',
  ];
  return `${matches.filter(Boolean).join(' ')} accept comment "${tag}"`;
}

const chainOf = ({ site: { table }, chain }: Opening): string[] => [table.family, table.table, chain];
const verbOf = ({ before }: Opening): string => (before ? 'insert' : 'add');

/** A file has no handles, so there the rules go to the start of the chain. */
function keptIn(file: string, openings: Opening[], tag: string): Keeping {
  const lines = openings.map((it) => `${verbOf(it)} rule ${chainOf(it).join(' ')} ${ruleOf(it, tag)}`);
  return {
    text: `The lines under persist add the same to ${file}.`,
    persist: lines.map((line) => sh`sed -i --follow-symlinks ${`$a ${line}`} ${file}`),
    undo: [forgetLines(file, tag)],
  };
}

/** `file` is what loads the table at boot. */
export function nftMethod(file?: string): Method {
  return {
    place: aheadInBaseChain,
    render(openings, tag) {
      const { text, persist, undo } = file === undefined ? unkept : keptIn(file, openings, tag);
      const position = ({ before }: Opening): string[] =>
        before?.handle === undefined ? [] : ['position', String(before.handle)];
      const removals = openings.map(chainOf).map((chain) => {
        const handles = sh`nft -a list chain ${chain} | sed -n ${`s/.*"${tag}" # handle //p`}`;
        return `${handles} | ${sh`xargs -r -n 1 nft delete rule ${chain} handle`}`;
      });
      return {
        text: `in the same table, because an accept in another table would not help. ${text}`,
        commands: openings.map(
          (it) => sh`nft ${verbOf(it)} rule ${[...chainOf(it), ...position(it), ruleOf(it, tag)]}`,
        ),
        persist,
        undo: [...new Set(removals), ...undo],
      };
    },
  };
}
