import t from 'tap';
import { mtu } from '../../probes/cni/mtu.ts';
import {
  bridge,
  bridgePlugin,
  calico,
  cases,
  cilium,
  conflist,
  eth0,
  flannel,
  link,
  nodename,
  route,
  SUBNET_ENV,
  subnetEnv,
  uplinkRoutes,
} from './nodes.ts';
import { needsPlugins, pluginNode } from './real-plugins.ts';

const uplink = (size) => ({ ...eth0, mtu: size });
const vxlan = (name, size, local = '10.77.0.11') =>
  link(name, 'vxlan', [], { mtu: size, tunnel: { device: 'eth0', local } });
const veth = (size) => link('cali01', 'veth', [], { mtu: size });
function onCalico(config, links, via = links[1].name) {
  const routes = [
    ...uplinkRoutes,
    route('192.168.1.5/32', 'cali01'),
    route('192.168.2.0/26', via, '10.77.0.12', { protocol: 'bird' }),
  ];
  return { files: { ...calico(config), ...nodename() }, links, routes };
}
const tunl0 = (size) => link('tunl0', 'ipip', ['192.168.1.1/32'], { mtu: size });
const onFlannel = (links, env) => ({ files: { ...flannel(), ...subnetEnv(env) }, links, routes: uplinkRoutes });

await cases(t, mtu, {
  fires: {
    'veths at 1500 over a 1392 tunnel': [
      onCalico({}, [uplink(1442), vxlan('vxlan.calico', 1392), veth(1500)]),
      { severity: 'warning', summary: /1500 bytes, but only 1392/, remedy: { text: /^Recreate the pods/ } },
    ],
    'a config with no room for IPIP': [
      onCalico({ mtu: 1500 }, [uplink(1500), tunl0(1480)]),
      { remedy: { text: /veth_mtu.* to 1480/ } },
    ],
    WireGuard: [
      onCalico({ mtu: 1450 }, [uplink(1500), link('wireguard.cali', 'wireguard', [], { mtu: 1440 })]),
      { summary: /only 1440/ },
    ],
    "Calico's MTU file": [
      {
        ...onCalico({}, [uplink(1460), tunl0(1440)]),
        files: { ...calico({ mtu: 0 }), ...nodename(), '/var/lib/calico/mtu': '1480' },
      },
      { evidence: [{}, { source: '/var/lib/calico/mtu' }] },
    ],
    'an uplink that shrank under flannel': [
      onFlannel([uplink(1450), vxlan('flannel.1', 1450)]),
      { summary: /only 1400/, remedy: { commands: ['ip link set dev flannel.1 mtu 1400'] } },
    ],
    'VXLAN over IPv6': [onFlannel([uplink(1500), vxlan('flannel-v6.1', 1450, 'fd00::11')]), { summary: /only 1430/ }],
    "the bridge plugin's default on a cloud's 1460": [
      { files: bridge(), links: [uplink(1460)], routes: uplinkRoutes },
      { remedy: { text: /Set "mtu" in .* to 1460/ } },
    ],
  },
  quiet: {
    "Weave's tunnel, a port of Open vSwitch": {
      files: { '/etc/cni/net.d/10-weave.conflist': conflist('weave', { type: 'weave-net' }) },
      links: [eth0, link('vxlan-6784', 'vxlan', [], { mtu: 65535, master: 'datapath' })],
      routes: uplinkRoutes,
    },
    'IPIP routes beside WireGuard, which also carries the peers': {
      ...onCalico({ mtu: 1440 }, [eth0, tunl0(1480), link('wireguard.cali', 'wireguard', [], { mtu: 1440 })]),
      routes: [...onCalico({}, [], 'tunl0').routes, route('10.77.0.12/32', 'wireguard.cali')],
    },
    'dual-stack flannel as it comes': onFlannel([
      eth0,
      vxlan('flannel.1', 1450),
      vxlan('flannel-v6.1', 1430, 'fd00::11'),
    ]),
    "Calico's eBPF, which sets no MTU on its tunnel": onCalico({ mtu: 1450 }, [
      eth0,
      vxlan('vxlan.calico', 1500),
      veth(1450),
      link('bpfin.cali', 'veth'),
    ]),
    'an exact fit': onFlannel([uplink(1500), vxlan('flannel.1', 1450)]),
    'a smaller pod MTU': onFlannel([uplink(9000), vxlan('flannel.1', 8950)], SUBNET_ENV.replace('1450', '1400')),
    'an idle tunl0, with the peers in the same subnet': onCalico(
      { mtu: 1500 },
      [uplink(1500), tunl0(1480), veth(1500)],
      'eth0',
    ),
    Cilium: { files: cilium, links: [uplink(1500), vxlan('cilium_vxlan', 1500)], routes: uplinkRoutes },
    "Docker's veths": onFlannel([
      uplink(1500),
      vxlan('flannel.1', 1450),
      link('veth9', 'veth', [], { master: 'docker0' }),
    ]),
    'a narrow VPN that leads to no pod': {
      files: bridge(),
      links: [eth0, link('wg0', 'wireguard', [], { mtu: 1280 })],
      routes: uplinkRoutes,
    },
  },
});

await t.test('real pods over a real tunnel: it fires at the size that the kernel refuses', needsPlugins, async (t) => {
  const node = await pluginNode(t, bridge({ mtu: 1400 }));
  await node.sh(`
    ip link add eth0 up type veth peer name wire; ip link set wire up; ip address add 10.77.0.11/24 dev eth0
    ip link add flannel.1 up type vxlan id 1 dstport 8472 dev eth0; ip address add 10.244.1.0/32 dev flannel.1
    ip route add 10.244.2.0/24 via 10.244.2.0 dev flannel.1 onlink`);
  await node.add(conflist('lab', bridgePlugin({ mtu: 1400 })));
  t.same(await node.findings(), []);

  await node.sh('ip link set eth0 mtu 1450');
  const [finding] = await node.findings();
  t.match(finding, { check: 'cni.mtu', summary: /The tunnel may send packets of 1450 bytes, but only 1400/ });
  await t.rejects(node.sh('ip link set flannel.1 mtu 1401'), 'the kernel agrees on the limit');
  await node.sh(finding.remedy.commands.join('\n'));
  t.same(await node.findings(), []);

  await node.add(conflist('lab', bridgePlugin()));
  t.match(await node.findings(), [{ summary: /Pods may send packets of 1500 bytes/ }]);
});
