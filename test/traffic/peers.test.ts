import t from 'tap';
import { needsRoot } from '../lab/namespace.ts';
import { dial } from '../lab/node.ts';
import { denyByPolicy, filter, lines, namePod, stageProbed, standings } from './lab.ts';

const skip = needsRoot('iptables', 'nft');
const ONLY = 'traffic.peers';
t.setTimeout(300_000);
t.jobs = 3;

const podToPod = (lab) => dial(lab.secondPod, lab.ip.peerPod, 8080, { wait: 500 });

for (const [name, options] of [
  ['from the probe pod', {}],
  ['with no probe pod', { probePod: false }],
  ['over IPv6', { family: 'ipv6' }],
]) {
  t.test(`the tunnel's port is dropped between the nodes, seen ${name}`, { skip }, async (t) => {
    const lab = await stageProbed(t, { network: 'vxlan', ...options });
    const healthy = await lab.look(ONLY);
    t.match(healthy, { status: 'ok', reason: /answers through the pod network/ });
    const byPod = options.probePod === false ? 'traced' : 'proven';
    for (const row of [
      'tunnel proven',
      'node-api proven',
      'kubelet traced',
      `pod-api ${byPod}`,
      `dns ${byPod}`,
      `to-remote-pod ${byPod}`,
    ])
      t.ok(standings(healthy).includes(row), row, { flows: healthy.flows });
    t.equal(/no probe pod runs here/.test(healthy.reason), options.probePod === false);

    await lab.between('udp dport 8472 drop');
    t.equal(await podToPod(lab), 'timeout');
    const broken = await lab.look(ONLY);
    t.match(broken.findings, [
      { severity: 'warning', summary: /reach each other, and UDP 8472 between them does not/ },
    ]);
    t.match(lines(broken.findings[0]), /20261\/tcp: 3 answered[^]*timeout[^]*ruled out: no rule/);
    t.ok(standings(broken).includes('tunnel fails'));
  });
}

t.test('names the layer that fails', { skip }, async (t) => {
  const lab = await stageProbed(t);
  const { ip } = lab;
  await lab.between(`ip daddr ${ip.peerSubnet} drop`);
  t.equal(await podToPod(lab), 'timeout');
  t.match((await lab.look(ONLY)).findings, [{ severity: 'warning', remedy: { text: /source and destination check/ } }]);

  await lab.between('tcp flags syn numgen inc mod 3 == 0 drop');
  t.match((await lab.look(ONLY)).findings, [{ severity: 'warning', summary: /^About [34]0% of the probes/ }]);
  await lab.between();

  await lab.node.sh(`iptables -I FORWARD -d ${ip.peerSubnet} -j DROP`);
  const [cause, ...effects] = (await lab.look(`${ONLY},firewall`)).findings;
  t.match(effects, [{ check: ONLY, causedBy: cause.id, summary: /though the node itself can/ }]);
  t.match(lines(effects[0]), /-j DROP/);
});

t.test('a peer that has lost its route back is not blamed on this node', { skip }, async (t) => {
  const lab = await stageProbed(t);
  await lab.peer.sh(`ip route del ${lab.ip.podSubnet}; ip route del default`);
  t.equal(await podToPod(lab), 'timeout');
  t.match(await lab.look(ONLY), {
    status: 'ok',
    findings: [{ severity: 'info', remedy: { text: /^Nothing needs changing here/ } }],
  });
});

t.test('stays quiet', { skip }, async (t) => {
  const lab = await stageProbed(t, { network: 'vxlan' });
  const quiet = async (what, reason) => {
    const report = await lab.look(ONLY);
    t.same(report.findings, [], what);
    t.match(report, { status: 'ok', reason }, what);
  };
  await filter(lab.peer, 'inet', 'input', ['udp dport 8472 accept', 'meta l4proto tcp drop']);
  await quiet("a firewall on the peer's own ports", /answers through/);
  await filter(lab.peer, 'inet', 'input', []);

  await filter(lab.node, 'inet', 'output', ['tcp dport 20261 drop']);
  await quiet("closed egress for the node's own calls", /answers through/);
  await filter(lab.node, 'inet', 'output', []);

  await denyByPolicy(lab.node, `-s ${lab.ip.pod}`, `-d ${lab.ip.pod}`);
  await denyByPolicy(lab.peer, `-d ${lab.ip.peerPod}`);
  await quiet('default-deny on both nodes', /answers through/);

  await lab.peer.sh('ip link set eth0 down');
  await quiet('a peer that is down', /is down, starting or gone/);
});

t.test("never sends from another's pod", { skip }, async (t) => {
  const lab = await stageProbed(t, { probePod: false });
  await namePod(lab, 'tenant', 'nodenet-probe-x7k2p');
  await filter(lab.pod, 'inet', 'output', ['meta l4proto { tcp, udp } counter']);
  t.match((await lab.look(`${ONLY},traffic,dns`)).reason, /no probe pod runs here/);
  t.match(await lab.pod.sh('nft list ruleset'), /packets 0 /);
});
