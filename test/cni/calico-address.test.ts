import t from 'tap';
import { calicoAddress } from '../../probes/cni/calico-address.ts';
import { apiNode, calico, cases, eth0, link, nodename, route, uplinkRoutes } from './nodes.ts';
import { needsPlugins, pluginNode } from './real-plugins.ts';

const files = { ...calico(), ...nodename() };
function taking(own, name, peer = '10.77.0.12/24') {
  const nodes = [
    apiNode('node1', '10.77.0.11', { calico: { IPv4Address: own } }),
    apiNode('node2', '10.77.0.12', { calico: { IPv4Address: peer } }),
  ];
  return { files, nodes, links: [eth0, ...(name ? [link(name, undefined, [own])] : [])], routes: uplinkRoutes };
}

await cases(t, calicoAddress, {
  fires: {
    "a Docker network's gateway": [
      taking('172.18.0.1/16', 'br-0123456789ab'),
      { subject: '172.18.0.1', severity: 'critical', remedy: { text: /kubernetes-internal-ip/ } },
    ],
    'a NAT address that every VM has': [
      taking('10.0.2.15/24', 'enp0s3', '10.0.2.15/24'),
      { severity: 'critical', summary: /node2 uses too/ },
    ],
    "a VPN's address": [
      taking('100.64.0.5/32', 'tailscale0'),
      { severity: 'warning', summary: /reached through eth0/ },
    ],
    'an address that the node has lost': [taking('10.77.0.99/24'), { summary: /no interface of this node has/ }],
  },
  quiet: {
    'the InternalIP': taking('10.77.0.11/24'),
    'a data network that the peers share': taking('10.88.0.11/24', 'eth1', '10.88.0.12/24'),
    'a routed data network': {
      ...taking('10.1.0.11/24', 'eth1', '10.2.0.12/24'),
      routes: [...uplinkRoutes, route('10.2.0.0/24', 'eth1', '10.1.0.1')],
    },
    'an address on loopback': taking('10.255.0.11/32', 'lo', '10.255.0.12/32'),
    'nothing that tells the address': { files },
  },
});

await t.test('without the API server, a real VXLAN link tells the address', needsPlugins, async (t) => {
  const node = await pluginNode(t, files);
  await node.sh(`
    ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0
    ip link add vxlan.calico up type vxlan id 4096 dstport 4789 local 172.17.0.1`);
  t.match(await node.findings(), { length: 1, 0: { check: 'cni.calico-address', summary: /local bridge docker0/ } });
});
