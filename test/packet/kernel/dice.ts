import { createHash } from 'node:crypto';

/** Random choices that follow from a seed. */
export function dice(seed) {
  let rolls = 0;
  const below = (count) => createHash('sha1').update(`${seed} ${rolls++}`).digest().readUInt32BE() % count;
  const pick = (items) => items[below(items.length)];
  return {
    below,
    pick,
    chance: (percent) => below(100) < percent,
    times: (least, most, make) => Array.from({ length: least + below(most - least + 1) }, (_, index) => make(index)),
    /** From one to `most` different items. */
    several: (items, most) => [...new Set(Array.from({ length: 1 + below(most) }, () => pick(items)))],
    /** Calls one of `[weight, function]`. */
    weighted: (choices) => pick(choices.flatMap(([weight, make]) => Array(weight).fill(make)))(),
  };
}
