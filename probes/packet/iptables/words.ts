import { lineBreaks } from '../../host/net/netfilter/quoted.ts';
import type { Range } from '../statement.ts';
import { addressRange } from '../value.ts';

/** `! --dport 80` */
export interface Option {
  name: string;
  negated: boolean;
  values: string[];
}

const aliases = new Map(
  Object.entries({
    '--append': '-A',
    '--source': '-s',
    '--src': '-s',
    '--destination': '-d',
    '--dst': '-d',
    '--protocol': '-p',
    '--in-interface': '-i',
    '--out-interface': '-o',
    '--fragment': '-f',
    '--match': '-m',
    '--jump': '-j',
    '--goto': '-g',
    '--source-port': '--sport',
    '--destination-port': '--dport',
    '--source-ports': '--sports',
    '--destination-ports': '--dports',
  }),
);

// Their value is free text, which iptables prints unquoted even when it starts with a dash.
const takesText = new Set([
  '--comment',
  '--log-prefix',
  '--nflog-prefix',
  '--string',
  '--name',
  '-j',
  '-g',
  '-i',
  '-o',
]);

// iptables never quotes the name of an interface or a chain, though it may start with a quotation mark.
const WORD = /(?!(?<=-[iojgA] )"[^"]* )"((?:[^"\\]|\\.)*)"|[^ \t]+/g;
const unescaped = (quoted: string | undefined): string | undefined =>
  quoted?.replace(/\\(.)/g, (_, letter: string) => lineBreaks.get(letter) ?? letter);

/** Returns the words of a line as iptables takes them on its command line. */
export function wordsOf(line: string): string[] {
  return [...line.matchAll(WORD)].map(([word, quoted]) => unescaped(quoted) ?? word);
}

/** Splits what follows `-A CHAIN` into options. */
export function parseOptions(text: string): Option[] {
  const options: Option[] = [];
  let negated = false;
  for (const [word, quoted] of text.matchAll(WORD)) {
    const last = options.at(-1);
    const isText = last !== undefined && last.values.length === 0 && takesText.has(last.name);
    // A name may start with one.
    if (quoted === undefined && word.startsWith('"') && !(isText && /^-[iojg]$/.test(last.name)))
      throw new Error('a quotation mark is not closed');
    if (word === '!' && !(isText && last.name.startsWith('--'))) {
      negated = true;
    } else if (quoted === undefined && /^-\D/.test(word) && !isText) {
      options.push({ name: aliases.get(word) ?? word, negated, values: [] });
      negated = false;
    } else {
      if (!last) throw new Error(`${word.slice(0, 40)} is not an option`);
      // Before 1.4.3 the negation stood after the option: `-s ! 10.0.0.0/8`.
      last.negated ||= negated;
      negated = false;
      last.values.push(unescaped(quoted) ?? word);
    }
  }
  if (negated) throw new Error('nothing follows the last !');
  return options;
}

export function valueOf({ name, values }: Option, index = 0): string {
  const value = values[index];
  if (value === undefined) throw new Error(`${name} lacks a value`);
  return value;
}

function refuse(text: string, kind: string): never {
  throw new Error(`${text.slice(0, 60)} is not ${kind}`);
}

export function parseAddress(text: string): Range {
  return addressRange(text) ?? refuse(text, 'an address');
}

export function parseNumber(text: string): bigint {
  return /^(0x[\da-f]{1,8}|\d{1,10})$/i.test(text) ? BigInt(text) : refuse(text, 'a number');
}

export const ALL_BITS = 0xffffffffn;

/** `0x4000/0x4000` */
export function parseMark(text: string): { value: bigint; mask: bigint } {
  const [value = '', mask] = text.split('/');
  return { value: parseNumber(value), mask: mask === undefined ? ALL_BITS : parseNumber(mask) };
}

/** `80`, `80:90`, `:90` or `80:`. A service's name, which only a hand-written file has, stays a name. */
export function parsePorts(text: string): Range | string {
  if (/^[a-z][\w-]*$/.test(text)) return `${text} (a port's name)`;
  const [first = '', last = first, ...more] = text.split(':');
  const range = { first: parseNumber(first || '0'), last: parseNumber(last || '65535') };
  return more.length > 0 || range.first > 65535n || range.last > 65535n ? refuse(text, 'a port') : range;
}

export function interfacePattern(text: string): string {
  return text.replace(/\+$/, '*');
}

/** Returns the options of a line of a saved file, with `-A CHAIN` first. Any other line has none. */
export function savedOptions(line: string): Option[] {
  try {
    return parseOptions(line.replace(/^\[\d+:\d+\]/, ''));
  } catch {
    return [];
  }
}
