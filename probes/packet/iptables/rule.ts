import { addressOf, isCidr, toNumber } from '../../address.ts';
import { type ChainId, entryOf, type Rule, type Selector } from '../rule.ts';
import { protocolName, protocolNumber } from '../state.ts';
import { always, every, opaque, type Statement, Unknown, unknown } from '../statement.ts';
import { addressRange, fields } from '../value.ts';
import { baseOptions, optionsByModule, wholeModules } from './matches.ts';
import { dnatEndpoints, targets } from './targets.ts';
import { interfacePattern, type Option, parseOptions, valueOf } from './words.ts';

interface Extension {
  name: string;
  options: Option[];
}

function selectorOf(options: Option[]): Selector {
  const selector: Selector = {};
  for (const { name, negated, values } of options) {
    const [value = ''] = values;
    if (negated) continue;
    if (name === '-s') selector.src = value;
    else if (name === '-d') selector.dst = value;
    else if (name === '-i') selector.in = interfacePattern(value);
    else if (name === '-o') selector.out = interfacePattern(value);
    else if (name === '-p') selector.protocol = protocolName(protocolNumber(value) ?? 0);
    else if (/^--sports?$/.test(name) && /^\d+$/.test(value)) selector.sport = Number(value);
    else if (/^--dports?$/.test(name) && /^\d+$/.test(value)) selector.dport = Number(value);
  }
  return selector;
}

function matchStatements({ name, options }: Extension): Statement[] {
  const whole = entryOf(wholeModules, name);
  if (whole) return [whole(options)];
  const known = name === '' ? baseOptions : entryOf(optionsByModule, name);
  if (!known) return [unknown(`nodenet cannot evaluate the ${name} match`)];
  return options.map(
    (option) =>
      entryOf(known, option.name)?.(option, options) ?? unknown(`nodenet cannot evaluate the option ${option.name}`),
  );
}

/** Sorts the options under their extensions. A hand-written rule may use its protocol's options anywhere. */
function extensionsOf(options: Option[]): { matches: Extension[]; target?: Extension; goes: boolean } {
  const base: Extension = { name: '', options: [] };
  const implicit: Extension = { name: '', options: [] };
  const matches = [base, implicit];
  let current: Extension = implicit;
  let target: Extension | undefined;
  let goes = false;
  const knows = ({ name }: Extension, option: Option): boolean =>
    entryOf(entryOf(optionsByModule, name) ?? {}, option.name) !== undefined;
  for (const option of options) {
    if (option.name === '-m') {
      matches.push((current = { name: valueOf(option), options: [] }));
    } else if (option.name === '-j' || option.name === '-g') {
      if (target) throw new Error('the rule has two targets');
      target = current = { name: valueOf(option), options: [] };
      goes = option.name === '-g';
    } else if (Object.hasOwn(baseOptions, option.name)) {
      base.options.push(option);
      if (option.name === '-p') implicit.name = protocolName(protocolNumber(valueOf(option)) ?? 0).replace('v6', '6');
    } else {
      (!knows(current, option) && knows(implicit, option) ? implicit : current).options.push(option);
    }
    const takesOne = ['-m', '-j', '-g', '-s', '-d', '-p', '-i', '-o'].includes(option.name);
    if (takesOne && option.values.length > 1) throw new Error(`${option.name} is followed by more than one value`);
  }
  return { matches: matches.filter((it) => it !== implicit || it.options.length > 0), target, goes };
}

/** Whether a `statistic` match is certain, and else `undefined`. */
function certainDraw({ options }: Extension): boolean | undefined {
  const option = options.find(({ name }) => name === '--probability' || name === '--every');
  const number = Number(option?.values[0]);
  if (!option || (number !== 1 && number !== 0)) return undefined;
  return (number === 1) !== option.negated;
}

/** kube-proxy's rule for one Service port. A large node has ten thousand, so it has a shortcut. */
const SERVICE_RULE =
  /^-A KUBE-SERVICES -d ([\da-f.:]+\/(?:32(?<!:.*)|128)) -p (tcp|udp) -m comment --comment "([^"\\]+)" -m \2 --dport (\d{1,4}) -j (KUBE-[\w-]+)$/;

/**
 * Parses a line that starts with `-A CHAIN`, and throws when it is malformed.
 * `isChain` tells a jump from a target that nodenet does not know.
 */
export function parseIptablesRule(
  text: string,
  at: ChainId,
  position: number,
  isChain: (name: string) => boolean,
): Rule {
  const [, dst, protocol, comment, dport, chain] = SERVICE_RULE.exec(text) ?? [];
  const address = dst === undefined ? undefined : addressRange(dst)?.first;
  if (address === undefined || chain === undefined || !isChain(chain))
    return parseBan(text, at, position) ?? parseAnyRule(text, at, position, isChain);

  // All but the address is worked out only for a packet that goes there.
  const matches: Statement = (view) =>
    fields.dst(view) === address &&
    every(parseAnyRule(text, at, position, () => true).statements.slice(0, -1), (test) => {
      const answer = test(view);
      return answer instanceof Unknown ? answer : answer === true;
    });
  const { store, family, table } = at;
  return {
    store,
    family,
    table,
    chain: at.chain,
    position,
    text,
    comment,
    jumps: [chain],
    dnat: [],
    selector: { dst, protocol, dport: Number(dport) },
    only: `dst ${address}`,
    exceptSource: undefined,
    usesMark: false,
    untracks: false,
    sets: [],
    statements: [matches, () => ({ kind: 'jump', chain })],
    target: 'JUMP',
  };
}

/** A rule that bans one address, of which fail2ban and its kin write tens of thousands. */
const BAN = /^-A [\w-]+ -s ([\d.]+\/32) (-j (?:DROP|REJECT(?: --reject-with [\w-]+)?))$/;

/** The bans of a chain differ only in their address, so what follows it is parsed once. */
let lastBan: { verdict: string; rule: Rule } | undefined;

function parseBan(text: string, at: ChainId, position: number): Rule | undefined {
  const [, src, verdict] = BAN.exec(text) ?? [];
  if (src === undefined || verdict === undefined || !isCidr(src)) return undefined;
  if (lastBan?.verdict !== verdict) lastBan = { verdict, rule: parseAnyRule(`-A BAN ${verdict}`, at, 0, () => false) };
  const { target, jumps, dnat, sets, statements } = lastBan.rule;
  const [{ store, family, table, chain }, address] = [at, toNumber(addressOf(src))];
  const matches: Statement = (view) => fields.src(view) === address;
  return {
    store,
    family,
    table,
    chain,
    position,
    text,
    target,
    jumps,
    dnat,
    sets,
    selector: { src },
    only: `src ${address}`,
    statements: [matches, ...statements],
  };
}

function parseAnyRule(text: string, at: ChainId, position: number, isChain: (name: string) => boolean): Rule {
  const options = parseOptions(text.replace(/^[^ \t]+[ \t]+[^ \t]+/, ''));
  const { matches, target, goes } = extensionsOf(options);
  const rule: Rule = {
    store: at.store,
    family: at.family,
    table: at.table,
    chain: at.chain,
    position,
    text,
    comment: options.flatMap(({ name, values }) => (name === '--comment' ? values : [])).join('; ') || undefined,
    jumps: [],
    dnat: target?.name === 'DNAT' ? dnatEndpoints(target.options) : [],
    selector: selectorOf(options),
    exceptSource: options.find(({ name, negated }) => name === '-s' && negated)?.values[0],
    usesMark: options.some(({ name }) => name.endsWith('mark')),
    untracks: target?.name === 'NOTRACK' || options.some(({ name }) => name === '--notrack'),
    sets: options.flatMap((option) => (option.name === '--match-set' ? [valueOf(option)] : [])),
    statements: [],
  };
  for (const match of matches) {
    const certain = match.name === 'statistic' ? certainDraw(match) : undefined;
    if (match.name === 'statistic' && certain === undefined) rule.draws = 2;
    const statements = certain === undefined ? matchStatements(match) : [() => certain];
    rule.statements.push(...statements.filter((statement) => statement !== always));
  }
  if (!target) return rule;

  const known = entryOf(targets, target.name);
  const jumps = !known && target.options.length === 0 && isChain(target.name);
  rule.target = jumps ? (goes ? 'GOTO' : 'JUMP') : target.name;
  if (jumps) {
    const action = { kind: goes ? 'goto' : 'jump', chain: target.name } as const;
    rule.jumps = [target.name];
    rule.statements.push(() => action);
  } else {
    rule.statements.push(
      known?.(target.options) ?? opaque(`${target.name} is neither a listed chain nor a target that nodenet knows`),
    );
  }
  return rule;
}
