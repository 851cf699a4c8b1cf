import { addressOf } from '../../address.ts';
import { type Rule, ruleLabel, type Store, type Table } from '../../packet/rule.ts';
import { clusterCidrIn, type NodePort, type ServicePort, type ServiceSet, targetsOf } from './service-set.ts';
import { iptablesTables } from './tables.ts';

// A chain's name is a hash of the Service's, so these are the same in every cluster.
const namesByChain: Record<string, string> = {
  'KUBE-SVC-NPX46M4PTMTKRN6Y': 'default/kubernetes',
  'KUBE-SVC-TCOU7JCQXEZGVUNU': 'kube-system/kube-dns',
  'KUBE-SVC-ERIFXISQEP7F7OF4': 'kube-system/kube-dns',
};

function portOf(table: Table, rule: Rule): ServicePort[] {
  const { selector, comment = '', jumps, dnat } = rule;
  const { dst, dport, protocol } = selector;
  if (dst === undefined || dport === undefined || protocol === undefined) return [];
  const hasEndpoints = table.table === 'nat';
  // Before 1.24, external and load balancer addresses also jump straight to KUBE-SVC chains.
  const isClusterIp = hasEndpoints
    ? (dnat.length > 0 || /^KUBE-SV[CL]-/.test(jumps[0] ?? '')) && !/(external|loadbalancer) IP$/.test(comment)
    : /has no (local )?endpoints$/.test(comment);
  if (!isClusterIp) return [];
  return [
    {
      name: /^[\w.-]+\/[\w.-]+/.exec(comment)?.[0] ?? namesByChain[jumps[0] ?? ''],
      address: addressOf(dst),
      port: dport,
      protocol,
      hasEndpoints,
      onlyElsewhere: comment.endsWith('no local endpoints'),
      evidence: { source: ruleLabel(rule), text: rule.text },
      endpoints: async () => [...dnat, ...(await targetsOf(table, jumps))],
      clusterCidr: () => clusterCidrIn(table, hasEndpoints ? jumps[0] : undefined),
    },
  ];
}

async function nodePortsIn(table: Table, chain: string): Promise<NodePort[]> {
  return ((await table.rules(chain)) ?? []).flatMap(({ selector: { dst, dport, protocol } }) =>
    dst === undefined && dport !== undefined && protocol !== undefined ? [{ port: dport, protocol }] : [],
  );
}

export async function iptablesServices(all: Table[], store: Store): Promise<ServiceSet | undefined> {
  const inStore = all.filter((table) => table.store === store);
  const [nat, filter] = [iptablesTables(inStore, 'nat'), iptablesTables(inStore, 'filter')];
  const read = await Promise.all(
    [...nat, ...filter].map(async (table) => ({ table, rules: await table.rules('KUBE-SERVICES') })),
  );
  if (read.every(({ rules }) => rules === undefined)) return undefined;
  return {
    mode: 'iptables',
    store,
    tables: nat,
    ports: read.flatMap(({ table, rules = [] }) => rules.flatMap((rule) => portOf(table, rule))),
    async nodePorts() {
      const served = nat.map((table) => nodePortsIn(table, 'KUBE-NODEPORTS'));
      const refused = filter.map((table) => nodePortsIn(table, 'KUBE-EXTERNAL-SERVICES'));
      return (await Promise.all([...served, ...refused])).flat();
    },
  };
}
