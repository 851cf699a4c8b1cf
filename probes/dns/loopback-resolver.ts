import { defineCheck } from '../check.ts';
import type { Severity } from '../finding.ts';
import type { ApiPod } from '../host/api/objects.ts';
import { ownPods } from '../node/cluster.ts';
import { settingEvidence } from '../node/kubelet/reconfigure.ts';
import { kubeletSettings } from '../node/kubelet/settings.ts';
import { isOwnEnd, kubeletResolvConf, MAX_NAMESERVERS } from '../node/resolv-conf.ts';
import { useOtherFile } from './other-file.ts';

// With GKE's Cloud DNS this is both the node's resolver and the cluster's, and no pod forwards to it in a circle.
const CLOUD_DNS = '169.254.169.254';

const inheritsResolvers = ({ labels, dnsPolicy, hostNetwork }: ApiPod): boolean =>
  /^(kube-dns|coredns)$/.test(labels['k8s-app'] ?? '') && dnsPolicy === 'Default' && !hostNetwork;

// The loop plugin exits with 1. A reboot or an eviction also leaves a pod restarted and not ready, with another code.
const isCrashing = ({ phase, containers }: ApiPod): boolean =>
  phase === 'Running' && containers.some(({ ready, lastExitCode }) => !ready && lastExitCode === 1);
const isServing = ({ containers }: ApiPod): boolean => containers.every(({ ready }) => ready);

export const loopbackResolver = defineCheck({
  id: 'dns.loopback-resolver',
  title: 'The nameservers that the kubelet hands to pods lead out of the cluster',
  about:
    "CoreDNS forwards to the nameservers in the kubelet's `resolvConf`. A loopback address there, such as " +
    "systemd-resolved's stub, or the cluster DNS's own address makes it forward to itself, and it exits. This is a " +
    'warning before a DNS pod lands on the node, critical while one crashes here, and info when one runs here ' +
    'regardless, as it does with explicit upstreams.',
  quietOn: [
    '127.0.0.53 in `/etc/resolv.conf` while the kubelet reads another file',
    'k3s, which substitutes a file of its own',
    'A loopback address after the first three, which no pod gets',
  ],
  symptoms: ['plugin/loop: Loop (…) detected for zone', 'Loop (…) detected for zone', 'loop detected', 'plugin/loop'],
  async run(facts) {
    const { path, nameservers } = await facts.get(kubeletResolvConf);
    const kubelet = await facts.get(kubeletSettings);
    const handed = nameservers.slice(0, MAX_NAMESERVERS);
    const circular = handed.filter(
      ({ address }) => isOwnEnd(address) || (address !== CLOUD_DNS && kubelet.clusterDns.value.includes(address)),
    );
    const [first] = circular;
    if (!first) return [];

    const loopback = circular.find(({ address }) => isOwnEnd(address));
    const dnsPods = ((await facts.ifKnown(ownPods)) ?? []).filter(inheritsResolvers);
    const crashing = dnsPods.filter(isCrashing);
    // Installers such as Kubespray list the cluster DNS before the real servers, and give CoreDNS its own upstreams.
    const harmless = dnsPods.some(isServing) || (!loopback && circular.length < handed.length);
    const risk: Severity = harmless ? 'info' : 'warning';
    const what = loopback ? `the loopback address ${loopback.address}` : `the cluster DNS's address ${first.address}`;
    return [
      {
        subject: path,
        severity: crashing.length > 0 ? 'critical' : risk,
        summary: `The kubelet hands pods ${what} as their upstream nameserver`,
        impact: [
          "a CoreDNS pod on this node that forwards to /etc/resolv.conf asks itself, and exits with 'Loop detected'",
          ...(loopback ? ['other pods with dnsPolicy Default cannot use that nameserver'] : []),
        ],
        evidence: [
          settingEvidence(kubelet, 'resolvConf'),
          ...circular.map(({ address, line }) => ({ source: `${path}:${line}`, text: `nameserver ${address}` })),
          ...crashing.map(({ namespace, name }) => ({ source: `pod ${namespace}/${name}`, text: 'keeps restarting' })),
        ],
        remedy: await useOtherFile(facts, "Then delete this node's CoreDNS pods. Keep the loop plugin: it only tells."),
      },
    ];
  },
});
