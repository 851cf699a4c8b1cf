// A staged node cannot see its pods' processes, so test/cluster/witness.test.ts has the cases with pods' sockets.
import t from 'tap';
import { stuckIn } from '../../probes/host/activity/syn-sent.ts';
import { liveMachine } from '../../probes/host/live.ts';
import { eventually, namespace, needsRoot } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';
import { inBackground, keepCalling, keepSending } from './traffic.ts';

t.setTimeout(300_000);

await t.test('reads the sockets of both byte orders', async (t) => {
  const row = (local, remote, state, resends) =>
    `   0: ${local}:9C40 ${remote}:01BB ${state} 00000001:00000000 01:00000064 0000000${resends}     0        0 1\n`;
  const socket = { source: '10.244.1.5', sport: 40000, address: '10.96.0.1', port: 443, resends: 3 };
  t.same(stuckIn(row('0501F40A', '0100600A', '02', 3), 'LE'), [socket]);
  t.same(stuckIn(row('0AF40105', '0A600001', '02', 3), 'BE'), [socket]);
  const ipv6 = { ...socket, address: 'fd00:96::1' };
  t.same(stuckIn(row('0000000000000000FFFF00000501F40A', '960000FD000000000000000001000000', '02', 3), 'LE'), [ipv6]);
  t.same(stuckIn(row('00000000000000000000FFFF0AF40105', 'FD000096000000000000000000000001', '02', 3), 'BE'), [ipv6]);
  t.same(
    stuckIn(row('0501F40A', '0100600A', '02', 0) + row('0501F40A', '0100600A', '01', 3), 'LE'),
    [],
    'a first SYN, and resent data',
  );
});

await t.test(
  "finds another namespace's stuck sockets in each cycle, and keeps few",
  { skip: needsRoot('nft') },
  async (t) => {
    const space = await namespace(t);
    await space.sh("nft 'table inet lab { chain in { type filter hook input priority 0; tcp dport 81 drop; }; }'");
    const machine = liveMachine({ hostRoot: '/' });
    const cycle = () => machine.open(AbortSignal.timeout(30_000)).stuckSockets(space.pid);
    t.same(await cycle(), []);
    const stop = await inBackground(
      space,
      `for (let n = 0; n < 400; n++) net.connect(81, '::1').on('error', () => {})`,
    );
    await eventually('the most that are kept', async () => (await cycle()).length === 50);
    t.match((await cycle())[0], { address: '::1', port: 81 });
    await stop();
    t.same(await cycle(), []);
  },
);

await t.test('on a staged node', { skip: needsRoot('iptables', 'conntrack') }, async (t) => {
  const { node, pod, peer, peerPod, controlPlane, ip, check } = await stageNode(t);
  const report = () => check('--only', 'witness.stuck-connections');
  const found = () => eventually('a finding', async () => (await report()).findings.at(0));
  /** The report of a pass that has traced a connection to this address. */
  const afterSeeing = (address) =>
    eventually(`a trace to ${address}`, async () => {
      const latest = await report();
      return (latest.findings.length > 0 || latest.checks[0].reason?.includes(address)) && latest;
    });
  t.afterEach(() => node.sh('conntrack -F 2>/dev/null'));

  await t.test("a rule that stops the node's own calls to some port", async (t) => {
    await node.sh('iptables -A OUTPUT -p tcp --dport 8080 -j DROP');
    t.teardown(await keepCalling(node, `${ip.peerPod}:8080`));
    t.equal(await dial(node, ip.peerPod, 8080, { wait: 300 }), 'timeout');
    const finding = await found();
    t.match(finding, {
      severity: 'warning',
      summary: /the node → 10.244.2.5:8080\/tcp/,
      subject: /--dport 8080 -j DROP/,
    });
    await node.sh(finding.remedy.commands.join('\n'));
    t.equal(await dial(node, ip.peerPod, 8080), 'ok');
    t.same((await report()).findings, []);
  });

  await t.test("calls to a peer's kubelet are lost, while its pods answer", async (t) => {
    await peer.sh('iptables -A INPUT -p tcp --dport 10250 -j DROP');
    t.teardown(() => peer.sh('iptables -F INPUT'));
    t.equal(await dial(node, ip.peer, 10250, { wait: 300 }), 'timeout');
    t.same((await report()).findings, [], 'a closed port that nothing waits for');
    t.teardown(await inBackground(node, `net.connect(10250, '${ip.peer}').on('error', () => {})`));
    t.match(await found(), { severity: 'warning', subject: `kubelet of ${ip.peer}` });
  });

  await t.test("a route hands one pod's packets to a gateway that is not there", async (t) => {
    await node.sh(`ip route add ${ip.peerPod} via 10.77.0.98`);
    t.teardown(await keepCalling(pod, `${ip.peerPod}:8080`));
    t.not(await dial(pod, ip.peerPod, 8080, { wait: 300 }), 'ok');
    const evidence = [{ text: `${ip.peerPod} via 10.77.0.98 dev eth0` }];
    t.match(await found(), { severity: 'warning', subject: 'neighbour 10.77.0.98', evidence });
    await node.sh(`ip route del ${ip.peerPod}`);
    t.equal(await dial(pod, ip.peerPod, 8080), 'ok');
  });

  await t.test('a dead server and one-way UDP', async (t) => {
    await peerPod.sh('iptables -A INPUT -p tcp --dport 5432 -j DROP');
    t.teardown(await keepCalling(pod, `${ip.peerPod}:5432`, '10.244.1.77:80', '10.77.0.99:80', '203.0.113.1:443'));
    for (const last of [1, 2, 3]) t.teardown(await keepSending(pod, `203.0.113.${last}`, 8125));
    t.teardown(await keepCalling(pod, `${ip.apiService}:443`));
    t.same((await afterSeeing(`${ip.peerPod}:5432`)).findings, []);
  });

  await t.test('a server with no route back to pods answers the node, and nothing masquerades', async (t) => {
    await controlPlane.sh(
      `ip address add 192.0.2.1/32 dev lo; ip rule add from 192.0.2.1 to ${ip.clusterCidr} blackhole`,
    );
    t.equal(await dial(pod, '192.0.2.1', 6443, { wait: 300 }), 'timeout');
    for (const caller of [pod, node]) t.teardown(await keepCalling(caller, '192.0.2.1:6443'));
    t.match(await found(), { subject: 'IPv4 egress', severity: 'warning', summary: /masqueraded/ });
  });

  await t.test('all egress fails beyond the node, while the API server answers', async (t) => {
    await node.sh(`iptables -t nat -A POSTROUTING -s ${ip.clusterCidr} ! -d 10.0.0.0/8 -j MASQUERADE`);
    await controlPlane.sh('ip address add 203.0.113.9/32 dev lo; ip route add blackhole default');
    // This stream was answered before the outage, and its pod goes on sending.
    const echo = `const it = dgram.createSocket('udp4').bind(4500, '203.0.113.9');
      it.on('message', (data, { port, address }) => it.send(data, port, address))`;
    const stopEcho = await inBackground(controlPlane, echo);
    t.teardown(await keepSending(pod, '203.0.113.9', 4500));
    await eventually('the stream', () => node.sh('conntrack -L -p udp --dport 4500 | grep ASSURED'));
    await stopEcho();
    await controlPlane.sh('ip address delete 203.0.113.9/32 dev lo');
    t.teardown(await keepCalling(pod, `${ip.apiService}:443`, ...[1, 2, 3].map((last) => `203.0.113.${last}:443`)));
    const finding = await found();
    t.match(finding, { subject: 'egress', severity: 'warning' });
    t.match(finding.evidence.find(({ source }) => source === 'works beside it').text, ip.apiService);

    await controlPlane.sh('ip address add 203.0.113.4/32 dev lo');
    t.teardown(await keepCalling(pod, '203.0.113.4:6443'));
    await t.resolves(
      eventually('one working server to clear it', async () => (await report()).findings.length === 0, 20),
    );
  });

  await t.test("all of a peer's pods fail", async (t) => {
    await peer.sh('iptables -A FORWARD -j DROP');
    t.teardown(await keepCalling(pod, ...[5, 6, 7].map((last) => `10.244.2.${last}:8080`)));
    t.same((await afterSeeing('10.244.2.')).findings, [], 'that is no finding while the peer may be down');
    t.teardown(await inBackground(peer, 'net.createServer((it) => it.end()).listen(10250)'));
    t.teardown(await keepCalling(node, `${ip.peer}:10250`));
    t.match(await found(), { subject: `pods of ${ip.peer}`, severity: 'warning' });
    await node.sh('iptables -N KUBE-ROUTER-FORWARD; iptables -A FORWARD -j KUBE-ROUTER-FORWARD');
    t.same((await report()).findings, [], 'nor is it one where NetworkPolicy on the peer may be the reason');
  });
});
