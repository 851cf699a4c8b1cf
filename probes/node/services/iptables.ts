import { addressOf } from '../../address.ts';
import type { Evidence } from '../../finding.ts';
import type { Endpoint } from '../../packet/packet.ts';
import { type Rule, ruleLabel, type Selector, type Store, type Table } from '../../packet/rule.ts';
import { clusterCidrIn, type NodePort, type ServicePort, type ServiceSet, targetsOf } from './set.ts';
import { iptablesTables } from './tables.ts';

// A chain's name is a hash of the Service's, so these are the same in every cluster.
const namesByChain: Record<string, string> = {
  'KUBE-SVC-NPX46M4PTMTKRN6Y': 'default/kubernetes',
  'KUBE-SVC-TCOU7JCQXEZGVUNU': 'kube-system/kube-dns',
  'KUBE-SVC-ERIFXISQEP7F7OF4': 'kube-system/kube-dns',
};

type PortKey = Required<Pick<Selector, 'dst' | 'dport' | 'protocol'>>;

/** A large node has ten thousand, and few are ever looked at, so each holds little more than its rule. */
class RulePort implements ServicePort {
  readonly address: string;
  readonly port: number;
  readonly protocol: string;
  readonly #table: Table;
  readonly #rule: Rule;

  constructor(table: Table, rule: Rule, { dst, dport, protocol }: PortKey) {
    this.address = addressOf(dst);
    this.port = dport;
    this.protocol = protocol;
    this.#table = table;
    this.#rule = rule;
  }

  get name(): string | undefined {
    return /^[\w.-]+\/[\w.-]+/.exec(this.#rule.comment ?? '')?.[0] ?? namesByChain[this.#rule.jumps[0] ?? ''];
  }

  get portName(): string | undefined {
    return /^[\w.-]+\/[\w.-]+:([\w-]+)/.exec(this.#rule.comment ?? '')?.[1];
  }

  get hasEndpoints(): boolean {
    return this.#table.table === 'nat';
  }

  get onlyElsewhere(): boolean {
    return this.#rule.comment?.endsWith('no local endpoints') ?? false;
  }

  get evidence(): Evidence {
    return { source: ruleLabel(this.#rule), text: this.#rule.text };
  }

  async endpoints(): Promise<Endpoint[]> {
    return [...this.#rule.dnat, ...(await targetsOf(this.#table, this.#rule.jumps))];
  }

  clusterCidr(): Promise<string | undefined> {
    return clusterCidrIn(this.#table, this.hasEndpoints ? this.#rule.jumps[0] : undefined);
  }
}

function portOf(table: Table, rule: Rule): ServicePort | [] {
  const { selector, comment = '', jumps, dnat } = rule;
  const { dst, dport, protocol } = selector;
  if (dst === undefined || dport === undefined || protocol === undefined) return [];
  // Before 1.24, external and load balancer addresses also jump straight to KUBE-SVC chains.
  const isClusterIp =
    table.table === 'nat'
      ? (dnat.length > 0 || /^KUBE-SV[CL]-/.test(jumps[0] ?? '')) && !/(external|loadbalancer) IP$/.test(comment)
      : /has no (local )?endpoints$/.test(comment);
  return isClusterIp ? new RulePort(table, rule, { dst, dport, protocol }) : [];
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
      const refused = filter.map(async (table) =>
        (await nodePortsIn(table, 'KUBE-EXTERNAL-SERVICES')).map((it): NodePort => ({ ...it, refused: true })),
      );
      return (await Promise.all([...served, ...refused])).flat();
    },
  };
}
