/** Returns what `known` holds for the key. If it holds nothing, the value is made now and kept. */
export function obtain<K, V>(known: Map<K, V>, key: K, make: () => V): V {
  let value = known.get(key);
  if (value === undefined) known.set(key, (value = make()));
  return value;
}

/** Computes each key's value once. A failure is kept too. */
export function memoized<K, V>(compute: (key: K) => V | Promise<V>): (key: K) => Promise<V> {
  const known = new Map<K, Promise<V>>();
  return (key) => obtain(known, key, () => Promise.resolve(key).then(compute));
}

/** Computes once for each object, for as long as that lives. The Host gives the same one again for what has not changed. */
export function whileSame<K extends object, V>(compute: (key: K) => V): (key: K) => V {
  const known = new WeakMap<K, V>();
  return (key) => {
    const value = known.get(key) ?? compute(key);
    known.set(key, value);
    return value;
  };
}

/** The same for a value that depends on more than the object. `tag` must hold all the rest. */
export function whileAlike<V>(): (key: object, tag: unknown, compute: () => V) => V {
  const known = new WeakMap<object, { text: string; value: V }>();
  return (key, tag, compute) => {
    const [text, kept] = [JSON.stringify(tag), known.get(key)];
    const value = kept?.text === text ? kept.value : compute();
    known.set(key, { text, value });
    return value;
  };
}

/** Keeps the values of up to `most` keys, and then starts again. For what every cycle would work out anew from the same text. */
export function recalled<K, V>(most: number, compute: (key: K) => V): (key: K) => V {
  const known = new Map<K, V>();
  return (key) => {
    if (known.size > most) known.clear();
    return obtain(known, key, () => compute(key));
  };
}
