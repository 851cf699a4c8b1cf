import { isCidr } from '../../address.ts';
import type { Evidence } from '../../finding.ts';
import type { Endpoint } from '../../packet/packet.ts';
import type { Store, Table } from '../../packet/rule.ts';

export const API_SERVICE = 'default/kubernetes';

export const proxyModes = ['iptables', 'nftables', 'ipvs'] as const;
export type ProxyMode = (typeof proxyModes)[number];

/** One port of a ClusterIP, as the node has it. */
export interface ServicePort {
  /** `namespace/name`. IPVS keeps no names. */
  name: string | undefined;
  /** The port's name in the Service, if it has one. */
  portName?: string;
  address: string;
  port: number;
  protocol: string;
  hasEndpoints: boolean;
  /** The Service has endpoints, but only for other nodes' use. */
  onlyElsewhere?: boolean;
  evidence: Evidence;
  /** Reads this Service's own chains, so ask it of a few Services only. */
  endpoints(): Promise<Endpoint[]>;
  /** The cluster's pod range, from the rule that masquerades every other source. */
  clusterCidr?(): Promise<string | undefined>;
}

export interface NodePort {
  port: number;
  protocol: string;
  /** Set where the Service has no endpoints for callers from outside, so that kube-proxy refuses them. */
  refused?: true;
}

/** What one kube-proxy wrote. After a change of mode or backend, a node holds an old set beside the live one. */
export interface ServiceSet {
  mode: ProxyMode;
  store: Store | undefined;
  /** The tables that translate Services, one for each family. */
  tables: Table[];
  ports: ServicePort[];
  nodePorts(): Promise<NodePort[]>;
}

export async function clusterCidrIn(table: Table, chain: string | undefined): Promise<string | undefined> {
  const [first] = (chain === undefined ? undefined : await table.rules(chain)) ?? [];
  const masquerades = first?.usesMark === true || first?.jumps.some((name) => /^(KUBE-MARK-MASQ|mark-for-)/.test(name));
  const range = masquerades ? first?.exceptSource : undefined;
  return range !== undefined && isCidr(range) ? range : undefined;
}

/** Every DNAT target that `chains` lead to. */
export async function targetsOf(table: Table, chains: string[], seen = new Set<string>()): Promise<Endpoint[]> {
  const targets: Endpoint[] = [];
  for (const chain of chains) {
    if (seen.has(chain)) continue;
    seen.add(chain);
    for (const { dnat, jumps } of (await table.rules(chain)) ?? []) {
      const onward = jumps.filter((name) => !/^(KUBE-MARK-|mark-for-)/.test(name));
      targets.push(...dnat, ...(await targetsOf(table, onward, seen)));
    }
  }
  return targets;
}
