import type { Evidence } from '../../finding.ts';

/** The rule with which kube-proxy refuses a Service that has no endpoints, or none on this node. */
export function isNoEndpointsRule({ source, text }: Evidence): boolean {
  return (
    /\bkube-proxy\/(reject-chain|(service|nodeport)-endpoints-check)\b/.test(source) ||
    (/\/KUBE-(EXTERNAL-)?SERVICES\b/.test(source) && /has no (local )?endpoints/.test(text))
  );
}

/** A rule with which kube-proxy refuses what no Service can take. Opening it would mend nothing. */
export function isProxyVerdict(rule: Evidence): boolean {
  return isNoEndpointsRule(rule) || /\b(kube-proxy\/cluster-ips-check|filter\/KUBE-IPVS-FILTER)\b/.test(rule.source);
}
