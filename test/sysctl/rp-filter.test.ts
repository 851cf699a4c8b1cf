import t from 'tap';
import { tracedFlows } from '../../probes/flows/traced.ts';
import { rpFilter } from '../../probes/sysctl/rp-filter.ts';
import { kubeletFiles, scratch, writeTree } from '../lab/host.ts';
import { connect, namespace } from '../lab/namespace.ts';
import { dial, listen, stageNode } from '../lab/node.ts';
import { standInApi } from '../proxy/api.ts';
import { inspector, run } from '../proxy/inspector.ts';
import { breaksAndMends, faults, onKernel } from './real-node.ts';
import { runRemedy } from './remedies.ts';
import { evidenceOf } from './verdict.ts';

t.setTimeout(600_000);

/** Gives the node a second interface, 10.78.0.11, on which the network's router is 10.78.0.1. */
async function addSecondInterface(lab) {
  await connect(lab.controlPlane, 'second', lab.node, 'eth1');
  await lab.controlPlane.sh('ip addr add 10.78.0.1/24 dev second');
  await lab.node.sh('ip addr add 10.78.0.11/24 dev eth1');
}

/** Has the router, and not the nodes themselves, route between pod subnets, and send this node's to that interface. */
async function routePodsBySecondInterface(lab) {
  await addSecondInterface(lab);
  await lab.controlPlane.sh(`ip route replace ${lab.ip.podSubnet} via 10.78.0.11`);
  await lab.peer.sh(`ip route del ${lab.ip.podSubnet}`);
}

/** What stops any traced flow, whichever check would report it. */
const causesOn = async (node, options) =>
  (await node.facts(options).get(tracedFlows)).blockages.map(({ cause }) => cause.subject);

t.test('strict mode, where the way back is another interface', onKernel, async (t) => {
  const lab = await stageNode(t, { files: { '/etc/sysctl.d/cis.conf': 'net.ipv4.conf.all.rp_filter=1\n' } });
  await lab.node.sh('sysctl -w net.ipv4.conf.all.rp_filter=1');
  t.same(await faults(lab), [], 'it does no harm with one interface');

  // As on a cloud node with a second interface: a mark sends the pods' traffic out by it, and the main table knows nothing of it.
  await routePodsBySecondInterface(lab);
  await lab.node.sh(`ip route add ${lab.ip.peerSubnet} via 10.78.0.1 table 7
    iptables -t mangle -A PREROUTING -i cni0 -j MARK --set-mark 7; ip rule add fwmark 7 lookup 7`);
  const expected = { check: 'sysctl.rp-filter', remedy: { commands: ['sysctl -w net.ipv4.conf.eth1.rp_filter=2'] } };
  const finding = await breaksAndMends(t, lab, [lab.pod, lab.ip.peerPod, 8080], expected);
  t.ok(evidenceOf(finding).includes('/etc/sysctl.d/cis.conf:1: net.ipv4.conf.all.rp_filter=1'));
});

const apiNode = (name, address, podCIDR) => ({
  kind: 'Node',
  metadata: { name },
  spec: { podCIDR, podCIDRs: [podCIDR] },
  status: { addresses: [{ type: 'InternalIP', address }] },
});

for (const [network, selector] of [
  ['bridge', 'iif cni0'],
  ['routed', 'from 10.244.1.0/24'],
]) {
  t.test(`strict mode, where a rule "${selector}" sends pods out by a second interface`, onKernel, async (t) => {
    const lab = await stageNode(t, { network });
    const { ip } = lab;
    const node = inspector(lab.node, lab.root);
    const { apiNode: own, apiNodePage } = standInApi([
      apiNode('node', ip.node, ip.podSubnet),
      apiNode('peer', ip.peer, ip.peerSubnet),
    ]);
    const flows = [{ name: 'scrape', from: ip.controlPlane, to: 'pod', protocol: 'tcp', port: 8080 }];
    const options = { host: { apiNode: own, apiNodePage }, settings: { nodeName: 'node', flows } };
    await routePodsBySecondInterface(lab);
    await lab.node.sh(`sysctl -w net.ipv4.conf.all.rp_filter=1; ip route del ${ip.peerSubnet}
      ip route add default via 10.78.0.1 table 2
      ip rule add priority 512 to ${ip.podSubnet} lookup main; ip rule add priority 1536 ${selector} lookup 2`);

    for (const [name, script] of [
      ['by its default route', 'true'],
      [
        "by its own route to a peer's pods, which the main table also has",
        `ip route add ${ip.peerSubnet} via ${ip.peer}; ip route add ${ip.peerSubnet} via 10.78.0.1 table 2`,
      ],
    ]) {
      await lab.node.sh(script);
      const dials = [
        dial(lab.pod, ip.peerPod, 8080),
        dial(lab.peerPod, ip.pod, 8080),
        dial(lab.controlPlane, ip.pod, 8080),
        dial(lab.pod, ip.apiService, 443),
      ];
      t.same(await Promise.all(dials), ['ok', 'ok', 'ok', 'ok'], name);
      t.same(await causesOn(node, options), []);
    }
  });
}

t.test(
  "strict mode, where the node's address is on a second interface with a table of its own",
  onKernel,
  async (t) => {
    const lab = await stageNode(t);
    const node = inspector(lab.node, lab.root);
    const toKubelet = [lab.controlPlane, '10.78.0.11', 10250];
    await addSecondInterface(lab);
    await lab.controlPlane.sh(`ip route add 10.78.0.11 dev second src ${lab.ip.controlPlane}`);
    await lab.node.sh(`sysctl -w net.ipv4.conf.all.rp_filter=1
    ip route add default via 10.78.0.1 table 2; ip rule add from 10.78.0.11 lookup 2`);
    t.equal(await dial(...toKubelet), 'ok');
    t.same(await causesOn(node, { settings: { nodeIp: '10.78.0.11' } }), []);

    await lab.node.sh(`ip rule add from ${lab.ip.node} to ${lab.ip.controlPlane} lookup 2`);
    t.equal(await dial(lab.controlPlane, lab.ip.node, 10250, { wait: 400 }), 'timeout');
    t.match(
      await node.problems(rpFilter, { settings: { nodeIp: lab.ip.node } }),
      { length: 1, 0: { summary: /on eth0 stops the control plane from reaching the kubelet/ } },
      "a rule that answers from the first interface's address by the second is a fault",
    );
  },
);

t.test("the remedy names the interface that a Service's reply arrives on", onKernel, async (t) => {
  const lab = await stageNode(t);
  const node = inspector(lab.node, lab.root);
  await routePodsBySecondInterface(lab);
  await lab.node.sh(`sysctl -w net.ipv4.conf.all.rp_filter=1; ip route del ${lab.ip.peerSubnet}
    ip route add default via 10.78.0.1 table 7
    iptables -t mangle -A PREROUTING -i cni0 -j MARK --set-mark 7; ip rule add fwmark 7 lookup 7`);
  t.equal(await dial(lab.pod, lab.ip.apiService, 443, { wait: 400 }), 'timeout');
  const problems = await node.problems(rpFilter);
  t.match(problems, { length: 1, 0: { remedy: { commands: ['sysctl -w net.ipv4.conf.eth1.rp_filter=2'] } } });
  await run(lab.node, problems[0].remedy.commands);
  t.equal(await dial(lab.pod, lab.ip.apiService, 443), 'ok');
});

t.test('on an interface without an address, loose mode is no cure', onKernel, async (t) => {
  const lab = await stageNode(t);
  const node = inspector(lab.node, lab.root);
  await routePodsBySecondInterface(lab);
  await lab.node.sh(`sysctl -w net.ipv4.conf.{all,eth1}.rp_filter=1; ip route del ${lab.ip.peerSubnet}
    ip addr flush dev eth1; ip link set eth1 address 02:00:00:00:78:11
    ip route add default via 10.78.0.1 dev eth1 onlink table 7
    iptables -t mangle -A PREROUTING -i cni0 -j MARK --set-mark 7; ip rule add fwmark 7 lookup 7`);
  await lab.controlPlane.sh('ip neighbour replace 10.78.0.11 lladdr 02:00:00:00:78:11 dev second');
  t.equal(await dial(lab.pod, lab.ip.apiService, 443, { wait: 400 }), 'timeout');
  const problems = await node.problems(rpFilter);
  t.equal(problems.length, 1, 'two settings that drop the same packets are one finding');
  await run(lab.node, problems[0].remedy.commands);
  t.equal(await dial(lab.pod, lab.ip.apiService, 443), 'ok');
  t.same(await node.problems(rpFilter), []);
});

t.test("an address that is both the node's and a remote pod's leaves the check undecided", onKernel, async (t) => {
  const lab = await stageNode(t);
  const node = inspector(lab.node, lab.root);
  await lab.node.sh('ip addr add 10.244.2.200/32 dev lo');
  t.same(await node.problems(rpFilter), [], 'one that no flow uses');

  await lab.node.sh(`ip addr add ${lab.ip.peerPod}/32 dev lo`);
  t.equal(await dial(lab.peerPod, lab.ip.pod, 8080, { wait: 400 }), 'timeout');
  t.match(await node.judge(rpFilter), {
    problems: { length: 0 },
    undecided: /eth0.accept_local stops a flow whose source is one of this node's own addresses/,
  });
});

// Cilium's links and routes, without its eBPF programs: a bridge stands in for the redirect from cilium_host to the pod.
t.test("systemd's loose mode on Cilium's pod links", onKernel, async (t) => {
  const [node, pod] = await Promise.all([namespace(t), namespace(t)]);
  await Promise.all([connect(node, 'lxc1a', pod, 'eth0'), connect(node, 'cilium_host', pod, 'back')]);
  await node.sh(`ip addr add 10.0.0.1/24 dev cilium_host; ip link set lxc1a address 02:00:00:00:00:01
    sysctl -w net.ipv4.ip_forward=1 net.ipv4.conf.{all,lxc1a,cilium_host}.rp_filter=0`);
  await pod.sh(`ip addr add 10.0.0.5/32 dev eth0; ip route add 10.0.0.1 dev eth0
    ip neighbour add 10.0.0.1 lladdr 02:00:00:00:00:01 dev eth0; sysctl -w net.ipv4.conf.{all,back}.rp_filter=0`);
  await listen(node, 'tcp:80');
  const vendor = {
    '/usr/lib/sysctl.d/50-default.conf': 'net.ipv4.conf.*.rp_filter = 2\n-net.ipv4.conf.all.rp_filter\n',
  };
  const root = writeTree(scratch(t), { ...kubeletFiles, ...vendor });
  const findings = async () => (await node.check('--host-root', root, '--only', 'sysctl.rp-filter')).findings;
  t.equal(await dial(pod, '10.0.0.1', 80), 'ok');

  await node.sh('sysctl -w net.ipv4.conf.lxc1a.rp_filter=2');
  t.equal(await dial(pod, '10.0.0.1', 80, { wait: 400 }), 'timeout');
  const [finding] = await findings();
  t.match(evidenceOf(finding), [
    /lxc1a.rp_filter = 2; needed: 0/,
    /50-default.conf:1: net.ipv4.conf.\*/,
    /IPReversePathFilter [1-9]/,
  ]);

  await runRemedy(node, root, [...finding.remedy.commands, ...finding.remedy.persist]);
  t.equal(await dial(pod, '10.0.0.1', 80), 'ok');
  t.same(await findings(), []);

  await node.sh('sysctl -w net.ipv4.conf.lxc1a.rp_filter=2; ip route add 10.0.0.5 dev lxc1a');
  t.same(await findings(), [], 'with a route for each pod it does no harm');
});
