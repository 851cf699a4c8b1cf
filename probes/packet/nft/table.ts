import { memoized, whileSame } from '../../memoized.ts';
import { hooks, type SetElement } from '../packet.ts';
import type { BaseChain, Rule, Table, TableId } from '../rule.ts';
import { bare, isList, listOf, member, numberIn, tagged, textIn } from './json.ts';
import { parseNftRule } from './rule.ts';
import { nftText } from './text.ts';

function baseChainOf(id: TableId, json: unknown): BaseChain[] {
  const hook = hooks.find((name) => name === textIn(json, 'hook'));
  if (!hook) return [];
  const devices = listOf(member(json, 'dev')).map(nftText);
  return [
    {
      ...id,
      chain: textIn(json, 'name') ?? '',
      hook,
      priority: numberIn(json, 'prio') ?? 0,
      type: (['nat', 'route'] as const).find((type) => type === textIn(json, 'type')) ?? 'filter',
      policy: textIn(json, 'policy') === 'drop' ? 'drop' : 'accept',
      ...(devices.length > 0 && { devices }),
    },
  ];
}

function elementOf(item: unknown): SetElement {
  const [element, value] = isList(item) ? item : [item];
  const key = bare(element);
  return {
    key,
    value,
    keyParts: listOf(member(key, 'concat') ?? key).map(nftText),
    valueText: value === undefined ? undefined : nftText(value),
    comment: textIn(member(element, 'elem'), 'comment'),
  };
}

const elementsOf = whileSame((items: unknown[]): SetElement[] => items.map(elementOf));

interface Contents {
  chains: Map<string, { json: unknown; rules: unknown[]; parsed?: Rule[] }>;
  sets: Map<string, unknown>;
}

const contentsOf = whileSame((objects: unknown[]): Contents => {
  const contents: Contents = { chains: new Map(), sets: new Map() };
  for (const [kind, json] of objects.map(tagged)) {
    const name = textIn(json, 'name') ?? '';
    if (kind === 'chain') contents.chains.set(name, { json, rules: [] });
    else if (kind === 'set' || kind === 'map') contents.sets.set(name, json);
    else if (kind === 'rule') contents.chains.get(textIn(json, 'chain') ?? '')?.rules.push(json);
  }
  return contents;
});

function rulesIn({ chains }: Contents, id: TableId, chain: string): Rule[] | undefined {
  const found = chains.get(chain);
  if (found) found.parsed ??= found.rules.map((json, index) => parseNftRule(json, { ...id, chain }, index + 1));
  return found?.parsed;
}

export function nftChainRules(id: TableId, chain: string, objects: unknown[]): Rule[] | undefined {
  return rulesIn(contentsOf(objects), id, chain);
}

/** Reads the parts of a table that its listing left out. */
export interface PartReader {
  chain(name: string): Promise<unknown[] | undefined>;
  set(name: string): Promise<unknown[] | undefined>;
}

/** `objects` are the table's items of nft's JSON: all of them or, with `parts`, only its base chains. */
export function nftTable(
  id: TableId,
  objects: unknown[],
  parts?: PartReader,
  holds?: (set: string, address: string) => Promise<boolean>,
): Table {
  const listed = contentsOf(objects);
  const holding = async (kind: keyof PartReader, name: string): Promise<Contents> =>
    parts ? contentsOf((await parts[kind](name)) ?? []) : listed;
  return {
    ...id,
    // Of two hooks with one priority, the kernel runs the newer first.
    baseChains: [...listed.chains.values()].reverse().flatMap(({ json }) => baseChainOf(id, json)),
    chainNames: parts ? undefined : [...listed.chains.keys()],
    rules: memoized(async (name) => rulesIn(await holding('chain', name), id, name)),
    elements: memoized(async (name) => {
      const set = (await holding('set', name)).sets.get(name);
      return set === undefined || member(set, 'large') ? undefined : elementsOf(listOf(member(set, 'elem')));
    }),
    lookup: memoized(async (name) => {
      const isLarge = member((await holding('set', name)).sets.get(name), 'large');
      return isLarge && holds ? memoized((address: string) => holds(name, address)) : undefined;
    }),
  };
}
