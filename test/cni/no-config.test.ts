import t from 'tap';
import { noConfig } from '../../probes/cni/no-config.ts';
import { apiNode, bridge, cases, containerdConfig, NET_D, pod, sandbox } from './nodes.ts';

const empty = { [NET_D]: null };
// The clock of these nodes is an hour ahead.
const flannelOf = (seconds, node) => ({
  files: empty,
  programs: [],
  pods: [
    pod('kube-flannel-ds-abcde', undefined, { ofDaemonSet: true, createdAt: Date.now() + 3_600_000 - seconds * 1000 }),
  ],
  nodes: [apiNode('node1', '10.77.0.11', node)],
});
const calicoOf = (seconds) => ({
  ...{ files: empty, fresh: true, programs: ['calico-node'], sandboxes: [sandbox('calico-node-abcde')] },
  host: {
    containers: [{ sandboxId: 'id-calico-node-abcde', state: 'running', createdAt: Date.now() - seconds * 1000 }],
  },
});

await cases(t, noConfig, {
  fires: {
    'an empty folder': [
      { files: empty },
      { subject: NET_D, severity: 'critical', summary: /containerd finds no CNI config/ },
    ],
    'no folder beside a running kubelet': [{ programs: [] }, { evidence: [{ text: 'does not exist' }] }],
    'only files of other names': [
      { files: { [`${NET_D}/10-calico.conflist.bak`]: '{}', [`${NET_D}/sub.conf`]: null } },
      { subject: NET_D },
    ],
    'a folder emptied a moment ago, with no pod to fill it': [
      { files: empty, programs: [], pods: [], fresh: true },
      { subject: NET_D },
    ],
    'a folder emptied a moment ago, beside an agent that has long run': [calicoOf(600), { subject: NET_D }],
    'an install that has hung for ten minutes': [flannelOf(600, { ready: false }), { subject: NET_D }],
    'a new pod of the CNI on a node that has long been Ready': [
      flannelOf(5, { readyChangedAt: 0 }),
      { subject: NET_D },
    ],
    'a runtime that reads another folder': [
      { files: { ...bridge(), ...containerdConfig('conf_dir = "/srv/cni"') } },
      { subject: '/srv/cni', remedy: { text: /installs its config in \/etc\/cni\/net.d/ } },
    ],
    'CRI-O waiting for a network of another name': [
      { files: { ...bridge(), '/etc/crio/crio.conf': '[crio.network]\ncni_default_network = "multus"\n' } },
      { summary: 'CRI-O finds no CNI config named multus in /etc/cni/net.d' },
    ],
    'a template that waits for a podCIDR': [
      {
        files: { ...empty, ...containerdConfig('conf_template = "/etc/cni.template"') },
        nodes: [apiNode('node1', '10.77.0.11')],
      },
      { remedy: { text: /once the Node has a podCIDR/ } },
    ],
  },
  quiet: {
    'a config': { files: bridge() },
    'a folder with only a kubelet config': {},
    "a CNI's pod that is starting": { files: empty, programs: [], pods: [pod('calico-node-abcde')], fresh: true },
    'an agent that has just begun to run': calicoOf(5),
    'an install on a node that booted long ago': flannelOf(5, { ready: false }),
    'a new AKS node': { files: empty, programs: [], pods: [pod('azure-cns-abcde')], booted: 60_000 },
    'a runtime that has a network all the same': {
      files: empty,
      status: { conditions: [{ type: 'NetworkReady', status: true }] },
    },
  },
});
