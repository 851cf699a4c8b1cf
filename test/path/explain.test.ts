// What the random layouts do not reach: a node that is not at hand, sidecars, doubts, queues and snapshots.
import t from 'tap';
import { readAlwaysRecorded } from '../../probes/always-recorded.ts';
import { Facts } from '../../probes/facts.ts';
import { tracedFlows } from '../../probes/flows/traced.ts';
import { ask, attribute, openNetlink } from '../../probes/host/net/netlink.ts';
import { recordingMachine, replayMachine } from '../../probes/host/recording.ts';
import { explainConnection } from '../../probes/path/explain.ts';
import { followOnward } from '../../probes/path/onward.ts';
import { site } from '../../probes/path/space.ts';
import { trace } from '../../probes/packet/trace/trace.ts';
import { calicoPlugin, conflist } from '../cni/nodes.ts';
import { fails, options, works } from './cases.ts';
import { PORT, stageLayout, vxlan } from './layout.ts';
import { openSpaces } from './spaces.ts';

t.setTimeout(900_000);
const spaces = options.skip ? undefined : await openSpaces(t);

const between = (from, { address }) => ({
  from: { kind: 'pod', address: from.address },
  to: { address, port: PORT },
  protocol: 'tcp',
});

async function explain(t, layout, from, to, { nodes = layout.nodes, ...more } = {}) {
  return explainConnection(await Promise.all(nodes.map((node) => layout.read(t, node, more))), between(from, to));
}

const flowsOf = async (t, layout, more) => (await layout.read(t, layout.nodes[0], more)).facts.get(tracedFlows);
const clear = (unseen) => ({ verdict: 'unknown', clear: true, causes: { length: 0 }, unseen: [unseen] });

await t.test(
  'with one node at hand it never says that a connection works, and still finds its faults',
  options,
  async (t) => {
    const layout = await stageLayout(spaces, { tunnel: true });
    const {
      nodes: [near, other],
      pods: [a, , far],
    } = layout;
    const whole = await explain(t, layout, a, far);
    t.match(whole, { verdict: 'works', unseen: ['the network between node1 and node2'] });
    t.same(
      whole.hops.slice(0, 6).map(({ place, tunnel }) => [place, tunnel].join(' ').trim()),
      ['pod default/a1', 'node node1', 'node node1 overlay0', 'node node2 overlay0', 'node node2', 'pod default/a2'],
    );
    t.match(await explain(t, layout, a, far, { nodes: [near] }), clear(/node 10\.77\.0\.12/));
    t.match(await explain(t, layout, a, far, { nodes: [other] }), clear(/the node of 10\.244\.1\.5/));

    await near.space.sh('iptables-nft -I INPUT -p udp --dport 8472 -j DROP');
    t.ok(await fails(a, far.address));
    const { causes } = await explain(t, layout, a, far, { nodes: [near] });
    t.match(causes, [{ kind: 'rule', direction: 'reply', summary: /outer packets of overlay0/ }]);
  },
);

await t.test('what cannot be read or known is unseen, and is no cause', options, async (t) => {
  const layout = await stageLayout(spaces);
  const {
    nodes: [node],
    pods: [a, b],
  } = layout;
  const refused = () => Promise.reject(new Error('Operation not permitted'));
  t.match(
    await explain(t, layout, a, b, { host: { inNamespace: refused } }),
    clear(/pod default\/a1: Operation not permitted/),
  );
  t.match(await explain(t, layout, a, b, { host: { firewallTables: refused } }), { verdict: 'unknown', clear: false });
  const cilium = JSON.stringify({ cniVersion: '1.0.0', name: 'lab', plugins: [{ type: 'cilium-cni' }] });
  const files = { '/etc/cni/net.d/10-lab.conflist': cilium };
  t.match(await explain(t, layout, a, b, { files }), clear(/eBPF carries it/));
  t.match((await explain(t, layout, a, { address: '10.244.1.77' })).causes, [{ kind: 'address', pod: undefined }]);

  await node.space.sh('iptables-nft -I FORWARD -m limit --limit 1/hour -j DROP');
  t.match(await explain(t, layout, a, b), { verdict: 'unknown', clear: false, unseen: [/--limit 1\/hour/] });

  await node.space.sh('iptables-nft -I FORWARD -j DROP');
  t.ok(await works(a, a.address), 'a call to its own address stays in the pod');
  t.match(await explain(t, layout, a, a, { host: { inNamespace: refused } }), {
    verdict: 'unknown',
    causes: { length: 0 },
  });
});

await t.test("a mesh's redirect needs its sidecar", options, async (t) => {
  const layout = await stageLayout(spaces);
  const [a, b] = layout.pods;
  const redirect = (port) =>
    a.space.sh(`iptables-nft -t nat -F; iptables-nft -t nat -A OUTPUT -m owner --uid-owner 1337 -j RETURN
      iptables-nft -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports ${port}`);
  await redirect(15001);
  t.ok(await fails(a, b.address));
  const { verdict, causes } = await explain(t, layout, a, b);
  t.match(
    [verdict, causes],
    ['fails', [{ kind: 'listener', pod: 'default/a1', summary: /15001\/tcp, where no sidecar/ }]],
  );
  await redirect(PORT);
  t.ok(await works(a, b.address));
  t.match(await explain(t, layout, a, b), clear(/the sidecar of pod default\/a1/));
});

await t.test('a real queue is judged by whether a program is bound to it', options, async (t) => {
  const layout = await stageLayout(spaces);
  const {
    nodes: [node],
    pods: [a, b],
  } = layout;
  await node.space.sh('iptables-nft -I FORWARD -j NFQUEUE --queue-num 7');
  t.ok(await fails(a, b.address));
  t.match((await explain(t, layout, a, b)).causes, [{ evidence: [{ text: /no program is bound/ }] }]);

  const ended = new AbortController();
  t.teardown(() => ended.abort());
  const socket = await openNetlink('netfilter', { signal: ended.signal, netns: node.space.netns });
  const [CONFIG, BIND] = [0x302, attribute(1, Buffer.from([1, 0, 0, 0]))];
  await ask(socket, 'one', CONFIG, Buffer.from([0, 0, 0, 7]), BIND).next();
  t.equal((await explain(t, layout, a, b)).verdict, 'works');
});

await t.test(
  'the needed flows see bridge tables, and are not put in doubt by a rule on MAC addresses',
  options,
  async (t) => {
    const layout = await stageLayout(spaces);
    const {
      nodes: [node],
      pods: [a, b, far],
    } = layout;
    const table = (rule) =>
      node.space.sh(
        `nft 'table bridge t; delete table bridge t; table bridge t { chain c { type filter hook prerouting priority -300; ${rule}; }; }'`,
      );
    await table('ether saddr 02:00:00:00:99:99 drop');
    t.same(
      (await flowsOf(t, layout)).results.filter(({ status }) => status !== 'passes'),
      [],
    );
    await table(`ip daddr ${node.peer.subnet} drop`);
    t.same([await fails(a, far.address), await works(a, b.address)], [true, true]);
    const { blockages } = await flowsOf(t, layout);
    t.match(blockages, { length: 1, 0: { cause: { source: /^nftables bridge t\/c rule 1/ } } });
    await node.space.sh(blockages[0].fix.remedy.commands.join('\n'));
    t.ok(await works(a, far.address), 'the remedy opens it');
  },
);

await t.test(
  "GKE's intranode visibility sends pods' packets through the cloud's network on purpose",
  options,
  async (t) => {
    const layout = await stageLayout(spaces, { attachments: ['ptp', 'ptp'] });
    const {
      nodes: [node],
      pods: [a, b],
      outside,
    } = layout;
    await outside.sh(
      `ip route add ${node.subnet} via ${node.address}; ip route add ${node.peer.subnet} via ${node.peer.address}`,
    );
    await node.space.sh(`ip route replace default via 10.77.0.1 table 1
    ip rule add priority 100 not iif eth0 lookup 1; ip rule add priority 99 iif lo lookup main`);
    t.teardown(() => node.space.sh('ip rule del priority 99'));
    const own = {
      settings: { flows: [{ name: 'next door', from: a.address, to: b.address, protocol: 'tcp', port: PORT }] },
    };
    t.ok(await works(a, b.address));
    t.same((await flowsOf(t, layout, own)).blockages, []);
    t.match(await explain(t, layout, a, b), { verdict: 'works', unseen: [/the cloud's network/] });

    await node.space.sh(`ip rule del priority 100; ip rule add priority 100 from ${node.subnet} lookup 1`);
    t.ok(await fails(a, b.address), 'a rule that also takes what comes back is a fault');
    t.match((await flowsOf(t, layout, own)).blockages, [{ cause: { kind: 'wrong-interface' } }]);
  },
);

await t.test('a trace does not take leaving the node for success', options, async (t) => {
  const layout = await stageLayout(spaces, { tunnel: true });
  const {
    nodes: [node],
    pods: [a, b, far],
    outside,
  } = layout;
  async function traced(dst) {
    const { facts } = await layout.read(t, node);
    const packet = { src: a.address, dst, protocol: 'tcp', dport: PORT, in: a.veth };
    const { verdict, shown } = (await followOnward(facts, await trace((await facts.get(site)).space.model, packet)))
      .traced;
    return verdict === 'accept' ? verdict : `${verdict}: ${shown.decidedBy.text}`;
  }
  t.same([await traced(far.address), await traced(b.address), await traced('10.244.1.77')], Array(3).fill('accept'));
  await Promise.all([outside.sh('ip link set node1 down'), b.space.sh('ip addr flush dev eth0')]);
  t.match(await traced(far.address), /^drop: .*eth0 .* has no carrier/);
  t.match(await traced(b.address), /^drop: .*lost its address/);
});

await t.test("the needed flows follow a mark into the tunnel's outer packet", options, async (t) => {
  const layout = await stageLayout(spaces, { tunnel: true });
  const {
    nodes: [node],
    pods: [a, , far],
  } = layout;
  await node.space.sh('iptables-nft -t mangle -A FORWARD -j MARK --or-mark 0x80000');
  t.same((await flowsOf(t, layout)).blockages, [], 'a mark that nothing reads');
  await node.space.sh('iptables-nft -A OUTPUT -m mark --mark 0x80000 -j DROP');
  t.ok(await fails(a, far.address));
  const { blockages } = await flowsOf(t, layout);
  t.match(blockages, { length: 1, 0: { cause: { text: /OUTPUT -m mark --mark 0x80000 -j DROP/ } } });
  await node.space.sh(blockages[0].fix.remedy.commands.join('\n'));
  t.ok(await works(a, far.address), 'the remedy opens it');
});

await t.test('IPVS is not followed, and the pods behind it are still looked at', options, async (t) => {
  const layout = await stageLayout(spaces);
  const {
    nodes: [node],
    pods: [a, b],
  } = layout;
  await node.space.sh(`iptables-nft -t nat -F; iptables-nft -t nat -X; iptables-nft -F; iptables-nft -X
    ip link add kube-ipvs0 group 1 type bridge; ip addr add 10.96.0.50/32 dev kube-ipvs0`);
  // The kernel's list of virtual servers is a stand-in. The node has a listener of its own on that port.
  const servers = 'TCP  0A600032:1F90 rr\n  -> 0AF40106:1F90      Masq    1      0          0\n';
  const more = { host: { networkStatistics: (path) => (path === 'ip_vs' ? servers : undefined) } };
  t.match(await explain(t, layout, a, { address: '10.96.0.50' }, more), clear(/IPVS on node node1/));
  await b.space.serve(null);
  const { causes } = await explain(t, layout, a, { address: '10.96.0.50' }, more);
  t.match(causes, [{ kind: 'listener', pod: 'default/b1', destination: { address: b.address } }]);
});

await t.test('a snapshot holds all that the path needs of the pods', options, async (t) => {
  const layout = await stageLayout(spaces, { attachments: ['bridge', 'proxyArp'], tunnel: true });
  const [a, b, far, deaf] = layout.pods;
  await Promise.all([b.space.sh('ip addr flush dev eth0'), deaf.space.sh('iptables-legacy -A INPUT -j DROP')]);
  const replayed = layout.nodes.map(async (node) => {
    const [{ name, host }, recording] = [await layout.read(t, node), { baseline: {}, main: {} }];
    const recorder = recordingMachine({ open: () => host }, recording).open();
    await readAlwaysRecorded(recorder, new Facts(recorder, {}));
    const replay = replayMachine(JSON.parse(JSON.stringify(recording))).open();
    return { name, host: replay, facts: new Facts(replay, {}) };
  });
  const nodes = await Promise.all(replayed);
  t.match(await explainConnection(nodes, between(a, far)), { verdict: 'works' });
  t.match((await explainConnection(nodes, between(far, b))).causes, [{ kind: 'address', pod: 'default/b1' }]);
  t.match((await explainConnection(nodes, between(a, deaf))).causes, [{ kind: 'rule', pod: 'default/b2' }]);
});

// The chains have the names and the shape that Felix gives them.
await t.test('a Calico policy that denies a connection is named, and is not bypassed', options, async (t) => {
  const layout = await stageLayout(spaces);
  const {
    nodes,
    pods: [a, , far],
  } = layout;
  const rules = [
    '-N cali-pi-gnp/default-deny',
    '-N cali-tw-cali0a',
    '-A cali-tw-cali0a -j cali-pi-gnp/default-deny',
    '-A cali-tw-cali0a -j DROP',
    `-I FORWARD -d ${far.address} -j cali-tw-cali0a`,
  ];
  await nodes[1].space.sh(rules.map((rule) => `iptables-nft ${rule}`).join('; '));
  t.ok(await fails(a, far.address));
  const { causes } = await explain(t, layout, a, far);
  t.match(causes, { length: 1, 0: { kind: 'network-policy', remedy: { commands: undefined } } });
  t.equal(causes[0].evidence.at(-1).text, 'gnp/default-deny');
});

await t.test("a lost route to a peer's pods is named on a Calico node that has no other peer", options, async (t) => {
  const files = { '/etc/cni/net.d/10-lab.conflist': conflist('lab', calicoPlugin()) };
  const layout = await stageLayout(spaces);
  const {
    nodes: [node],
    pods: [a, , far],
  } = layout;
  async function summaries() {
    const asked = { ...between(a, far), pods: [{ address: far.address, node: 'node2' }] };
    const { causes } = await explainConnection([await layout.read(t, node, { files })], asked);
    return causes.map(({ summary }) => summary);
  }
  await node.space.sh('ip route del 10.244.2.0/24');
  t.ok(await fails(a, far.address));
  t.same(await summaries(), [], 'with no tunnel, the routers may know the way');
  await node.space.sh('ip link add vxlan.calico up type vxlan id 4096 dstport 4789');
  t.match(await summaries(), [/no route to the pods of node node2/]);
});

await t.test('a route that leads into the tunnel with no gateway is named, and not the tunnel', options, async (t) => {
  const layout = await stageLayout(spaces, { tunnel: true });
  const [node, [a, , far]] = [layout.nodes[0], layout.pods];
  const right = await node.space.sh('ip route show 10.244.2.0/24');
  await node.space.sh('ip route replace 10.244.2.0/24 dev overlay0');
  t.ok(await fails(a, far.address));
  const { causes } = await explain(t, layout, a, far);
  t.match(causes, { length: 1, 0: { kind: 'route', evidence: [{ text: /^10.244.2.0\/24 dev overlay0/ }] } });
  await node.space.sh(`ip route replace ${right}`);
  t.ok(await works(a, far.address));
});

await t.test("a VXLAN link's own `dev` does not bind the packets of its FDB entries", options, async (t) => {
  const layout = await stageLayout(spaces, { tunnel: true });
  const [node, [a, , far]] = [layout.nodes[0], layout.pods];
  await node.space.sh(`ip link del overlay0; ip link add spare group 1 up type bridge
    ${vxlan(layout.plan, node).replace('dev eth0', 'dev spare')}`);
  t.ok(await works(a, far.address));
  t.match(await explain(t, layout, a, far), { verdict: 'works' });
});

await t.test('a route by way of a pod that passes nothing on is named', options, async (t) => {
  const layout = await stageLayout(spaces);
  const [node, [a, b], outside] = [layout.nodes[0], layout.pods, { address: layout.plan.outside }];
  await node.space.sh(`ip route add ${outside.address} via ${b.address}`);
  await b.space.sh('sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.{all,eth0}.send_redirects=0');
  const looping = await explain(t, layout, a, outside);
  t.match(looping.causes, { length: 1, 0: { kind: 'route' } }, 'a pod that hands the packet back');
  await b.space.sh('ip link add vpn group 1 up type bridge; ip route add 198.51.100.0/24 dev vpn');
  t.same((await explain(t, layout, a, outside)).causes, [], 'a pod that has a way of its own');

  await b.space.sh('sysctl -qw net.ipv4.ip_forward=0');
  t.ok(await fails(a, outside.address));
  const { causes } = await explain(t, layout, a, outside);
  t.match(causes, { length: 1, 0: { kind: 'route', summary: `${outside.address} via ${b.address}` } });
  await node.space.sh(causes[0].remedy.commands.join('\n'));
  t.ok(await works(a, outside.address));
});
