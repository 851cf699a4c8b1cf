/** A table of /proc/net/stat on two CPUs, each of which has counted `counters`. */
export function statisticsFile(columns, entries, counters) {
  const values = [entries, ...columns.split(' ').map((name) => counters[name] ?? 0)];
  const row = values.map((value) => value.toString(16).padStart(8, '0')).join(' ');
  return `entries  ${columns}\n${row}\n${row}\n`;
}
