import t from 'tap';
import { flannelPeers } from '../../probes/route/flannel-peers.ts';
import { writeTree } from '../lab/host.ts';
import { needsRoot } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';
import { standInApi } from '../proxy/api.ts';
import { HOUR, inspector, run } from '../proxy/inspector.ts';

t.setTimeout(600_000);
const options = { skip: needsRoot('bridge', 'iptables-nft'), timeout: 300_000 };

// The VXLAN links and their entries are real. flanneld's files and the Nodes that it annotates are stand-ins.
async function stageFlannel(t, family, network = 'vxlan') {
  const lab = await stageNode(t, { family, network });
  const { ip } = lab;
  const key = family === 'ipv4' ? 'FLANNEL' : 'FLANNEL_IPV6';
  writeTree(lab.root, {
    '/etc/cni/net.d/10-lab.conflist': JSON.stringify({
      cniVersion: '1.0.0',
      name: 'lab',
      plugins: [{ type: 'flannel' }],
    }),
    '/run/flannel/subnet.env': `${key}_NETWORK=${ip.clusterCidr}\n${key}_SUBNET=${ip.gateway}/${ip.subnetBits}\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n`,
  });
  function peer({
    name = 'peer',
    subnet = ip.peerSubnet,
    address = ip.peer,
    mac = '02:00:00:00:00:12',
    backend = 'vxlan',
    ready = 'True',
    age = HOUR,
  } = {}) {
    const annotations = {
      'flannel.alpha.coreos.com/backend-type': backend,
      [`flannel.alpha.coreos.com/${family === 'ipv4' ? 'public-ip' : 'public-ipv6'}`]: address,
      [`flannel.alpha.coreos.com/${family === 'ipv4' ? 'backend-data' : 'backend-v6-data'}`]: JSON.stringify({
        VNI: 1,
        VtepMAC: mac,
      }),
    };
    const conditions = [{ type: 'Ready', status: ready, lastTransitionTime: new Date(Date.now() - age).toISOString() }];
    return { kind: 'Node', metadata: { name, annotations }, spec: { podCIDRs: [subnet] }, status: { conditions } };
  }
  const node = inspector(lab.node, lab.root);
  const api = (...peers) => standInApi([peer({ name: 'node', subnet: ip.podSubnet, address: ip.node }), ...peers]);
  return { lab, peer, api, node, problems: (host, memory) => node.problems(flannelPeers, { host, memory }) };
}

for (const family of ['ipv4', 'ipv6']) {
  t.test(`VXLAN over ${family}`, options, async (t) => {
    const { lab, peer, api, problems } = await stageFlannel(t, family);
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
  const { lab, peer, api, problems } = await stageFlannel(t, 'ipv4');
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
  await lab.node.sh('ip route del 10.244.2.0/24; ip link del flannel.1');
  t.same(await problems(api()), [], 'a cluster of one node');
  t.match(await problems(api(peer())), [{ evidence: [{ text: "flannel's VXLAN link is gone" }] }]);
});

t.test('host-gw', options, async (t) => {
  const { lab, peer, api, problems } = await stageFlannel(t, 'ipv4', 'bridge');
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
