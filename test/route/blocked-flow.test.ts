import t from 'tap';
import { blockedFlow as blockedByFirewall } from '../../probes/firewall/blocked-flow.ts';
import { blockedFlow } from '../../probes/route/blocked-flow.ts';
import { needsRoot } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';
import { inspector, run } from '../proxy/inspector.ts';

t.setTimeout(600_000);
const options = { skip: needsRoot('iptables-nft'), timeout: 300_000 };

for (const family of ['ipv4', 'ipv6']) {
  t.test(`a bridged node, ${family}`, options, async (t) => {
    const lab = await stageNode(t, { family });
    const node = inspector(lab.node, lab.root);
    const { ip } = lab;
    const cmd = family === 'ipv4' ? 'ip' : 'ip -6';
    const toApi = [lab.pod, ip.apiService, 443];
    const toPod = [lab.node, ip.pod, 8080];

    await lab.node.sh(`${cmd} route add blackhole ${ip.clusterCidr}
      ${cmd} route add unreachable default table 7; ${cmd} rule add priority 70 fwmark 7 lookup 7`);
    t.same(await node.problems(blockedFlow), [], 'a wider blackhole, and a table that no flow meets');
    await lab.node.sh(`${cmd} route del blackhole ${ip.clusterCidr}`);

    await lab.node.sh(`${cmd} rule add priority 100 lookup local; ${cmd} rule del priority 0`);
    t.same(await node.problems(blockedFlow), [], 'the local rule at another priority');
    await lab.node.sh(`${cmd} rule add priority 0 lookup local; ${cmd} rule del priority 100`);

    const faults = [
      [
        `${cmd} route add blackhole ${ip.controlPlane}`,
        toApi,
        /^The route "blackhole .*" stops pods from reaching the API server/,
      ],
      [`${cmd} route add prohibit ${ip.controlPlane}`, toApi, /^The route "prohibit /],
      [
        `${cmd} route add ${ip.controlPlane} dev lo`,
        toApi,
        /^The route ".* dev lo.*" stops pods from reaching the API/,
      ],
      [
        `${cmd} rule add priority 90 to ${ip.controlPlane} unreachable`,
        toApi,
        /^The routing rule "90: from all to .* unreachable" stops/,
      ],
      [
        `${cmd} rule add priority 100 lookup local; ${cmd} rule del priority 0; ${cmd} rule del priority 100`,
        [lab.controlPlane, ip.node, 10250],
        /^No routing rule leads to the local table, so the node does not accept packets for its own address/,
      ],
      [
        `${cmd} route add ${ip.controlPlane} dev cni0`,
        toApi,
        /^The route ".* dev cni0.*" stops pods from reaching the API/,
      ],
      [`${cmd} route add ${ip.controlPlane} dev veth0b`, toApi, /^The route ".* dev veth0b.*" stops/],
      [`${cmd} route add ${ip.pod} via ${ip.secondPod}`, toApi, /^The route ".* via .* dev cni0.*" stops/],
      [`${cmd} rule del priority 32766`, toApi, /^The lack of the routing rule "32766: from all lookup main"/],
      [`${cmd} route del ${ip.podSubnet}`, toPod, new RegExp(`^The missing route to ${ip.podSubnet} on cni0 stops`)],
      [`${cmd} route add ${ip.pod} via ${ip.controlPlane}`, toPod, /^The route ".* via .* dev eth0.*" stops/],
      [
        `${cmd} route add default via ${ip.controlPlane} table 52; ${cmd} rule add priority 5270 lookup 52`,
        toPod,
        /^The routing rule "5270: from all lookup 52", with its route "default via/,
      ],
    ];
    for (const [script, flow, summary] of faults) {
      await lab.node.sh(script);
      t.not(await dial(...flow, { wait: 300 }), 'ok', script);
      const problems = await node.problems(blockedFlow);
      t.match(problems, { length: 1, 0: { summary } });
      await run(lab.node, problems[0].remedy.commands);
      t.same(await node.problems(blockedFlow), []);
      t.equal(await dial(...flow), 'ok', 'the remedy works');
    }
  });
}

for (const [priority, summary] of [
  [0, /^No routing rule leads to the local table/],
  [32766, /^The lack of the routing rule "32766/],
])
  t.test(`the routing rule ${priority} is missed only where the kernel misses it`, options, async (t) => {
    const lab = await stageNode(t);
    const node = inspector(lab.node, lab.root);
    // The first change does no harm on newer kernels, and the second makes it do harm on all.
    for (const change of [`ip rule del priority ${priority}`, 'ip rule add priority 70 fwmark 7 lookup 7']) {
      await lab.node.sh(change);
      const fails = (await dial(lab.controlPlane, lab.ip.node, 10250, { wait: 1000 })) !== 'ok';
      t.equal((await node.problems(blockedFlow)).length > 0, fails, change);
    }
    t.match(await node.problems(blockedFlow), [{ summary }]);
  });

t.test('a route or a rule for one pod, which no other flow is traced for', options, async (t) => {
  const lab = await stageNode(t);
  const { ip, pod, secondPod } = lab;
  const node = inspector(lab.node, lab.root);
  const problems = async () => [...(await node.problems(blockedFlow)), ...(await node.problems(blockedByFirewall))];
  const far = '10.244.2.77';
  await lab.peerPod.sh(`ip address add ${far}/24 dev eth0`);

  await lab.node.sh(`ip route add ${far} via ${ip.controlPlane}; ip route add ${ip.pod} via ${ip.gateway}
    ip route add 192.168.7.0/24 via ${ip.secondPod}; ip route add unreachable 203.0.113.7
    iptables -A FORWARD -s ${ip.secondPod} -p tcp --dport 25 -j REJECT; iptables -A FORWARD -d 203.0.113.8 -j DROP`);
  for (const from of [pod, secondPod]) t.equal(await dial(from, far, 8080), 'ok');
  t.same(await problems(), [], 'other ways that work, a pod that routes, a closed port and blocked outside hosts');
  await lab.node.sh(`ip route del ${far}`);

  for (const script of [
    `ip route add unreachable ${far}`,
    `ip rule add priority 90 from ${ip.secondPod} prohibit`,
    `iptables -I FORWARD -d ${far} -j REJECT`,
  ]) {
    await lab.node.sh(script);
    t.not(await dial(secondPod, far, 8080, { wait: 300 }), 'ok', script);
    const found = await problems();
    t.match(found, { length: 1, 0: { severity: 'warning', summary: 'stops the traffic of one pod' } });
    await run(lab.node, found[0].remedy.commands);
    t.same(await problems(), []);
    t.equal(await dial(secondPod, far, 8080), 'ok', 'the remedy works');
  }
});

t.test('a routed node', options, async (t) => {
  const lab = await stageNode(t, { network: 'routed' });
  const node = inspector(lab.node, lab.root);
  await lab.node.sh('ip route add blackhole 10.244.1.0/24 proto bird');
  t.same(await node.problems(blockedFlow), [], "a blackhole like Calico's for its own block");

  await lab.node.sh('ip route del 10.244.1.5');
  const [lost] = await node.problems(blockedFlow);
  t.same(
    lost.remedy.commands,
    ['ip route replace 10.244.1.5 dev cali0a'],
    'the route is put back, and the blackhole stays',
  );
  await run(lab.node, lost.remedy.commands);
  t.same(await node.problems(blockedFlow), []);

  await lab.node.sh('ip route del local 10.77.0.11 table local');
  const [deaf] = await node.problems(blockedFlow);
  t.match(deaf.summary, /^The local table has lost a route/);
  await run(lab.node, deaf.remedy.commands);
  t.equal(await dial(lab.controlPlane, '10.77.0.11', 10250), 'ok');

  await lab.node.sh('ip route del default; ip route del 10.244.2.0/24');
  t.match(await node.problems(blockedFlow), { length: 1, 0: { summary: /^The lack of a default route stops/ } });
});

t.test("a node with other networks beside the cluster's", options, async (t) => {
  const lab = await stageNode(t, { network: 'vxlan' });
  const node = inspector(lab.node, lab.root);

  await lab.node.sh('ip route add 10.244.2.5 via 10.77.0.12 proto bird');
  t.same(await node.problems(blockedFlow), [], "an address that Calico has lent from another node's block");
  await lab.node.sh(`ip route del 10.244.2.5
    ip link add vpn0 type veth peer name vpn1; ip link set vpn0 up; ip link set vpn1 up`);

  const faults = {
    "a route takes a Service's endpoint on another node": [
      'ip route add 10.244.2.0/25 dev vpn0',
      [lab.pod, lab.ip.dnsService, 53],
    ],
    "an idle bridge's network holds the API server": [
      'ip link set vpn1 down; ip addr add 10.77.0.2/30 dev vpn0',
      [lab.pod, lab.ip.apiService, 443],
    ],
  };
  for (const [name, [script, flow]] of Object.entries(faults)) {
    await lab.node.sh(script);
    const problems = await node.problems(blockedFlow);
    t.match(problems, { length: 1, 0: { remedy: { commands: [/^ip route del .* dev vpn0/] } } }, name);
    await run(lab.node, problems[0].remedy.commands);
    t.equal(await dial(...flow), 'ok', 'the remedy works');
  }

  await lab.node.sh('ip addr add 10.244.1.100/25 dev eth0');
  const problems = await node.problems(blockedFlow);
  t.match(problems, { length: 1, 0: { summary: /^The network 10.244.1.0\/25 on eth0, which holds 10.244.1.5,/ } });
  t.same(problems[0].remedy.commands, [], 'the route to a network that is in use is not deleted');
});
