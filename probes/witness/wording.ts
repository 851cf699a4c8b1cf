import { shortList } from '../text.ts';

export const someOf = (names: string[]): string => shortList([...new Set(names)]);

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
