/**
 * Finds one counter in /proc/net/snmp or netstat, where a line of names precedes each line of numbers. It is asked of
 * every pod in every cycle, so it leaves the other hundreds of counters alone.
 */
export function protocolCounter(text: string, protocol: string, name: string): number | undefined {
  const [names = '', values = ''] = text.split('\n').filter((line) => line.startsWith(`${protocol}: `));
  const column = names.split(' ').indexOf(name);
  return column < 0 ? undefined : Number(values.split(' ')[column]);
}
