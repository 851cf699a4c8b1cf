/** A table of /proc/net/stat, by column. */
export type Statistics = Record<string, number>;

/** The kernel prints a row of hexadecimal numbers for each CPU. Its columns change between versions. */
export function parseStatistics(name: string, text: string): Statistics {
  const [header = [], ...rows] = text
    .trim()
    .split('\n')
    .map((row) => row.trim().split(/\s+/));
  const isRow = (row: string[]): boolean => row.length >= header.length && row.every((it) => /^[\da-f]+$/i.test(it));
  if (header[0] !== 'entries' || rows.length === 0 || !rows.every(isRow)) {
    throw new Error(`/proc/net/stat/${name} is not a table of counters`);
  }
  const total = (column: number): number =>
    // Every row repeats the one count of entries.
    (column === 0 ? rows.slice(0, 1) : rows).reduce((sum, row) => sum + parseInt(row[column] ?? '', 16), 0);
  return Object.fromEntries(header.map((column, index) => [column, total(index)]));
}

/** How much a counter has grown. With no earlier sample, or after it wrapped, that is taken as nothing. */
export function rise(column: string, now: Statistics | undefined, before: Statistics | undefined): number {
  return Math.max(0, (now?.[column] ?? 0) - (before?.[column] ?? Infinity));
}
