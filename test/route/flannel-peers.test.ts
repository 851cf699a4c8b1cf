import { rmSync } from 'node:fs';
import t from 'tap';
import { runCheck } from '../../probes/inspect.ts';
import { flannelLink } from '../../probes/route/flannel-link.ts';
import { flannelPeers } from '../../probes/route/flannel-peers.ts';
import { podOverlap } from '../../probes/route/pod-overlap.ts';
import { eth0, flannel, link, nodeFacts, route, subnetEnv } from '../cni/nodes.ts';
import { needsRoot } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';
import { inspector, run } from '../proxy/inspector.ts';
import { chainPlugins } from '../proxy/portmap.ts';
import { stageFlannel } from './flannel.ts';

t.setTimeout(600_000);
const options = { skip: needsRoot('bridge', 'iptables-nft'), timeout: 300_000 };

for (const family of ['ipv4', 'ipv6']) {
  t.test(`VXLAN over ${family}`, options, async (t) => {
    const { lab, peer, api, problems } = await stageFlannel(t, flannelPeers, family);
    const { ip } = lab;
    const [link, gateway] = [family === 'ipv4' ? 'flannel.1' : 'flannel-v6.1', ip.peerSubnet.replace(/\/.*/, '')];
    t.same(await problems(), []);
    t.same(await problems(api(peer())), []);

    // Each is seen with the API server, and the first four also without it.
    const faults = [
      [`ip route del ${ip.peerSubnet}`, 'no route', true],
      [`ip neighbour del ${gateway} dev ${link}`, 'no neighbour entry', true],
      [`bridge fdb del 02:00:00:00:00:12 dev ${link} self`, 'no FDB entry', true],
      [`ip link set ${link} down`, 'no route; no neighbour entry', true],
      [
        `bridge fdb replace 02:00:00:00:00:12 dev ${link} dst ${ip.peer}9 self`,
        `its FDB entry leads to ${ip.peer}9, not ${ip.peer}`,
      ],
      [`bridge fdb replace 02:00:00:00:00:12 dev ${link} dst ${ip.peer} port 4789 self`, 'the port 4789, not 8472'],
      [`bridge fdb replace 02:00:00:00:00:12 dev ${link} dst ${ip.peer} vni 2 self`, 'the VNI 2, not 1'],
      [
        `ip neighbour replace ${gateway} lladdr 02:00:00:00:00:99 dev ${link}`,
        'its neighbour entry has 02:00:00:00:00:99, not 02:00:00:00:00:12',
      ],
    ];
    for (const [script, text, seenLocally] of faults) {
      await lab.node.sh(script);
      if (seenLocally) t.match(await problems(), [{ severity: 'critical' }], `${text}, with no API server`);
      const [problem] = await problems(api(peer()));
      t.match(
        problem,
        { severity: 'critical', summary: 'flannel has lost its routes to the pods of peer', evidence: [{ text }] },
        text,
      );
      await run(lab.node, problem.remedy.commands);
      t.same(await problems(api(peer())), []);
    }
    t.equal(await dial(lab.pod, ip.peerPod, 8080), 'ok', 'the remedies work');
  });
}

t.test('peers that come and go', options, async (t) => {
  const { lab, peer, api, problems } = await stageFlannel(t, flannelPeers, 'ipv4');
  const third = (more) =>
    peer({ name: 'third', subnet: '10.244.3.0/24', address: '10.77.0.13', mac: '02:00:00:00:00:13', ...more });
  const silent = {
    'a peer that has just joined': api(peer(), third({ age: 5000 })),
    'a peer that is not Ready': api(peer(), third({ ready: 'Unknown' })),
    'a peer whose flanneld has not registered': api(peer(), third({ address: '' })),
    'a backend that leaves routing to the cloud': api(peer(), third({ backend: 'alloc' })),
  };
  for (const [name, host] of Object.entries(silent)) t.same(await problems(host), [], name);

  const asked = [];
  const removed = { ...api(peer(), third()), apiNode: (name) => (asked.push(name), api(peer()).apiNode(name)) };
  const memory = new Map();
  t.same(
    [await problems(removed, memory), await problems(removed, memory)],
    [[], []],
    'a peer that left after the page was read',
  );
  t.same(
    asked.filter((name) => name === 'third'),
    ['third'],
    'it is asked for once',
  );

  const many = Array.from({ length: 8 }, (_, index) =>
    third({ name: `n${index}`, subnet: `10.244.${index + 3}.0/24` }),
  );
  t.match(await problems(api(peer(), ...many)), [
    { impact: { 3: '5 more nodes seem to be cut off too' }, remedy: { commands: [/crictl/] } },
  ]);

  await lab.node.sh('bridge fdb add 02:00:00:00:00:77 dev flannel.1 dst 10.77.0.12 self');
  t.same(await problems(), [], 'an old FDB entry');
  await lab.node.sh('ip route replace 10.244.2.0/24 via 10.77.0.12');
  t.same([await problems(), await problems(api(peer()))], [[], []], 'DirectRouting');
  await lab.node.sh('ip link set flannel.1 down; ip link set flannel.1 up');
  t.same(await problems(), [], 'the idle link that is left after a move to host-gw');
  await lab.node.sh('ip route del 10.244.2.0/24; ip link del flannel.1');
  t.same(await problems(api()), [], 'a cluster of one node');
  t.match(await problems(api(peer())), [{ evidence: [{ text: "flannel's VXLAN link is gone" }] }]);
  t.match(
    await problems(),
    [{ severity: 'critical', evidence: [{ text: /link is gone.* 10.244.2.5$/ }] }],
    'with no API server',
  );
});

t.test('flanneld beside a plain bridge config', options, async (t) => {
  const { lab, peer, api, problems } = await stageFlannel(t, flannelPeers, 'ipv4');
  chainPlugins(lab);
  await lab.node.sh('ip link del flannel.1');
  t.match(await problems(api(peer())), [{ evidence: [{ text: /link is gone/ }, { text: /no flannel.1/ }] }]);
  rmSync(`${lab.root}/run/flannel/subnet.env`);
  t.same(await problems(api(peer())), [], 'notes that a flannel of long ago left in the Nodes');
});

t.test('host-gw', options, async (t) => {
  const { lab, peer, api, problems } = await stageFlannel(t, flannelPeers, 'ipv4', 'bridge');
  const host = api(peer({ backend: 'host-gw' }));
  t.same(await problems(host), []);
  t.match(await problems(api(peer({ backend: 'host-gw', address: '10.77.0.22' }))), [
    { evidence: [{ text: /but the node is at 10.77.0.22$/ }] },
  ]);

  await lab.node.sh('ip link set eth0 down; ip link set eth0 up; ip route add default via 10.77.0.1');
  await run(lab.node, (await problems(host))[0].remedy.commands);
  t.same(await problems(host), [], 'the route that a flap of the uplink took is put back');
});

t.test('another network', options, async (t) => {
  const lab = await stageNode(t, { network: 'routed' });
  t.match(await inspector(lab.node, lab.root).judge(flannelPeers), { skipped: 'flannel is not in use' });
});

t.test('5,000 peers and 100,000 routes cost no more than in proportion', async (t) => {
  const third = (index) => `${index >> 8}.${index & 255}`;
  async function cpuFor(count) {
    const peers = Array.from({ length: count }, (_, index) => ({
      gateway: `10.${third(index + 256 * 128)}.0`,
      mac: `02:00:00:00:${third(index)}`,
      remote: `172.16.${third(index)}`,
    }));
    const facts = nodeFacts(t, {
      files: { ...flannel(), ...subnetEnv() },
      links: [eth0, link('flannel.1', 'vxlan', ['10.244.1.0/32'])],
      routes: [
        ...peers.map(({ gateway }) => route(`${gateway}/24`, 'flannel.1', gateway)),
        ...Array.from({ length: count * 19 }, (_, index) =>
          route(`${20 + (index >> 16)}.${third(index & 65535)}.0/24`, 'eth0', '10.77.0.1'),
        ),
      ],
      host: {
        neighbours: peers.map(({ gateway, mac }) => ({
          address: gateway,
          device: 'flannel.1',
          mac,
          states: ['PERMANENT'],
        })),
        tunnelEndpoints: peers.slice(1),
      },
    });
    const before = process.cpuUsage();
    const results = await Promise.all([flannelPeers, flannelLink, podOverlap].map((check) => runCheck(check, facts)));
    const { user } = process.cpuUsage(before);
    t.match(results, [
      { problems: [{ evidence: [{ text: 'no FDB entry' }] }] },
      { undecided: undefined },
      { undecided: undefined },
    ]);
    return user;
  }
  const [small, large] = [await cpuFor(500), await cpuFor(5000)];
  t.ok(
    large < small * 25,
    `ten times the peers cost ${Math.round(large / 1000)} ms against ${Math.round(small / 1000)} ms`,
  );
});
