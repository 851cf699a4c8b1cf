/** Returns what `known` holds for the key. If it holds nothing, the value is made now and kept. */
export function obtain<K, V>(known: Map<K, V>, key: K, make: () => V): V {
  const value = known.get(key) ?? make();
  known.set(key, value);
  return value;
}

/** Computes each key's value once. A failure is kept too. */
export function memoized<K, V>(compute: (key: K) => V | Promise<V>): (key: K) => Promise<V> {
  const known = new Map<K, Promise<V>>();
  return (key) => obtain(known, key, () => Promise.resolve(key).then(compute));
}
