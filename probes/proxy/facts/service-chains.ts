import { canonical, isAddress } from '../../address.ts';
import { whileSame } from '../../memoized.ts';
import type { Endpoint } from '../../packet/packet.ts';
import type { Rule, Table } from '../../packet/rule.ts';

/** Beyond this many chains, only those that all Services share are read. */
const MAX_CHAINS = 2000;

/** `service` picks an endpoint, `external` serves NodePorts and load balancers, and `endpoint` translates. */
export type Role = 'service' | 'external' | 'firewall' | 'endpoint';

const roles: [RegExp, Role][] = [
  [/^(KUBE-SV[CL]|service|local)-[A-Z0-9]{8}/, 'service'],
  [/^(KUBE-EXT|external)-[A-Z0-9]{8}/, 'external'],
  [/^(KUBE-FW|KUBE-XLB)-[A-Z0-9]{8}/, 'firewall'],
  [/^(KUBE-SEP|endpoint)-[A-Z0-9]{8}/, 'endpoint'],
];

export const roleOf = (chain: string): Role | undefined => roles.find(([pattern]) => pattern.test(chain))?.[1];

/** A chain that kube-proxy keeps for one port of one Service. */
export interface ServiceChain {
  name: string;
  role: Role;
  rules: Rule[];
  /** `namespace/name`, where the chain's name or a comment tells it. */
  service?: string;
  /** The rules of other such chains that lead here. */
  callers: Rule[];
  /** What leads here from the chains and maps that all Services share. */
  entries: Entry[];
}

export interface Entry {
  /** The rule or the map element. */
  text: string;
  /** A NodePort has none. */
  address?: string;
  port?: number;
}

const serviceIn = (text = ''): string | undefined => /^[\w.-]+\/[\w.-]+/.exec(text)?.[0];

async function entriesOf(table: Table): Promise<[chain: string, entry: Entry][]> {
  if (table.store === 'nftables') {
    const maps = await Promise.all(
      ['service-ips', 'service-nodeports'].map(async (map) => (await table.elements(map)) ?? []),
    );
    return maps
      .flat()
      .map(({ keyParts, valueText = '' }) => [
        valueText.replace(/^(goto|jump) /, ''),
        { text: keyParts.join(' . '), address: keyParts.at(-3), port: Number(keyParts.at(-1)) },
      ]);
  }
  const chains = await Promise.all(
    ['KUBE-SERVICES', 'KUBE-NODEPORTS'].map(async (name) => (await table.rules(name)) ?? []),
  );
  return chains
    .flat()
    .map(({ jumps: [chain = ''], text, selector }) => [
      chain,
      { text, address: selector.dst?.replace(/\/.*/, ''), port: selector.dport },
    ]);
}

/** Returns `undefined` for a table that is too large to be read whole in every cycle. */
export const serviceChainsOf = whileSame(async (table: Table): Promise<ServiceChain[] | undefined> => {
  if (!table.chainNames || table.chainNames.length > MAX_CHAINS) return undefined;
  const chains = new Map<string, ServiceChain>();
  for (const name of table.chainNames) {
    const role = roleOf(name);
    if (!role) continue;
    const rules = (await table.rules(name)) ?? [];
    const service = serviceIn(name.replace(/^\w+-\w+-/, ''));
    chains.set(name, { name, role, rules, service, callers: [], entries: [] });
  }
  for (const { rules } of chains.values()) {
    for (const rule of rules) for (const jump of rule.jumps) chains.get(jump)?.callers.push(rule);
  }
  for (const [chain, entry] of await entriesOf(table)) chains.get(chain)?.entries.push(entry);
  for (const chain of chains.values()) {
    const texts = [...chain.rules, ...chain.callers, ...chain.entries].map(({ text }) => text);
    chain.service ??= texts.map((text) => /[ "]([a-z0-9][\w-]*\/[a-z][\w.-]*)[ ":]/.exec(text)?.[1]).find(Boolean);
  }
  return [...chains.values()];
});

/** The endpoint that a chain was made for. nftables has it in the chain's name, and iptables in the comment of the jump. */
export function intendedEndpoint({ name, callers }: ServiceChain): Endpoint | undefined {
  const comments = callers.map(({ comment = '' }) => / -> \[?(.+?)\]?:(\d+)$/.exec(comment));
  const [, written = '', port] = /__(.+)\/(\d+)$/.exec(name) ?? comments.find(Boolean) ?? [];
  // A chain's name can hold no colon.
  const address = [written, written.replaceAll('.', ':')].find(isAddress);
  return address === undefined ? undefined : { address: canonical(address), port: Number(port) };
}
