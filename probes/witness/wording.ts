const SHOWN = 5;

/** `a, b, c, d, e and 3 more` */
export function someOf(names: string[]): string {
  const distinct = [...new Set(names)];
  const rest = distinct.length - SHOWN;
  return distinct.slice(0, SHOWN).join(', ') + (rest > 0 ? ` and ${rest} more` : '');
}

export const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? '' : 's'}`;

export const sentences = (...parts: string[]): string => parts.filter(Boolean).join(' ');

/** Groups items by a key, in the order in which the keys first appear. */
export function grouped<T>(items: T[], keyOf: (item: T) => string): [key: string, items: [T, ...T[]]][] {
  const groups = new Map<string, [T, ...T[]]>();
  for (const item of items) {
    const group = groups.get(keyOf(item));
    if (group) group.push(item);
    else groups.set(keyOf(item), [item]);
  }
  return [...groups];
}
