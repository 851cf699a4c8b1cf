import type { Route, RoutingRule } from '../../host/net/routing.ts';
import type { Endpoint, Hook, Packet, Rewrite } from '../packet.ts';
import { type BaseChain, chainLabel, type Rule, ruleLabel } from '../rule.ts';
import type { Action } from '../statement.ts';

export type Decider =
  | { kind: 'rule'; rule: Rule }
  | { kind: 'policy'; chain: BaseChain }
  /** With neither `route` nor `rule`, there is no route. `rule` alone is a blackhole, unreachable or prohibit rule. */
  | { kind: 'route'; dst: string; route?: Route; rule?: RoutingRule; text: string }
  /** `path` is below /proc/sys. `needed` there would let the packet through. */
  | { kind: 'sysctl'; path: string; value: string; needed: string; why: string }
  /** What no setting changes, such as a martian address, or that nothing stands in the way. */
  | { kind: 'kernel'; text: string; source?: string };

export interface Description {
  source: string;
  text: string;
}

export interface Step extends Description {
  stage: Hook | 'routing' | 'bridge' | 'link';
  /** How many jumps deep the rule is. */
  depth: number;
  /** What it did to the packet, or what was assumed: `destination becomes 10.0.0.1:6443`. */
  effect?: string;
  /** The rule that the packet met, and what that rule did. Checks read these, and never the texts. */
  rule?: Rule;
  action?: Action;
}

/** Something that the tracer cannot know. It follows every possible outcome. */
export interface Doubt {
  at: Decider;
  why: string;
}

/** What conntrack keeps for the reply. */
export interface Connection {
  original: Packet;
  mark: bigint | undefined;
}

/** One way that a packet can go. */
export interface Branch {
  /** `unknown`: the packet could not be followed any further. */
  verdict: 'accept' | 'drop' | 'reject' | 'unknown';
  decidedBy: Decider;
  /** The jumps and gotos that led to the deciding rule, the one in the base chain first. */
  stack: Rule[];
  /** The base chain that the deciding rule or policy was reached from. */
  base?: BaseChain;
  /** What the sender's connect() gives: ETIMEDOUT, ECONNREFUSED, EHOSTUNREACH… */
  errno?: string;
  sent: Packet;
  /** After NAT, with its interfaces: as it was delivered or left, or as the deciding rule saw it. */
  packet: Packet;
  /** For an accepted packet. One that leaves does so by `packet.out`. */
  fate?: 'delivered' | 'left';
  /** The route that it took. */
  route?: Route;
  /** The routing rule that picked that route. */
  routingRule?: RoutingRule;
  /** Its mark in the end, where that is known. */
  mark?: number;
  /** The rules that translated it. A reply has none of its own. */
  rewrites: Rewrite[];
  /** The virtual server by which IPVS took it or, for a reply, its request. */
  virtual?: Endpoint;
  /** What this branch assumes. Empty for one that is certain, given its random choices. */
  doubts: Doubt[];
  steps: Step[];
  /** Missing when conntrack did not see the packet. */
  connection?: Connection;
}

export interface Trace {
  /** `mixed`: random choices end differently. `unknown`: something that cannot be known changes the verdict. */
  verdict: 'accept' | 'drop' | 'reject' | 'mixed' | 'unknown';
  /** The branch to show: a failing one, if any. */
  shown: Branch;
  /** With the verdict `unknown`: what it hangs on. */
  doubt?: Doubt;
  branches: Branch[];
}

/** `net/ipv4/conf/eth0.1/rp_filter` as sysctl names it: `net.ipv4.conf.eth0/1.rp_filter`. */
export function sysctlName(path: string): string {
  return path.replace(/[./]/g, (separator) => (separator === '.' ? '/' : '.'));
}

export function describe(decider: Decider): Description {
  switch (decider.kind) {
    case 'rule':
      return { source: ruleLabel(decider.rule), text: decider.rule.text };
    case 'policy': {
      const { store, chain, policy } = decider.chain;
      const text = store === 'nftables' ? `policy ${policy}` : `-P ${chain} ${policy.toUpperCase()}`;
      return { source: `${chainLabel(decider.chain)} policy`, text };
    }
    case 'route':
      return { source: decider.rule && !decider.route ? 'routing rule' : 'route', text: decider.text };
    case 'sysctl':
      return { source: `sysctl ${sysctlName(decider.path)}`, text: `${sysctlName(decider.path)} = ${decider.value}` };
    case 'kernel':
      return { source: decider.source ?? 'kernel', text: decider.text };
  }
}
