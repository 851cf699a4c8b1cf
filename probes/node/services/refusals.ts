import type { Rule } from '../../packet/rule.ts';

/** The rule with which kube-proxy refuses a Service that has no endpoints, or none on this node. */
export function isNoEndpointsRule(rule: Rule | undefined): boolean {
  if (rule?.table === 'kube-proxy') return /^(reject-chain|(service|nodeport)-endpoints-check)$/.test(rule.chain);
  return /^KUBE-(EXTERNAL-)?SERVICES$/.test(rule?.chain ?? '') && /has no (local )?endpoints/.test(rule?.comment ?? '');
}

/** A rule with which kube-proxy refuses what no Service can take. Opening it would fix nothing. */
export function isProxyVerdict(rule: Rule): boolean {
  const place = `${rule.table}/${rule.chain}`;
  return isNoEndpointsRule(rule) || ['kube-proxy/cluster-ips-check', 'filter/KUBE-IPVS-FILTER'].includes(place);
}
