import t from 'tap';
import { bridgeSubnet } from '../../probes/cni/bridge-subnet.ts';
import { runCheck } from '../../probes/inspect.ts';
import {
  apiNode,
  bridge,
  bridgePlugin,
  calico,
  cases,
  conflist,
  flannel,
  hostLocal,
  link,
  NET_D,
  nodeFacts,
  nodename,
  result,
  route,
  subnetEnv,
} from './nodes.ts';
import { needsPlugins, pluginNode } from './real-plugins.ts';

const cni0 = (...cidrs) => [link('cni0', 'bridge', cidrs)];

const veth = link('veth1', 'veth', [], { master: 'cni0' });
const onePod = {
  ...result('web', 'lab', '10.244.1.5/24', 'cni0', 'veth1'),
  '/var/lib/cni/networks/lab/10.244.1.5': 'id-web',
};

await cases(t, bridgeSubnet, {
  fires: {
    "flannel's new subnet": [
      { files: { ...flannel(), ...subnetEnv() }, links: cni0('10.244.7.1/24') },
      { subject: 'cni0 10.244.7.1/24', impact: [/"cni0" already has an IP address different from 10.244.1.1\/24/] },
    ],
    "kube-router's bridge": [
      {
        files: bridge({ bridge: 'kube-bridge', isGateway: null, isDefaultGateway: true }),
        links: [link('kube-bridge', 'bridge', ['10.244.7.1/24'])],
      },
      { remedy: { commands: ['ip address del 10.244.7.1/24 dev kube-bridge'] } },
    ],
    'a bridge that has lost the gateway of its pods': [
      { files: { ...bridge(), ...onePod }, links: [...cni0(), veth] },
      { summary: /has lost its address/, remedy: { commands: ['ip address add 10.244.1.1/24 dev cni0'] } },
    ],
    'a changed address under running pods': [
      { files: { ...bridge(), ...onePod }, links: [...cni0('10.244.1.9/24'), veth] },
      { remedy: { commands: ['ip address del 10.244.1.9/24 dev cni0', 'ip address replace 10.244.1.1/24 dev cni0'] } },
    ],
    'a config that names a new bridge for the same subnet': [
      { files: bridge({ bridge: 'cni1' }), links: cni0('10.244.1.1/24') },
      { summary: /^20-bridge.conflist puts pods on the bridge cni1, but .* is on cni0$/ },
    ],
    "a config that has left the Node's podCIDR, with no command": [
      {
        files: bridge(),
        links: cni0('10.244.7.1/24'),
        nodes: [apiNode('node1', '10.77.0.11', { podCidrs: ['10.244.7.0/24'] })],
      },
      { remedy: { text: /^The bridge is right/, commands: undefined } },
    ],
    "a bridge that is the node's uplink, with no command": [
      { files: bridge(), links: cni0('10.77.0.11/24'), routes: [route('0.0.0.0/0', 'cni0', '10.77.0.1')] },
      { remedy: { text: /^Leave the address/, commands: undefined } },
    ],
  },
  quiet: {
    'a bridge with no address and no pod': { files: bridge(), links: cni0() },
    'no bridge yet': { files: bridge() },
    'a bridge with no carrier, beside flannel.1': {
      files: { ...flannel(), ...subnetEnv() },
      links: [
        link('cni0', 'bridge', ['10.244.1.1/24'], { carrier: false }),
        link('flannel.1', 'vxlan', ['10.244.1.0/32']),
      ],
    },
    'an old bridge on a Calico node': { files: { ...calico(), ...nodename() }, links: cni0('10.244.7.1/24') },
    'flannel with no subnet to compare': { files: flannel(), links: cni0('10.244.7.1/24') },
  },
});

await t.test('it fires exactly where the real bridge plugin refuses a pod', needsPlugins, async (t) => {
  const node = await pluginNode(t);
  const dual = { ipam: hostLocal('10.244.1.0/24', 'fd00:1::/64') };
  const setups = [
    [[]],
    [['10.244.1.1/24']],
    [['10.244.1.1/16']],
    [['10.244.1.9/24']],
    [['10.244.1.1/24', '10.9.0.1/24']],
    [['10.9.0.1/24', '10.244.1.1/24']],
    [['10.9.0.1/24'], { forceAddress: true }],
    [['10.9.0.1/24'], { isGateway: false }],
    [['fd00:9::1/64'], dual],
    [['fd00:1::9/48'], dual],
  ];
  for (const [index, [cidrs, more]] of setups.entries()) {
    const name = `br${index}`;
    await node.sh(
      [`ip link add ${name} type bridge`, ...cidrs.map((cidr) => `ip address add ${cidr} dev ${name}`)].join('\n'),
    );
    const list = conflist('lab', bridgePlugin({ bridge: name, ...more }));
    const facts = nodeFacts(t, { files: { [`${NET_D}/10-a.conflist`]: list }, links: [link(name, 'bridge', cidrs)] });
    const { problems } = await runCheck(bridgeSubnet, facts);
    const { msg } = await node.add(list);
    t.equal(problems.length, msg ? 1 : 0, `${cidrs} ${JSON.stringify(more ?? {})}: ${msg ?? 'accepted'}`);
  }
});

await t.test('the remedy lets pods start again after the subnet changed', needsPlugins, async (t) => {
  const node = await pluginNode(t, bridge());
  const list = conflist('lab', bridgePlugin());
  await node.add(conflist('lab', bridgePlugin({ ipam: hostLocal('10.244.7.0/24') })));
  const { msg } = await node.add(list);
  const [finding, ...others] = await node.findings();
  t.match(finding, { check: 'cni.bridge-subnet', severity: 'critical' });
  t.same(others, []);
  t.ok(msg.includes(/'(.*)'/.exec(finding.impact[0])[1]), 'it quotes the real error');

  await node.sh(finding.remedy.commands.join('\n'));
  t.match(await node.add(list), { ips: [{ address: /^10\.244\.1\./ }] });
  t.same(await node.findings(), []);
});
