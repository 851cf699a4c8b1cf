import type { Remedy } from './finding.ts';

/** A terminal or a browser acts on these, hides them, or gives another character when they are copied. */
const unprintable = /[\p{Cc}\p{Cf}]|(?! )\p{Z}/u;

/** What is left of bytes that were not UTF-8. */
const garbled = /[\uFFFD\p{Cs}]/u;

const octal = (text: string): string =>
  [...Buffer.from(text)].map((byte) => `\\${byte.toString(8).padStart(3, '0')}`).join('');

/** One word for a POSIX shell, which is still that word after it has been printed and copied. */
export function quote(word: string | number): string {
  const text = String(word);
  if (/^[\w@%+=:,./-]+$/.test(text)) return text;
  // No output of a command can end in a newline or hold a NUL. Those stay as they are, for `printableRemedy` to find.
  if (!unprintable.test(text) || garbled.test(text) || /\n$|\0/.test(text)) return `'${text.replaceAll("'", `'\\''`)}'`;
  return `"$(printf '${text.replace(/^-|[^\w ./-]/gu, octal)}')"`;
}

/** A shell line with every value quoted, and a list as several words: sh`mv ${from} ${to}`. */
export function sh(parts: TemplateStringsArray, ...values: (string | number | readonly string[])[]): string {
  const words = values.map((value) => (typeof value === 'object' ? value.map(quote).join(' ') : quote(value)));
  return String.raw({ raw: parts }, ...words);
}

/** A line that would name something else once it is printed is worse than none, and so is the rest without it. */
export function printableRemedy(remedy: Remedy): Remedy {
  const { text, commands = [], persist = [], undo = [] } = remedy;
  return [...commands, ...persist, ...undo].some((line) => unprintable.test(line) || garbled.test(line))
    ? { text: `${text} No command is given, because a name in it cannot be printed as it is.` }
    : remedy;
}
