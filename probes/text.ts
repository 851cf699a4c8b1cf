/** UTF-8, or the UTF-16 that PowerShell writes, without its byte order mark. */
export function decodeText(bytes: Buffer): string {
  const mark = bytes.toString('hex', 0, 2);
  return new TextDecoder(mark === 'fffe' ? 'utf-16le' : mark === 'feff' ? 'utf-16be' : 'utf-8').decode(bytes);
}

/** Returns the first items, and a last one that counts the rest: `['a', 'b', 'and 4 more']`. */
export function firstOf(items: string[], most: number): string[] {
  return items.length > most ? [...items.slice(0, most), `and ${items.length - most} more`] : items;
}

/** `a, b, c and 4 more` */
export function shortList(items: string[], most = 5): string {
  return [items.slice(0, most).join(', '), ...firstOf(items, most).slice(most)].join(' ');
}

// Intl and localeCompare would do for what follows, but their first use maps 7 MiB of tables into every agent.

/** `a, b and c` */
export function inWords(items: string[]): string {
  return [items.slice(0, -1).join(', '), items.at(-1)].filter(Boolean).join(' and ');
}

export const byText = (a: string, b: string): number => Number(a > b) - Number(a < b);

/** Compares versions such as 1.10.0. */
export function isNewer(a: string, b: string): boolean {
  const padded = (version: string): string => version.replace(/\d+/g, (it) => it.padStart(10, '0'));
  return padded(a) > padded(b);
}
