import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { kubeletPresence } from '../node/installation.ts';
import { podNetwork } from '../node/pods/network.ts';
import { runtime } from '../node/runtime.ts';
import { iptablesTables, jumpsInto, ruleTables } from '../node/services/tables.ts';
import { type Table, tableLabel, toolOf } from '../packet/rule.ts';
import { sh } from '../shell.ts';
import { type HostPortPod, hostPortPods } from './facts/host-port-pods.ts';
import { clash, type HostPort, hostPortRules } from './facts/host-port-rules.ts';
import { ruleFlushers } from './facts/rule-flushers.ts';

/** These networks leave hostPorts to the portmap plugin. */
const needPortmap = ['bridge', 'ptp', 'flannel', 'calico', 'canal', 'weave', 'kube-router', 'aws', 'azure'];

type Diagnosis = Pick<Problem, 'subject' | 'summary' | 'evidence' | 'remedy'>;

const portsOf = ({ ports }: HostPortPod): string => ports.map(({ port, protocol }) => `${port}/${protocol}`).join(', ');

/** The table that still holds the plugin's rules, and has lost only the jump to them. */
async function unhookedTable(facts: Facts): Promise<Table | undefined> {
  for (const table of iptablesTables(await facts.get(ruleTables), 'nat')) {
    const hooked = (await jumpsInto(table, /^CNI-HOSTPORT-DNAT$/)).some(({ chain }) => chain === 'PREROUTING');
    if (!hooked && (await table.rules('CNI-HOSTPORT-DNAT'))?.length) return table;
  }
  return undefined;
}

async function placeOfRules(facts: Facts): Promise<string> {
  const table = (await facts.get(ruleTables)).find(({ table: name }) => /^(crio-hostports|cni_hostport)$/.test(name));
  return table ? tableLabel(table) : 'nat/CNI-HOSTPORT-DNAT';
}

async function lostRules(facts: Facts, pods: HostPortPod[]): Promise<Diagnosis> {
  const flushers = (await facts.ifKnown(ruleFlushers)) ?? [];
  const jump = ['-m', 'addrtype', '--dst-type', 'LOCAL', '-j', 'CNI-HOSTPORT-DNAT'];
  const rehook = await unhookedTable(facts);
  const prevent =
    flushers.map(({ advice }) => advice).join(' ') || 'Then find what removed them, often a firewall reload.';
  return {
    subject: 'hostPort rules',
    summary: `The hostPort rules of ${pods.length > 1 ? `${pods.length} running pods` : `the running pod ${pods[0]?.name ?? ''}`} are gone`,
    evidence: [
      rehook
        ? { source: `${toolOf(rehook)} nat/PREROUTING`, text: 'no rule jumps to CNI-HOSTPORT-DNAT' }
        : { source: await placeOfRules(facts), text: 'nothing there leads from those ports to the pods' },
      ...flushers.map(({ evidence }) => evidence),
    ],
    remedy: rehook
      ? {
          text: `Put back the jump to the rules. ${prevent}`,
          commands: [sh`${toolOf(rehook)} -w -t nat -A PREROUTING ${jump}`],
          undo: [sh`${toolOf(rehook)} -w -t nat -D PREROUTING ${jump}`],
        }
      : {
          text: `They are written only when a sandbox starts, so delete each pod or stop its sandbox, which restarts it. ${prevent}`,
          commands: pods.flatMap(({ sandbox }) => (sandbox === undefined ? [] : [sh`crictl stopp ${sandbox}`])),
        },
  };
}

const noPlugin = (plugins: string[]): Diagnosis => ({
  subject: 'portmap',
  summary: 'Pods ask for hostPorts, but the CNI config has no portmap plugin to provide them',
  evidence: [{ source: 'CNI config in use', text: `plugins: ${plugins.join(', ')}` }],
  remedy: {
    text: 'Add {"type": "portmap", "capabilities": {"portMappings": true}} to its plugins, then recreate those pods.',
  },
});

export const missingHostPort = defineCheck({
  id: 'proxy.missing-host-port',
  title: 'Every running pod with a hostPort has its rule',
  about:
    'After a firewall reload kube-proxy and the pod network write their rules again, but those of a hostPort are ' +
    "written once, when the pod starts. This check compares the hostPorts of running pods, from the API server or the runtime's " +
    'cached CNI results, with the rules of portmap and CRI-O, and names the firewall service that could have wiped them.',
  quietOn: [
    'hostNetwork pods',
    'pods that are starting or being deleted',
    'hostPorts that eBPF or OVS serves',
    "portmap's nftables backend, and CRI-O's own rules",
  ],
  symptoms: [
    "Couldn't load target `CNI-HOSTPORT-DNAT'",
    'could not find chain CNI-HOSTPORT-DNAT',
    'hostPort … connection refused',
  ],
  async run(facts) {
    await facts.get(kubeletPresence);
    const wanting = await facts.get(hostPortPods);
    if (wanting.length === 0) return skip('no running pod is seen to have a hostPort');
    const [{ cni, plugins, dataplane }, rules] = await Promise.all([facts.get(podNetwork), facts.get(hostPortRules)]);
    const byPlugin = plugins.includes('portmap');
    if (dataplane === 'ebpf' || !(byPlugin || needPortmap.includes(cni ?? ''))) {
      return skip('hostPorts are not served by rules that nodenet reads');
    }
    const isServed = ({ addresses }: HostPortPod, port: HostPort): boolean =>
      rules.some((it) => clash(it, port) && (addresses.length === 0 || addresses.includes(it.target.address)));
    const pods = wanting
      .map((pod) => ({ ...pod, ports: pod.ports.filter((port) => !isServed(pod, port)) }))
      .filter(({ ports }) => ports.length > 0);
    if (pods.length === 0) return [];

    const provided = byPlugin || plugins.length === 0 || (await facts.ifKnown(runtime))?.name === 'cri-o';
    const { evidence, ...diagnosis } = provided ? await lostRules(facts, pods) : noPlugin(plugins);
    return [
      {
        ...diagnosis,
        severity: 'critical',
        impact: pods.map((pod) => `hostPort ${portsOf(pod)} does not reach ${pod.name}`),
        evidence: [
          ...pods.map((pod) => ({ source: pod.source, text: `${pod.name} runs with hostPort ${portsOf(pod)}` })),
          ...evidence,
        ],
        // A sandbox can start or stop between the reading of pods and of rules.
        probed: true,
      },
    ];
  },
});
