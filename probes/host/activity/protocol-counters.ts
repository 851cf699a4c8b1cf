/** Reads /proc/net/snmp or netstat, where a line of names precedes each line of numbers. Keys are as nstat's: `TcpInErrs`. */
export function protocolCounters(text: string): Record<string, number> {
  const rows = text.split('\n').map((line) => line.trim().split(/:? +/));
  const pairs = rows.flatMap(([protocol = '', ...names], index) =>
    index % 2 > 0 ? [] : names.map((name, column) => [protocol + name, Number(rows[index + 1]?.[column + 1])] as const),
  );
  return Object.fromEntries(pairs);
}
