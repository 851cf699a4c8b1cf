import type { Rule } from '../../../packet/rule.ts';
import { deleteCommand, restoreCommands } from '../rule-commands.ts';
import type { Method, Owner, Site } from './owner.ts';

/** Each DROP that Kubernetes writes in these chains has a match: on a mark, an address or a conntrack state. */
const guardChains = ['KUBE-FIREWALL', 'KUBE-FORWARD'];

const isDamaged = ({ store, chain, target, statements }: Rule): boolean =>
  store !== 'nftables' && guardChains.includes(chain) && target === 'DROP' && statements.length === 1;

/** An iptables that cannot read a match leaves it out when it saves the rules, and a restore then makes that real. */
export async function damagedRule({ table, rule }: Site): Promise<Owner | undefined> {
  if (!rule || !isDamaged(rule)) return undefined;
  const copies = ((await table.rules(rule.chain)) ?? []).filter(({ text }) => text === rule.text);
  const deletion: Method = {
    mends: true,
    place: (site, accept) => Promise.resolve({ site, accept, chain: rule.chain, before: rule }),
    edits: () => copies.map((copy) => ({ kind: 'delete', rule: copy })),
    render: () => ({
      text:
        'Delete the damaged rule; Kubernetes writes the right one again if it needs it. Then find the program that ' +
        'saves and restores all rules with an older iptables, and take the rule out of any saved file.',
      commands: copies.map(deleteCommand),
      persist: [],
      undo: restoreCommands(copies),
    }),
  };
  const text = `Kubernetes writes no DROP without a match in ${rule.chain}, so this rule has lost its match`;
  return { evidence: { source: 'owner', text }, methods: [deletion] };
}
