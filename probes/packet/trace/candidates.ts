import { obtain, whileSame } from '../../memoized.ts';
import type { Rule } from '../rule.ts';
import type { PacketState } from '../state.ts';

const LONG_CHAIN = 100;

/** For each address, the places in the chain of the rules that are for it alone. The key `any` has all other rules. */
type Index = Map<string, number[]>;

const indexOf = whileSame((rules: Rule[]): Index => {
  const index: Index = new Map();
  for (const [place, { only }] of rules.entries()) obtain(index, only ?? 'any', (): number[] => []).push(place);
  return index;
});

/** The rules of a chain that these packets may match. fail2ban and kube-proxy write thousands, each for one address. */
export function candidates(rules: Rule[], packets: PacketState[]): Rule[] {
  if (rules.length < LONG_CHAIN) return rules;
  const index = indexOf(rules);
  const keys = new Set(['any', ...packets.flatMap(({ src, dst }) => [`src ${src}`, `dst ${dst}`])]);
  const places = [...keys].flatMap((key) => index.get(key) ?? []);
  return places.sort((a, b) => a - b).flatMap((place) => rules[place] ?? []);
}
