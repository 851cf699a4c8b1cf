import t from 'tap';
import { foreignPods } from '../../probes/cni/foreign-pods.ts';
import {
  apiNode,
  bridge,
  calico,
  cases,
  flannel,
  link,
  multus,
  NET_D,
  nodename,
  pod,
  result,
  sandbox,
  stock,
  subnetEnv,
} from './nodes.ts';

const podman = stock('87-podman-bridge.conflist', 'podman', '10.88.0.0/16');
const onCalico = { ...calico(), ...nodename() };
const links = [link('cni-podman0', 'bridge', ['10.88.0.1/16']), link('veth1', 'veth', [], { master: 'cni-podman0' })];
const early = result('coredns-a', 'podman', '10.88.0.2/16', 'cni-podman0', 'veth1');
const node1 = apiNode('node1', '10.77.0.11', { podCidrs: ['10.244.1.0/24'] });
const underMultus = (address) => ({ files: { ...multus(), ...flannel(), ...subnetEnv() }, pods: [pod('vm', address)] });

await cases(t, foreignPods, {
  fires: {
    "a pod on podman's bridge, by the node's files alone": [
      { files: { ...onCalico, ...podman, ...early }, links },
      {
        severity: 'critical',
        remedy: { text: /kubectl -n kube-system delete pod coredns-a\./, commands: [/^mv .*87-podman/] },
      },
    ],
    'the same by the API server, with the folder right by now': [
      { files: onCalico, links, pods: [pod('coredns-a', '10.88.0.2'), pod('web', '192.168.1.5')] },
      { summary: /A pod has .*: kube-system\/coredns-a$/, remedy: { commands: { length: 0 } } },
    ],
    'a pod from an earlier subnet': [
      { files: bridge(), sandboxes: [sandbox('old', '10.244.7.2'), sandbox('new', '10.244.1.2')] },
      { evidence: [{ text: 'has 10.244.7.2' }] },
    ],
    'the same under Multus': [underMultus('10.244.7.2'), { evidence: [{ text: 'has 10.244.7.2' }] }],
    'a stock bridge as the network of one node among several': [
      { files: podman, nodes: [node1, apiNode('node2', '10.77.0.12')] },
      { severity: 'warning', subject: `${NET_D}/87-podman-bridge.conflist` },
    ],
  },
  quiet: {
    'a stock config that no pod used': { files: { ...onCalico, ...podman }, pods: [pod('web', '192.168.1.5')] },
    "podman's own containers": {
      files: { ...onCalico, ...podman, '/var/lib/cni/networks/podman/10.88.0.2': 'abc\r\neth0' },
      links,
    },
    'the result of a pod that is gone': { files: { ...onCalico, ...early } },
    'pods on the host network, and finished ones': {
      files: bridge(),
      pods: [pod('proxy', '10.77.0.11', { hostNetwork: true }), pod('job', '10.88.0.2', { phase: 'Succeeded' })],
    },
    "a cluster whose own pool is podman's range": { files: onCalico, pods: [pod('web', '10.88.3.5')] },
    'a single node on the stock bridge': { files: { ...podman, ...early }, links, nodes: [node1] },
    'another default network from Multus': underMultus('172.30.0.2'),
    'a second interface from Multus': {
      files: { ...bridge(), ...result('web', 'storage', '172.30.0.2/24', 'veth1') },
      links,
    },
  },
});
