import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import type { Process } from '../host/processes.ts';
import { processes } from '../node/basics.ts';
import { kubeletSettings } from '../node/kubelet/settings.ts';
import { kubeletResolvConf } from '../node/resolv-conf.ts';

const KUBE_DNS_PORT = '10053';

const values = (process: Process | undefined, ...names: string[]): string[] =>
  (process?.flags ?? []).filter(([name]) => names.includes(name)).map(([, value]) => value);

interface Server {
  /** Empty for a server that is asked about every name. */
  domains: string[];
  target: string;
}

/** Reads `/one/two/address#port`. The domain `#` stands for every name. */
function parseServer(value: string): Server {
  const parts = value.split('/');
  const domains = parts.slice(1, -1).map((domain) => domain.toLowerCase().replace(/^\.|\.$/g, ''));
  return { domains: domains.includes('#') ? [] : domains, target: parts.at(-1) ?? '' };
}

/** dnsmasq also uses the servers of its resolv.conf, which in kube-dns's pod the kubelet makes from the node's. */
async function inheritedServers(facts: Facts, dnsmasq: Process): Promise<string[]> {
  if (!dnsmasq.inPod || values(dnsmasq, 'no-resolv', 'R', 'resolv-file', 'r').length > 0) return [];
  const { nameservers = [] } = (await facts.ifKnown(kubeletResolvConf)) ?? {};
  return nameservers.map(({ address }) => address);
}

export const dnsmasqUpstream = defineCheck({
  id: 'dns.dnsmasq-upstream',
  title: "kube-dns's dnsmasq sends cluster names only to kube-dns",
  about:
    'dnsmasq treats all servers without a domain as equals, and settles on whichever answers first. If kube-dns is ' +
    'one of them, adding `upstreamNameservers` sends cluster names to a server that has never heard of them. The ' +
    "check reads the running dnsmasq's arguments, since the upstreams are not in the pod's spec and one lookup can pass.",
  quietOn: [
    'A server for the cluster domain, as in `--server=/cluster.local/127.0.0.1#10053`',
    'No upstream server',
    "A dnsmasq that is not kube-dns's, such as libvirt's or NetworkManager's",
  ],
  symptoms: [
    "nslookup: can't resolve 'kubernetes.default.svc.cluster.local'",
    "can't resolve 'kubernetes.default",
    "server can't find kubernetes.default…NXDOMAIN",
  ],
  async run(facts) {
    const running = await facts.get(processes);
    const kubeDns = running.find(({ program }) => program === 'kube-dns');
    const port = values(kubeDns, 'dns-port').at(-1) ?? KUBE_DNS_PORT;
    const isKubeDns = ({ target }: Server): boolean => [`127.0.0.1#${port}`, `::1#${port}`].includes(target);
    const instances = running
      .filter(({ program }) => program === 'dnsmasq')
      .map((process) => ({ process, servers: values(process, 'server', 'S', 'local').map(parseServer) }))
      .filter(({ servers }) => servers.some(isKubeDns));
    if (instances.length === 0) return skip("kube-dns's dnsmasq does not run on this node");

    const named = values(kubeDns, 'domain').at(-1) ?? (await facts.ifKnown(kubeletSettings))?.clusterDomain.value;
    const domain = (named || 'cluster.local').toLowerCase().replace(/\.$/, '');
    const coversServices = ({ domains }: Server): boolean => domains.some((it) => `.svc.${domain}`.endsWith(`.${it}`));

    // dnsmasq forks for each TCP client, so the first process that is wrong speaks for all.
    for (const { process, servers } of instances) {
      const unscoped = servers.filter(({ domains }) => domains.length === 0);
      const cluster = unscoped.find(isKubeDns);
      const given = unscoped.filter((server) => !isKubeDns(server)).map(({ target }) => target);
      const upstreams = [...given, ...(await inheritedServers(facts, process))];
      if (!cluster || upstreams.length === 0 || servers.some(coversServices)) continue;
      const flags = process.flags.map(([name, value]) => {
        const flag = `${name.length > 1 ? '--' : '-'}${name}`;
        return value === 'true' ? flag : `${flag}${name.length > 1 ? '=' : ' '}${value}`;
      });
      const problem: Problem = {
        subject: `dnsmasq --server=${cluster.target}`,
        severity: 'critical',
        summary: `kube-dns's dnsmasq sends cluster names to the upstream ${upstreams.join(', ')} as well as to kube-dns`,
        impact: [
          `lookups of names in ${domain} fail some of the time, in every pod of the cluster`,
          'kube-dns\'s health check fails with "can\'t resolve", and the pod restarts',
        ],
        evidence: [{ source: `dnsmasq, process ${process.pid}`, text: flags.join(' ') }],
        remedy: {
          text:
            `In the dnsmasq container of the kube-dns Deployment, replace --server=${cluster.target} with ` +
            `--server=/${domain}/${cluster.target} (kubectl -n kube-system edit deployment kube-dns). ` +
            'Where an add-on manager owns the Deployment, change its manifest too.',
        },
      };
      return [problem];
    }
    return [];
  },
});
