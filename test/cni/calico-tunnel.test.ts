import t from 'tap';
import { calicoTunnel } from '../../probes/cni/calico-tunnel.ts';
import { apiNode, calico, canal, cases, link, nodename, pod, route } from './nodes.ts';
import { needsPlugins, pluginNode } from './real-plugins.ts';

const files = { ...calico(), ...nodename() };
const withNotes = (own, other = {}) => [
  apiNode('node1', '10.77.0.11', { calico: own }),
  apiNode('node2', '10.77.0.12', { calico: other }),
];
const ipip = { IPv4IPIPTunnelAddr: '192.168.1.1' };
const tunl0 = (cidrs, more) => [link('tunl0', 'ipip', cidrs, more)];

await cases(t, calicoTunnel, {
  fires: {
    'a missing link': [
      { files, nodes: withNotes(ipip) },
      { severity: 'critical', remedy: { text: /ipip module/ } },
    ],
    'the same under eBPF': [
      { files, nodes: withNotes(ipip), links: [link('bpfin.cali', 'veth')] },
      { subject: 'tunl0' },
    ],
    'an address that a network manager took': [
      { files, nodes: withNotes(ipip), links: tunl0([]) },
      { remedy: { commands: ['ip address add 192.168.1.1/32 dev tunl0'] } },
    ],
    'the same without the API server': [
      { files, links: tunl0([]), routes: [route('192.168.2.0/26', 'tunl0', '10.77.0.12', { protocol: 'bird' })] },
      { summary: /has no address/ },
    ],
    "a clone's address": [
      { files, nodes: withNotes(ipip, ipip), links: tunl0(['192.168.1.1/32']) },
      { summary: /same address as on node2/ },
    ],
  },
  quiet: {
    'a working tunnel': { files, nodes: withNotes(ipip), links: tunl0(['192.168.1.1/32']) },
    'eBPF, which puts no address on the link and has no link for IPv6': {
      files,
      nodes: withNotes({ ...ipip, IPv6VXLANTunnelAddr: 'fd00::1' }),
      links: [...tunl0([]), link('bpfin.cali', 'veth')],
      routes: [route('192.168.2.0/26', 'tunl0', '10.77.0.12', { protocol: 'bird' })],
    },
    'an idle tunl0': { files, nodes: withNotes({}), links: tunl0([], { up: false }) },
    Canal: { files: { ...canal, ...nodename() }, nodes: withNotes(ipip) },
    'the first start': { files, nodes: withNotes(ipip), pods: [pod('calico-node-abcde')], booted: 30_000 },
    'a twin that has been deleted since the nodes were listed': {
      files,
      nodes: withNotes(ipip),
      links: tunl0(['192.168.1.1/32']),
      host: { apiNodePage: { nodes: withNotes(ipip, ipip), complete: true } },
    },
  },
});

await t.test('a real VXLAN link that is down is found, and the remedy sets it up', needsPlugins, async (t) => {
  const node = await pluginNode(t, files);
  await node.sh('ip link add vxlan.calico type vxlan id 4096 dstport 4789');
  const [finding] = await node.findings();
  t.match(finding, { check: 'cni.calico-tunnel', summary: /vxlan.calico is down/ });
  await node.sh(finding.remedy.commands.join('\n'));
  t.same(await node.findings(), []);
});
