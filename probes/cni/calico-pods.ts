import { familyOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { ruleEvidence } from '../flows/remedy/rule-commands.ts';
import { FELIX_BEHIND, unknownPodsSubject } from '../flows/unknown-pods.ts';
import { type PodSpace, podSpaces } from '../node/pod-spaces.ts';
import { listedPods } from '../node/pods/local.ts';
import { jumpsInto, ruleTables } from '../node/services/tables.ts';
import { nftFamilyOf, type Table } from '../packet/rule.ts';
import { podLabel } from '../path/space.ts';
import { firstOf, shortList } from '../text.ts';

const MAX_LISTED = 10;

/** Felix's nftables mode puts `filter-` before the names of its chains. */
const plain = (chain: string): string => chain.replace(/^filter-/, '');

/** The tables through which Felix sends each pod's packets to that pod's own chain. */
async function felixTables(facts: Facts): Promise<Table[]> {
  const tables = (await facts.get(ruleTables)).filter(({ table }) => table === 'filter' || table === 'calico');
  const hooks = await Promise.all(tables.map((table) => jumpsInto(table, /^(filter-)?cali-FORWARD$/)));
  return tables.filter((_, index) => hooks[index]?.length);
}

function unknownTo({ chainNames, family }: Table, pods: PodSpace[]): PodSpace[] {
  const chains = new Set(chainNames?.map(plain));
  return pods.filter(
    ({ addresses, vethName }) =>
      addresses.some((it) => nftFamilyOf(familyOf(it)) === family) && !chains.has(`cali-fw-${vethName}`),
  );
}

async function judge(table: Table, all: Table[], pods: PodSpace[]): Promise<Problem[]> {
  const unknown = unknownTo(table, pods);
  const dispatch = table.chainNames?.find((chain) => plain(chain) === 'cali-from-wl-dispatch');
  const drop = dispatch !== undefined && unknown.length > 0 ? (await table.rules(dispatch))?.at(-1) : undefined;
  if (!drop) return [];
  const isOldCopy = all.some((it) => it.family === table.family && unknownTo(it, unknown).length === 0);
  const which = `${unknown.length > 1 ? 'the pods' : 'the pod'} ${shortList(unknown.map(podLabel), 3)}`;
  return [
    {
      subject: unknownPodsSubject(table),
      severity: 'critical',
      summary: isOldCopy
        ? `An old copy of Calico's rules in ${table.store} drops all traffic of ${which}, which it does not know`
        : `Calico drops all traffic of ${which}, for which it has written no rules in ${table.store}`,
      impact: [
        ...firstOf(
          unknown.map((pod) => `pod ${podLabel(pod)} has no network`),
          MAX_LISTED,
        ),
        'pods that start here from now on are likely to have none either',
      ],
      evidence: [
        ruleEvidence(drop),
        { source: 'links with no chain', text: shortList(unknown.map(({ vethName }) => vethName ?? '')) },
      ],
      remedy: {
        text: isOldCopy
          ? "Make Felix use kube-proxy's backend, with FELIX_IPTABLESBACKEND on calico-node. Then reboot the node, which clears the old copy."
          : FELIX_BEHIND,
      },
      explainedBy: [{ check: 'cni.agent' }, { check: 'witness.agent-crash' }],
      // Felix catches up some seconds after it has restarted.
      probed: true,
    },
  ];
}

export const calicoPods = defineCheck({
  id: 'cni.calico-pods',
  title: "Calico's rules know every pod",
  about:
    'Felix writes a chain for each pod, and drops the packets of a pod that has none. The plugin still starts pods ' +
    'while Felix hangs or hears nothing from the API server or Typha, so those pods look fine and have no network. An old ' +
    'copy of the rules in another iptables backend does the same. This check looks for the chain of each pod in each copy.',
  quietOn: ['pods that are under 30 s old, or are ending', 'a pod that NetworkPolicy isolates', "Calico's eBPF mode"],
  symptoms: ['felix is not ready: readiness probe reporting 503'],
  async run(facts) {
    const pods = (await facts.get(podSpaces)).filter(({ settled, veth }) => settled && veth?.name.startsWith('cali'));
    if (pods.length === 0) return skip("no pod has a link of Calico's");
    if (!(await facts.get(listedPods))) return skip('neither the runtime nor the API server says which pods are new');
    const tables = await felixTables(facts);
    if (!tables.some(({ chainNames }) => chainNames))
      return skip(tables.length > 0 ? "Calico's table is too large to list" : 'Felix has no rules here');
    return (await Promise.all(tables.map((table) => judge(table, tables, pods)))).flat();
  },
});
