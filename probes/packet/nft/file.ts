import { BadInput, messageOf } from '../../errors.ts';
import { limits } from '../limits.ts';
import { chainLabel, type Table } from '../rule.ts';
import { unknown } from '../statement.ts';
import { isList, member, tagged, textIn } from './json.ts';
import { nftTable } from './table.ts';

const lineAt = (text: string, offset: number): number => text.slice(0, offset).split('\n').length;

/** Where the JSON that starts at `start` ends. */
function endOfJson(text: string, start: number): number {
  let [depth, quoted] = [0, false];
  for (let at = start; at < text.length; at++) {
    const character = text[at];
    if (character === '"') quoted = !quoted;
    else if (quoted) at += Number(character === '\\');
    else if (character === '{' || character === '[') depth++;
    else if ((character === '}' || character === ']') && --depth === 0) return at + 1;
    if (depth > limits.jsonDepth)
      throw new BadInput(`line ${lineAt(text, at)}: the JSON is nested more than ${limits.jsonDepth} deep`);
  }
  throw new BadInput(
    `line ${lineAt(text, start)}: the JSON that starts here is cut off: save it again with \`nft -j list ruleset > FILE\``,
  );
}

function parse(text: string, start: number, end: number): unknown[] {
  try {
    // A terminal may have wrapped the one long line, and JSON has no line break that matters.
    const objects = member(JSON.parse(text.slice(start, end).replaceAll('\n', '')), 'nftables');
    if (isList(objects)) return objects;
    throw new Error('"nftables" is not a list');
  } catch (cause) {
    throw new BadInput(`line ${lineAt(text, start)}: the JSON that starts here is not valid: ${messageOf(cause)}`, {
      cause,
    });
  }
}

/** nft 1.0.6 prints a table's only flag as garbage, so each base chain may or may not be hooked. */
function perhapsDormant(table: Table): Table {
  const statements = [unknown("the table's flag is not readable, and may be dormant", [false, { kind: 'accept' }])];
  return {
    ...table,
    async rules(chain) {
      const [rules, base] = [await table.rules(chain), table.baseChains.find((each) => each.chain === chain)];
      if (!rules || !base) return rules;
      return [
        { ...base, position: 0, text: 'flags ?', jumps: [], dnat: [], sets: [], selector: {}, statements },
        ...rules,
      ];
    },
  };
}

export interface NftFile {
  tables: Table[];
  notes: string[];
  /** The text around the JSON, with its line numbers kept. */
  rest: string;
}

/** Reads the output of `nft -j list ruleset` in `text`, if there is one. */
export function nftTablesIn(text: string): NftFile | undefined {
  const start = text.search(/\{\s*"nftables"/);
  if (start < 0) return undefined;
  const end = endOfJson(text, start);
  const objects = parse(text, start, end).map((object) => member(object, 'add') ?? object);
  if (objects.length > limits.fileRules) throw new BadInput(`it has more than ${limits.fileRules} rules and chains`);
  const rest = text.slice(0, start) + '\n'.repeat(lineAt(text, end) - lineAt(text, start)) + text.slice(end);
  if (/\{\s*"nftables"/.test(rest))
    throw new BadInput('it holds several listings: save one with `nft -j list ruleset > FILE`');

  const groups = new Map<
    string,
    { family: string; table: string; flags: unknown[]; objects: unknown[]; chains: Set<unknown> }
  >();
  for (const [index, object] of objects.entries()) {
    const [kind, body] = tagged(object);
    if (!['table', 'chain', 'rule', 'set', 'map'].includes(kind)) continue;
    const [family = '', table = ''] = [textIn(body, 'family'), textIn(body, kind === 'table' ? 'name' : 'table')];
    const key = `${family} ${table}`;
    if (kind === 'table')
      groups.set(key, {
        family,
        table,
        flags: member(body, 'flags') === undefined ? [] : [member(body, 'flags')].flat(),
        objects: [],
        chains: new Set(),
      });
    const group = groups.get(key);
    if (kind === 'chain') group?.chains.add(member(body, 'name'));
    if (!group || (kind === 'rule' && !(group.chains.has(member(body, 'chain')) && isList(member(body, 'expr')))))
      throw new BadInput(
        `item ${index + 1} of the JSON is a ${kind} that is incomplete, or whose table or chain is not listed: use \`nft -j list ruleset\``,
      );
    group.objects.push(object);
  }

  const notes: string[] = [];
  const tables = [...groups.values()].reverse().flatMap(({ family, table, flags, objects: own }) => {
    const dormant = flags.includes('dormant');
    const followed = ['ip', 'ip6', 'inet', 'netdev'].includes(family);
    if (dormant || !followed)
      notes.push(`The table ${family} ${table} is ${dormant ? 'dormant' : 'of a family that is not traced'}.`);
    if (dormant || !followed) return [];
    const listed = nftTable({ store: 'nftables', family, table }, own);
    return [flags.every((flag) => flag === 'owner' || flag === 'persist') ? listed : perhapsDormant(listed)];
  });
  for (const base of tables.flatMap(({ baseChains }) => baseChains))
    if (base.hook === 'ingress' && !base.devices)
      notes.push(`The file does not name the interfaces of ${chainLabel(base)}, so it is not traced.`);
  return { tables, notes, rest };
}
