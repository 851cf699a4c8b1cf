// nft joins its arguments and parses them again, and its syntax cannot quote a name. Its JSON syntax can.
import type { ChainId } from '../../packet/rule.ts';
import { quote, sh } from '../../shell.ts';

export type NftChain = Pick<ChainId, 'family' | 'table' | 'chain'>;

/** Usual names that are no keyword of nft's. Its keywords are in lower case, and each release has more. */
export const usualNames = [
  ...['prerouting', 'input', 'forward', 'output', 'postrouting', 'inbound', 'outbound'],
  ...['filter', 'nat', 'mangle', 'raw', 'firewall', 'firewalld', 'fw', 'host', 'main', 'kube-proxy'],
];

/** Whether nft reads the name as one word, which may still be a keyword. */
export const isNftWord = (name: string): boolean => /^[A-Za-z_][\w./-]*$/.test(name);

/** Whether the names can stand in nft's own syntax, which is the easier one to read. */
export const hasPlainNames = ({ table, chain }: NftChain): boolean =>
  [table, chain].every((name) => isNftWord(name) && (usualNames.includes(name) || /[A-Z_]/.test(name)));

const json = (verb: string, kind: string, body: object): string =>
  JSON.stringify({ nftables: [{ [verb]: { [kind]: body } }] });

/** Adds a rule, given in nft's JSON, ahead of the one with that handle or at the end of the chain. */
export function nftAddAsJson({ family, table, chain }: NftChain, rule: object, before?: number): string {
  const body = { family, table, chain, handle: before, ...rule };
  return sh`nft -j ${json(before === undefined ? 'add' : 'insert', 'rule', body)}`;
}

/** Deletes the rule whose handle is in the shell's variable `h`. */
function deleteEach(id: NftChain, handles: string, plain: boolean): string {
  const { family, table, chain } = id;
  const [start = '', end = ''] = json('delete', 'rule', { family, table, chain, handle: 0 }).split(/0(?=\}+\]\}$)/);
  const one = plain
    ? sh`nft delete rule ${family} ${table} ${chain} handle "$h"`
    : `nft -j ${quote(start)}"$h"${quote(end)}`;
  return `for h in ${handles}; do ${one}; done`;
}

export function nftDelete(id: NftChain, handles: number[]): string {
  const { family, table, chain } = id;
  const plain = hasPlainNames(id);
  if (!plain) return deleteEach(id, handles.join(' '), false);
  const words = `delete rule ${family} ${table} ${chain} handle`;
  // Many rules go in one transaction.
  return handles.length === 1
    ? `nft ${words} ${handles.join()}`
    : `for h in ${handles.join(' ')}; do echo ${words} "$h"; done | nft -f -`;
}

/** Deletes the rules that carry the comment `tag`, whatever handles they were given. */
export function nftDeleteTagged(id: NftChain, tag: string, plain: boolean): string {
  const { family, table, chain } = id;
  const handles = plain
    ? sh`nft -a list chain ${family} ${table} ${chain} | sed -n ${`s/.*"${tag}" # handle //p`}`
    : sh`nft -j ${json('list', 'chain', { family, table, name: chain })} | grep -o ${`"handle": [0-9]*, "comment": "${tag}"`} | cut -d , -f 1 | tr -cd ${'0-9\\n'}`;
  return deleteEach(id, `$(${handles})`, plain);
}
