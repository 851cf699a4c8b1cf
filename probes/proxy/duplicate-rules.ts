import { defineCheck } from '../check.ts';
import type { Problem } from '../finding.ts';
import { nftDelete } from '../flows/remedy/nft-commands.ts';
import { ruleEvidence } from '../flows/remedy/rule-commands.ts';
import { chainLabel, toolOf } from '../packet/rule.ts';
import { sh } from '../shell.ts';
import { repeatedRules, type Repeats } from './facts/repeated-rules.ts';

const PILE = 50;
const GROWTH = 10;

/** Keeps the first copy of each rule, and removes the others in one transaction. */
function removal({ worst, surplus }: Repeats): string[] {
  const { store, table, chain } = worst;
  if (store === 'nftables')
    return [
      nftDelete(
        worst,
        surplus.flatMap(({ handle }) => handle ?? []),
      ),
    ];
  // awk reads backslashes in the name, and iptables-restore reads quotes.
  if (!/^[\w.:-]+$/.test(chain)) return [];
  const program =
    '/^-A/ { n++; if (seen[$0]++ && !/mark.*-j RETURN/) extra[++k] = n } ' +
    'END { print "*" table; while (k) print "-D", chain, extra[k--]; print "COMMIT" }';
  const tool = toolOf(worst);
  return [
    sh`${tool} -w -t ${table} -S ${chain} | awk -v ${`table=${table}`} -v ${`chain=${chain}`} ${program} | ${`${tool}-restore`} -w -n`,
  ];
}

function adviceFor({ worst }: Repeats): string {
  return worst.store === 'nftables'
    ? 'Something loads its rules again without removing the old ones: have it replace its own table.'
    : 'They come back until their writer is fixed. The usual cause is an iptables whose -C misses a rule that is ' +
        'there, as in some builds of 1.8: upgrade it, or on k3s set prefer-bundled-bin.';
}

export const duplicateRules = defineCheck({
  id: 'proxy.duplicate-rules',
  title: 'No chain fills up with copies of the same rule',
  about:
    'A program that cannot see its own rule adds it again on every sync. After weeks each packet walks thousands of ' +
    'copies, and ksoftirqd takes a whole core. This check counts identical rules in the base chains and in up to ' +
    `40 chains near them in each table. It warns at ${PILE} surplus rules in a chain, or once ${GROWTH} have been ` +
    'added while the agent watched.',
  quietOn: [
    'tens of thousands of distinct Service rules',
    'a few copies that do not grow',
    "Calico's repeated returns on a mark",
  ],
  symptoms: ['ksoftirqd', 'Another app is currently holding the xtables lock'],
  async run(facts) {
    const piles = (await facts.get(repeatedRules))
      .filter(({ surplus, least }) => surplus.length >= PILE || surplus.length - least >= GROWTH)
      .sort((a, b) => b.surplus.length - a.surplus.length);
    return piles.map((pile): Problem => {
      const { worst, copies, surplus, least } = pile;
      const first = piles.find((other) => other.worst.store === worst.store) ?? pile;
      const growth = surplus.length > least ? `, ${surplus.length - least} more than when the agent first looked` : '';
      return {
        subject: chainLabel(worst),
        severity: 'warning',
        summary: `Duplicate rules are piling up in ${chainLabel(worst)}`,
        impact: ['packets walk every copy, so the network slows and ksoftirqd takes more and more CPU'],
        evidence: [
          ruleEvidence(worst),
          {
            source: chainLabel(worst),
            text: `${copies} copies of that rule; ${surplus.length} surplus rules in all${growth}`,
          },
        ],
        remedy: { text: `Remove the copies. ${adviceFor(pile)}`, commands: removal(pile) },
        explainedBy: first === pile ? [] : [{ check: 'proxy.duplicate-rules', subject: chainLabel(first.worst) }],
      };
    });
  },
});
