import t from 'tap';
import { flannelSubnet } from '../../probes/cni/flannel-subnet.ts';
import {
  apiNode,
  bridge,
  canal,
  cases,
  eth0,
  flannel,
  installed,
  link,
  multus,
  nodename,
  pod,
  route,
  SUBNET_ENV,
  subnetEnv,
} from './nodes.ts';

const path = '/run/flannel/subnet.env';
const bin = installed('/opt/cni/bin', 'flannel', 'bridge', 'host-local', 'loopback', 'portmap');
const withEnv = (text) => ({ files: { ...flannel(), ...subnetEnv(text), ...bin } });
const flannelPod = { pods: [pod('kube-flannel-ds-x')] };
const node1 = (...podCidrs) => apiNode('node1', '10.77.0.11', { podCidrs });
const netConf = {
  '/var/lib/kubelet/pods/uid-kube-flannel-ds-x/volumes/kubernetes.io~configmap/flannel-cfg/net-conf.json':
    '{"Network": "10.244.0.0/16"}',
};

const backend = (type) => ({ 'flannel.alpha.coreos.com/backend-type': type });
const VXLAN = 'kernel/drivers/net/vxlan/vxlan.ko.zst: kernel/net/ipv4/udp_tunnel.ko.zst\n';
const modules = (release, dep) => ({ [`/lib/modules/${release}/modules.dep`]: dep });

await cases(t, flannelSubnet, {
  fires: {
    'a missing file, in a bare folder written a moment ago': [
      { files: flannel(), fresh: true },
      {
        subject: path,
        severity: 'critical',
        impact: [/subnet.env: no such file or directory/],
        remedy: { text: /Do not write the file by hand/ },
      },
    ],
    'a missing file behind Multus': [{ files: { ...multus(), ...flannel() } }, { subject: path }],
    'a missing file of another name': [
      { files: { ...flannel({ subnetFile: '/srv/subnet.env' }), ...subnetEnv() } },
      { subject: '/srv/subnet.env' },
    ],
    "a podCIDR outside flannel's network, even at first start": [
      { files: { ...flannel(), ...netConf }, ...flannelPod, nodes: [node1('10.224.1.0/24')], fresh: true },
      { remedy: { text: /Set Network in flannel's net-conf.json/ } },
    ],
    'a Node without a podCIDR': [
      { files: flannel(), ...flannelPod, nodes: [node1()] },
      { remedy: { text: /--allocate-node-cidrs/ } },
    ],
    quotes: [withEnv(SUBNET_ENV.replace('1450', '"1450"')), { summary: /line 3 gives FLANNEL_MTU/ }],
    'a trailing space': [withEnv(SUBNET_ENV.replace('/24', '/24 ')), { summary: /line 2 gives FLANNEL_SUBNET/ }],
    export: [withEnv(SUBNET_ENV.replace(/^F/gm, 'export F')), { summary: /no line starts with FLANNEL_NETWORK=/ }],
    'a byte order mark': [withEnv(`\uFEFF${SUBNET_ENV}`), { summary: /no line starts with FLANNEL_NETWORK=/ }],
    'an empty file': [withEnv(''), { severity: 'critical' }],
    'a subnet outside the network': [
      withEnv(SUBNET_ENV.replace('10.244.1.1', '10.224.1.1')),
      { summary: /10.224.1.0\/24 .* lies outside/ },
    ],
    "another node's subnet": [
      { ...withEnv(), ...flannelPod, nodes: [node1('10.244.2.0/24')] },
      { summary: /podCIDR is 10.244.2.0\/24/ },
    ],
    'a hand-made file with no flanneld behind it': [
      {
        ...withEnv(),
        programs: [],
        nodes: [node1('10.244.1.0/24'), apiNode('node2', '10.77.0.12', { podCidrs: ['10.244.2.0/24'] })],
      },
      { severity: 'critical', summary: /written by hand/ },
    ],
    'a flanneld that has stopped, and whose routes are gone': [
      { ...withEnv(), programs: [], nodes: [{ ...node1('10.244.1.0/24'), annotations: backend('host-gw') }] },
      { summary: /^flanneld is not running/ },
    ],
    'a kernel without vxlan': [
      { files: { ...flannel(), ...modules('6.1', 'kernel/net/bridge/bridge.ko:\n') }, ...flannelPod },
      { summary: /because the vxlan module is neither/, remedy: { text: /^Install the vxlan module/ } },
    ],
    'a kernel whose modules an upgrade removed': [
      { files: { ...flannel(), ...modules('6.2', VXLAN) } },
      { summary: /vxlan module/ },
    ],
    'a missing file, where vxlan is only not loaded': [
      { files: { ...flannel(), ...modules('6.1', VXLAN) } },
      { summary: /has not written/ },
    ],
    'a missing file, where the backend needs no vxlan': [
      {
        files: { ...flannel(), ...modules('6.1', '') },
        nodes: [{ ...node1('10.244.1.0/24'), annotations: backend('host-gw') }],
      },
      { summary: /has not written/ },
    ],
  },
  quiet: {
    'CRLF, comments and blank lines': withEnv(`# by flanneld\n\n${SUBNET_ENV}`.replaceAll('\n', '\r\n')),
    'several networks, and IPv6': withEnv(
      `${SUBNET_ENV.replace('=10.244.0.0/16', '=10.42.0.0/16,10.244.0.0/16')}FLANNEL_IPV6_NETWORK=fd00::/56\nFLANNEL_IPV6_SUBNET=fd00:0:0:1::1/64`,
    ),
    'the first minute after a boot': { files: flannel(), programs: [], ...flannelPod, booted: 60_000 },
    'an unused flannel config': {
      files: { '/etc/cni/net.d/00-bridge.conflist': Object.values(bridge())[0], ...flannel() },
    },
    Canal: { files: { ...canal, ...nodename() } },
    'flanneld restarting, with its link in place': { ...withEnv(), programs: [], links: [link('flannel.1', 'vxlan')] },
    'flanneld restarting, with its host-gw routes in place': {
      ...withEnv(),
      programs: [],
      links: [eth0],
      routes: [route('10.244.2.0/24', 'eth0', '10.77.0.12')],
    },
    'flanneld on etcd, with a subnet of its own': {
      ...withEnv(),
      programs: ['flanneld'],
      pods: [],
      nodes: [node1('10.244.2.0/24')],
    },
  },
});
