import { familyOf } from '../address.ts';
import { parseIptablesRule } from './iptables/rule.ts';
import type { Model } from './model.ts';
import { type ChainId, type Rule, sameTable, type Selector, type Table } from './rule.ts';

export interface Acceptance extends Selector {
  /** It makes `dport` the start of a range. */
  lastPort?: number;
  established?: boolean;
  /** A DNAT has changed the connection's destination. */
  translated?: boolean;
}

/** `80`, or a range such as `30000-32767` with the given mark between its ends. */
export function portsOf({ dport, lastPort }: Acceptance, mark: string): string | undefined {
  return dport === undefined ? undefined : [dport, lastPort].filter((port) => port !== undefined).join(mark);
}

/** A change to a node that can be traced before it is made. */
export type Edit =
  /** `before` is a position in the unedited chain. Without it, the rule is appended. */
  | { kind: 'insert'; chain: ChainId; before?: number; accept: Acceptance }
  | { kind: 'delete'; rule: Rule }
  /** The rule goes to the end of its chain, behind all that is inserted. */
  | { kind: 'move'; rule: Rule }
  | { kind: 'sysctl'; path: string; value: string };

/** The arguments that make iptables match the same packets. */
export function iptablesMatches(accept: Acceptance): string[] {
  const options = {
    '-i': accept.in?.replace(/\*$/, '+'),
    '-o': accept.out?.replace(/\*$/, '+'),
    '-s': accept.src,
    '-d': accept.dst,
    // iptables takes `ipip` for protocol 94 where /etc/protocols says so.
    '-p': accept.protocol === 'ipip' ? 4 : accept.protocol,
    '--sport': accept.sport,
    '--dport': portsOf(accept, ':'),
  };
  return [
    ...Object.entries(options).flatMap(([name, value]) => (value === undefined ? [] : [name, String(value)])),
    ...(accept.established ? ['-m', 'conntrack', '--ctstate', 'RELATED,ESTABLISHED'] : []),
    ...(accept.translated ? ['-m', 'conntrack', '--ctstate', 'DNAT'] : []),
  ];
}

function acceptingRule(chain: ChainId, accept: Acceptance): Rule {
  const rule = parseIptablesRule(
    ['-A', 'CHAIN', ...iptablesMatches(accept), '-j', 'ACCEPT'].join(' '),
    chain,
    0,
    () => false,
  );
  const address = accept.src ?? accept.dst;
  // An inet table sees both families.
  if (address !== undefined) rule.statements.unshift(({ packet }) => packet.family === familyOf(address));
  return { ...rule, text: rule.text.replace('CHAIN', () => chain.chain) };
}

function editedTable(table: Table, edits: Edit[]): Table {
  return {
    ...table,
    async rules(name) {
      const rules = await table.rules(name);
      const here = (id: ChainId): boolean => sameTable(id, table) && id.chain === name;
      const inserts = edits.filter((edit) => edit.kind === 'insert').filter(({ chain }) => here(chain));
      const deleted = edits
        .filter((edit) => edit.kind === 'delete' || edit.kind === 'move')
        .filter(({ rule }) => here(rule));
      if (!rules || inserts.length + deleted.length === 0) return rules;
      const insertedAt = (position: number): Rule[] =>
        inserts
          .filter(({ before = Infinity }) => Math.min(Math.max(before, 1), rules.length + 1) === position)
          .map(({ chain, accept }) => acceptingRule(chain, accept));
      const isKept = ({ position }: Rule): boolean => !deleted.some(({ rule }) => rule.position === position);
      return [
        ...rules.flatMap((rule) => [...insertedAt(rule.position), ...(isKept(rule) ? [rule] : [])]),
        ...insertedAt(rules.length + 1),
        ...deleted.filter(({ kind }) => kind === 'move').map(({ rule }) => rule),
      ];
    },
  };
}

/** Writing IPv4's forwarding switch for all interfaces overwrites each one's own. */
function overwrites(written: string, read: string): boolean {
  const isGlobal = /^net\/ipv4\/(ip_forward|conf\/all\/forwarding)$/.test(written);
  return written === read || (isGlobal && /^net\/ipv4\/(ip_forward|conf\/[^/]+\/forwarding)$/.test(read));
}

export function edited(model: Model, edits: Edit[]): Model {
  return {
    ...model,
    tables: async (family) => (await model.tables(family)).map((table) => editedTable(table, edits)),
    sysctl: async (path) =>
      edits.filter((edit) => edit.kind === 'sysctl').findLast((edit) => overwrites(edit.path, path))?.value ??
      model.sysctl(path),
    again: async () => edited(await model.again(), edits),
  };
}
