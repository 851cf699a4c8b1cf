import type { Cause } from '../finding.ts';

interface KnownError {
  text: RegExp;
  /** The checks that could know its cause. */
  checks?: string[];
  /** What it most often means. */
  hint?: string;
}

/** The more exact ones come first. An error that matches none is reported all the same. */
const knownErrors: KnownError[] = [
  {
    text: /incompatible CNI versions|unsupported CNI result version|does not support config version/,
    checks: ['cni.spec-version'],
    hint: 'A CNI plugin is older than the cniVersion that it is asked for. Upgrade the plugins, or lower cniVersion.',
  },
  {
    text: /specified without (a )?(user|runAsUser)/,
    hint: 'The pod sets runAsGroup, and neither it nor its image names a user. Set runAsUser too.',
  },
  {
    text: /too many open files|inotify/,
    hint:
      'At the start of a program this most often means that no inotify instance is left, not that files are. ' +
      'Look at sysctl fs.inotify.max_user_instances, and raise it.',
  },
  {
    text: /proxyconnect|https:\/\/.*: (Service Unavailable|Bad Gateway|Forbidden|Proxy Authentication Required)/,
    checks: ['cni.runtime-proxy'],
    hint:
      "An HTTP proxy may have taken the call. CNI plugins inherit the runtime's HTTPS_PROXY, so its NO_PROXY must " +
      'hold the Service, pod and node ranges.',
  },
  { text: /no IP addresses available|has been allocated/, checks: ['cni.leases'] },
  { text: /failed to set bridge addr|could not add IP address/, checks: ['cni.bridge-subnet', 'sysctl.ip-forward'] },
  { text: /subnet\.env|pod cidr not assigned|failed to acquire lease/i, checks: ['cni.flannel-subnet', 'cni.agent'] },
  { text: /failed to find plugin/, checks: ['cni.missing-plugin'] },
  { text: /exec format error|netplugin failed|permission denied/, checks: ['cni.broken-plugin'] },
  { text: /unauthorized/i, checks: ['cni.calico-token'] },
  { text: /calico/i, checks: ['cni.calico-nodename', 'cni.calico-address'] },
  { text: /multus/i, checks: ['cni.multus-readiness'] },
  {
    text: /network for sandbox|network sandbox|networkPlugin|\bcni\b/i,
    checks: ['cni.stale-config', 'cni.agent', 'cni.invalid-config', 'cni.no-config', 'cni.not-loaded'],
  },
  {
    text: /dial tcp|i\/o timeout|no route to host|deadline exceeded/,
    checks: ['firewall.blocked-flow', 'route.blocked-flow', 'proxy.untranslated', 'kubelet.api-server'],
  },
  { text: /resolv\.conf/, checks: ['dns.resolv-conf'] },
];

/** What is known of another program's error text: a sentence of advice, if any, and the findings that would explain it. */
export function aboutError(text: string): { hint: string; explainedBy: Cause[] } {
  const matching = knownErrors.filter((known) => known.text.test(text));
  return {
    hint: matching.find(({ hint }) => hint)?.hint ?? '',
    explainedBy: matching.flatMap(({ checks = [] }) => checks.map((check) => ({ check }))),
  };
}
