import type { Rule } from '../packet/rule.ts';
import type { Branch, Decider } from '../packet/trace/branch.ts';

/** The per-workload chains of each NetworkPolicy engine. Calico's nftables mode puts `filter-` before its names. */
const workloadChains = [
  /^(filter-)?cali-(tw-|fw-|(from|to)-wl-dispatch)/,
  // With IPVS, a pod that Felix does not know yet is dropped in these.
  /^(filter-)?cali-(set|from)-endpoint-mark/,
  /^KUBE-(POD-FW|NWPLCY)-/,
  /^WEAVE-NPC/,
  /^AZURE-NPM/,
];

/** The chains through which a base chain reaches them. */
const entryChains = [/^cali-(INPUT|FORWARD)$/, /^KUBE-ROUTER-(INPUT|FORWARD|OUTPUT)$/, ...workloadChains];

const among = (patterns: RegExp[], chain: string): boolean => patterns.some((pattern) => pattern.test(chain));

export function entersPolicyEngine({ jumps }: Rule): boolean {
  return jumps.some((chain) => among(entryChains, chain));
}

function isPolicyRule({ table, chain, jumps, selector, target }: Rule): boolean {
  return (
    [chain, ...jumps].some((name) => among(workloadChains, name)) ||
    // kube-network-policies and kindnet queue the packets of the pods that a policy selects.
    table.endsWith('-network-policies') ||
    // kindnet's DNS cache takes from its queue the queries that it answers itself.
    table === 'kindnet-dnscache' ||
    // Weave drops what WEAVE-NPC did not accept in FORWARD itself.
    (chain === 'FORWARD' && selector.out === 'weave' && target === 'DROP')
  );
}

export function isPolicyDecider(decider: Decider): boolean {
  return decider.kind === 'rule' && isPolicyRule(decider.rule);
}

/** The Calico policies that the packet met, as Felix names their chains: `gnp/NAME`, or a hash where that is too long. */
export function calicoPoliciesMet({ steps }: Branch): string[] {
  const chains = steps.flatMap(({ rule }) => rule?.jumps ?? []);
  return [...new Set(chains.flatMap((chain) => /^(?:filter-)?cali-p[io]-(.+)/.exec(chain)?.[1] ?? []))];
}

/** A packet that NetworkPolicy stops is stopped on purpose. */
export function stoppedByPolicy({ verdict, decidedBy, stack }: Branch): boolean {
  return verdict !== 'accept' && (isPolicyDecider(decidedBy) || stack.some(isPolicyRule));
}
