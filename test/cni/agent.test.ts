import t from 'tap';
import { agent } from '../../probes/cni/agent.ts';
import { apiNode, calico, cases, cilium, flannel, installed, multus, nodename, pod, subnetEnv } from './nodes.ts';

const bin = installed('/opt/cni/bin', 'cilium-cni', 'calico', 'calico-ipam', 'loopback', 'portmap');
const onCilium = { files: { ...cilium, ...bin }, programs: [] };

await cases(t, agent, {
  fires: {
    'a removed Cilium with nothing in its place': [
      { ...onCilium, pods: [], fresh: true },
      { subject: 'cilium-agent', remedy: { text: /move .*05-cilium.conflist away/ } },
    ],
    'a crash-looping Cilium': [
      { ...onCilium, pods: [pod('cilium-abcde')] },
      { remedy: { text: /kubectl -n kube-system logs cilium-abcde/ } },
    ],
    'a calico-node that once ran': [
      {
        files: { ...calico({ kubernetes: {} }), ...nodename(), ...bin },
        programs: [],
        pods: [pod('calico-node-abcde')],
      },
      { subject: 'calico-node' },
    ],
    'a crash-looping Multus daemon': [
      {
        files: { ...multus({ type: 'multus-shim' }), ...cilium, ...bin, ...installed('/opt/cni/bin', 'multus-shim') },
        programs: ['cilium-agent'],
        pods: [pod('kube-multus-ds-x')],
      },
      { subject: 'multus-daemon' },
    ],
  },
  quiet: {
    'a running agent': { ...onCilium, programs: ['cilium-agent'], pods: [] },
    'an agent that is starting': { ...onCilium, pods: [pod('cilium-abcde')], booted: 30_000 },
    'a new pod in an upgrade': {
      ...onCilium,
      pods: [pod('cilium-abcde', undefined, { ofDaemonSet: true, createdAt: Date.now() + 3_600_000 })],
      nodes: [apiNode('node1', '10.77.0.11')],
    },
    'a bare folder': { files: cilium },
    'a missing nodename, which is the more exact finding': { files: calico(), programs: [], pods: [] },
    'flannel, whose plugin works without its agent': {
      files: { ...flannel(), ...subnetEnv() },
      programs: [],
      pods: [],
    },
  },
});
