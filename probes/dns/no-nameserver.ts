import { defineCheck } from '../check.ts';
import { defineRememberedFact } from '../facts.ts';
import { ownPods } from '../node/cluster.ts';
import { podName } from '../node/pods/known.ts';
import { kubeletResolvConf } from '../node/resolv-conf.ts';
import { useOtherFile } from './other-file.ts';

const onceHadOne = defineRememberedFact<boolean>(
  async (_, facts, previous = false) => previous || (await facts.get(kubeletResolvConf)).nameservers.length > 0,
);

export const noNameserver = defineCheck({
  id: 'dns.no-nameserver',
  title: "The kubelet's resolv.conf names a server",
  about:
    'A node that has lost its DHCP lease is left with a resolv.conf of comments. CoreDNS takes its upstream servers ' +
    'from that file, and does not start without one. A cluster with no outside DNS has such a file on purpose, so it ' +
    'is a finding only when a pod that inherits the file keeps crashing or the file had a server while the agent ran.',
  quietOn: ['An empty `resolvConf` setting', 'An air-gapped cluster whose DNS pods run'],
  symptoms: ['plugin/forward: no nameservers found', 'no nameservers found'],
  async run(facts) {
    const [{ path, nameservers }, lost] = await Promise.all([facts.get(kubeletResolvConf), facts.get(onceHadOne)]);
    if (nameservers.length > 0) return [];
    const crashing = ((await facts.ifKnown(ownPods)) ?? []).filter(
      ({ dnsPolicy, containers }) =>
        dnsPolicy === 'Default' && containers.some(({ ready, restarts }) => !ready && restarts > 0),
    );
    if (!lost && crashing.length === 0)
      return { passed: `${path} names no server, which is right only in a cluster with no outside DNS` };
    const other = await useOtherFile(facts, 'Then delete the DNS pods on this node.');
    return [
      {
        subject: path,
        severity: 'warning',
        summary: `The kubelet's ${path} names no DNS server${lost ? ' any more' : ''}`,
        impact: ['a DNS pod that starts on this node has no server to forward to, and CoreDNS then crashes'],
        evidence: [
          { source: path, text: 'no nameserver line' },
          ...crashing
            .slice(0, 3)
            .map((pod) => ({ source: `pod ${podName(pod)}`, text: 'inherits the file, and keeps crashing' })),
        ],
        remedy: {
          ...other,
          text: `See why the node was given no DNS server, as when its DHCP lease is lost. Or: ${other.text}`,
        },
      },
    ];
  },
});
