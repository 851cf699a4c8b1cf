import t from 'tap';
import { damagedRules } from '../../probes/proxy/damaged-rules.ts';
import { eventually } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';
import { inspector } from './inspector.ts';
import { coreServices, needsKubeProxy, service, startKubeProxy } from './kube-proxy.ts';

t.setTimeout(600_000);

const here = (address) => ({ addresses: [address], nodeName: 'node' });
const port = (nodePort) => [['http', 'TCP', 80, 8080, nodePort]];

/** A Service of each kind whose rules have a shape of their own. */
function services(ip, pair = [here(ip.secondPod), ip.peerPod]) {
  const at = (host) => ip.apiService.slice(0, -1) + host;
  const [external, balancer, range] =
    ip.hostBits === 32 ? ['192.0.2.7', '192.0.2.8', '192.0.2.0/24'] : ['2001:db8::7', '2001:db8::8', '2001:db8::/64'];
  const local = { type: 'NodePort', externalTrafficPolicy: 'Local' };
  const [balanced, slice] = service('shop/balanced', at(27), port(30085), [ip.peerPod], {
    type: 'LoadBalancer',
    loadBalancerSourceRanges: [range],
    externalIPs: [external],
  });
  return [
    ...coreServices(ip),
    ...service('shop/web', at(20), port(30080), [ip.peerPod], { type: 'NodePort' }),
    ...service('shop/pair', at(21), port(), pair),
    ...service('shop/empty', at(22), port(30081), [], { type: 'NodePort' }),
    ...service('shop/sticky', at(23), port(), pair, {
      sessionAffinity: 'ClientIP',
      sessionAffinityConfig: { clientIP: { timeoutSeconds: 60 } },
    }),
    ...service('shop/near', at(24), port(30082), pair, { ...local, internalTrafficPolicy: 'Local' }),
    ...service('shop/far', at(25), port(30083), [ip.peerPod], local),
    ...service('shop/none-here', at(26), port(30084), [ip.peerPod], {
      type: 'NodePort',
      internalTrafficPolicy: 'Local',
    }),
    { ...balanced, status: { loadBalancer: { ingress: [{ ip: balancer }] } } },
    slice,
  ];
}

// Each fault is an edit of the saved rules: [what, from, to, the summary, the connection that then fails].
const faults = {
  iptables: [
    ["a ClusterIP's rule", /^-A KUBE-SERVICES .*shop\/web.*\n/m, '', /shop\/web .* from its ClusterIP/, 'web'],
    ["a ClusterIP's port", /(^-A KUBE-SERVICES .*shop\/web.*--dport) 80/m, '$1 81', /ClusterIP, 10.96.0.20:80/, 'web'],
    ['a Service with no NodePort', /^-A KUBE-SERVICES .*shop\/pair.*\n/m, '', /shop\/pair .* from its ClusterIP/],
    ["a NodePort's rule", /^-A KUBE-NODEPORTS .*shop\/web.*\n/gm, '', /KUBE-EXT-.* from its NodePort/, 'nodePort'],
    ['the only endpoint', /^-A KUBE-SVC.*shop\/web:http ->.*\n/m, '', /shop\/web/, 'web'],
    [
      'the first of two endpoints',
      /^-A KUBE-SVC.*shop\/pair:http -> 10.244.1.*\n/m,
      '',
      /KUBE-SEP-.* from its Service/,
    ],
    ['the last of two endpoints', /^-A KUBE-SVC.*shop\/pair:http -> 10.244.2.*\n/m, '', /shop\/pair/],
    ['a DNAT rule', /^-A KUBE-SEP.*shop\/web.*DNAT.*\n/m, '', /lost its DNAT rule/, 'web'],
    ["a DNAT's target", /(^-A KUBE-SEP.*shop\/web.*) 10.244.2.5/m, '$1 10.244.2.9', /made for 10.244.2.5:8080/, 'web'],
    ['a foreign rule', /^-A (KUBE-SEP\S+) .*shop\/web.*DNAT/m, '-A $1 -j RETURN\n$&', /did not write/, 'web'],
    ["a NodePort's mark", /^-A KUBE-EXT.*shop\/web.*MASQ\n/m, '', /KUBE-EXT-.* masquerade rule/, 'nodePort'],
    [
      "a hairpin's address",
      /(^-A KUBE-SEP\S+ -s) 10.244.2.5(.*shop\/web)/m,
      '$1 10.244.2.6$2',
      /masquerade rule for 10.244.2.5/,
    ],
    [
      'an early return',
      /^-A KUBE-POSTROUTING -j MARK.*/m,
      '-A KUBE-POSTROUTING -j RETURN',
      /lets packets past/,
      'nodePort',
    ],
    [
      "a NodePort's rule, beside the one for loopback",
      /^-A KUBE-NODEPORTS(?= -p.*shop\/web)/gm,
      '$& -d 127.0.0.0/8',
      /its NodePort, 30080/,
      'nodePort',
    ],
    ['the mark', /^-A KUBE-MARK-MASQ .*\n/m, '', /KUBE-MARK-MASQ no longer marks/, 'nodePort'],
    ['the masquerade', /^-A KUBE-POSTROUTING .*MASQUERADE.*\n/m, '', /KUBE-POSTROUTING has lost its masq/, 'nodePort'],
    ['the test of the mark', /^-A KUBE-POSTROUTING .*RETURN\n/m, '', /its test of the mark/],
    ['the jump to the masquerade', /^-A POSTROUTING .*\n/m, '', /nat\/POSTROUTING has lost its jump/, 'nodePort'],
    ['the jump to the NodePorts', /^-A KUBE-SERVICES .*NODEPORTS\n/m, '', /leads to KUBE-NODEPORTS/, 'nodePort'],
  ],
  nftables: [
    [
      "a ClusterIP's element",
      /10.96.0.20 \. tcp \. 80 : goto [^\s,]+,\s*/,
      '',
      /shop\/web .* from its ClusterIP/,
      'web',
    ],
    ["a NodePort's element", /tcp \. 30080 : goto [^\s,]+,\s*/, '', /shop\/web .* from its NodePort/, 'nodePort'],
    ['the choice of an endpoint', /numgen .*shop\/web.*/, '', /shop\/web/, 'web'],
    ['a DNAT rule', /(chain endpoint-\S+shop\/web[^}]*)meta l4proto.*/, '$1', /lost its DNAT rule/, 'web'],
    [
      "a DNAT's target",
      /(chain endpoint-\S+shop\/web[^}]*to) 10.244.2.5/,
      '$1 10.244.2.9',
      /made for 10.244.2.5/,
      'web',
    ],
    ["a NodePort's mark", /(chain external-\S+shop\/web[^}]*)jump mark-for\S+/, '$1', /masquerade rule/, 'nodePort'],
    ['the number of endpoints', /mod 1(?= .*shop\/web)/, 'mod 2', /lost one of its endpoints/],
    ["an endpoint's number", /\{ 0(?= .*shop\/web)/, '{ 1', /lost one of its endpoints/, 'web'],
    ['a hairpin', /(chain endpoint-\S+shop\/web[^}]*)ip saddr.*/, '$1', /masquerade rule for 10.244.2.5/],
    ['the mark', /meta mark set meta mark \| .*/, '', /mark-for-masquerade no longer marks/, 'nodePort'],
    ['the masquerade', /masquerade fully-random/, '', /masquerading has lost its masquerade/, 'nodePort'],
    ['the jump to the masquerade', /jump masquerading/, '', /nat-postrouting has lost its jump/, 'nodePort'],
    ['the jump to the Services', /(chain nat-prerouting[^}]*)jump services/, '$1', /nat-prerouting has lost/, 'web'],
    ['the lookup of ClusterIPs', /.*vmap @service-ips/, '', /leads to service-ips/, 'web'],
    ['the lookup of NodePorts', /.*vmap @service-nodeports/, '', /leads to service-nodeports/, 'nodePort'],
    ["the node's address", /(set nodeport-ips[^}]*)elements = .*/, '$1', /nodeport-ips holds no address/, 'nodePort'],
  ],
};

const tools = {
  iptables: { save: 'iptables-save -t nat', restore: 'iptables-restore' },
  nftables: { save: 'echo delete table ip kube-proxy; nft list table ip kube-proxy', restore: 'nft -f -' },
};

for (const [mode, { save, restore }] of Object.entries(tools)) {
  t.test(`the real kube-proxy in ${mode} mode`, { skip: needsKubeProxy(), timeout: 300_000 }, async (t) => {
    const lab = await stageNode(t, { proxy: 'none' });
    const node = inspector(lab.node, lab.root);
    const { publish } = await startKubeProxy(t, lab, { mode, objects: services(lab.ip) });
    const connections = {
      web: (wait) => dial(lab.pod, '10.96.0.20', 80, { wait }),
      nodePort: (wait) => dial(lab.controlPlane, lab.ip.node, 30080, { wait }),
    };
    t.same(await node.problems(damagedRules), [], 'whole rules');
    for (const [name, connect] of Object.entries(connections)) t.equal(await connect(), 'ok', name);

    const saved = `${await lab.node.sh(save)}\n`;
    for (const [what, from, to, summary, connection] of faults[mode]) {
      await lab.node.sh(restore, { input: saved.replace(from, to) });
      if (connection) t.not(await connections[connection](200), 'ok', `${what}: the connection fails`);
      const remedy = { commands: ['systemctl restart kube-proxy'] };
      t.match(await node.problems(damagedRules), { length: 1, 0: { severity: 'warning', summary, remedy } }, what);
    }
    await lab.node.sh(restore, { input: saved });

    publish(services(lab.ip, []));
    await eventually('the sync', async () => (await dial(lab.pod, '10.96.0.21', 80)) === 'ECONNREFUSED');
    t.same(await node.problems(damagedRules), [], 'the chains of endpoints that have gone');
  });

  t.test(`the same over IPv6 in ${mode} mode`, { skip: needsKubeProxy(), timeout: 300_000 }, async (t) => {
    const lab = await stageNode(t, { proxy: 'none', family: 'ipv6' });
    const node = inspector(lab.node, lab.root);
    await startKubeProxy(t, lab, { mode, objects: services(lab.ip) });
    t.same(await node.problems(damagedRules), []);
    const inIpv6 = (line) => line.replace('iptables', 'ip6tables').replaceAll(' ip ', ' ip6 ');
    const edited = (await lab.node.sh(inIpv6(save))).replace('::5]:8080\n', '::9]:8080\n');
    await lab.node.sh(inIpv6(restore), { input: `${edited}\n` });
    t.match(await node.problems(damagedRules), [{ summary: /but was made for \[fd00:244:0:2::5\]:8080$/ }]);
  });
}
