/** Computes each key's value once. A failure is kept too. */
export function memoized<K, V>(compute: (key: K) => V | Promise<V>): (key: K) => Promise<V> {
  const known = new Map<K, Promise<V>>();
  return (key) => {
    const value = known.get(key) ?? Promise.resolve(key).then(compute);
    known.set(key, value);
    return value;
  };
}
