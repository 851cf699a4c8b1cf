import t from 'tap';
import { listen } from '../lab/node.ts';
import { expectConnections, expectMended, expectQuiet, firewallLab, linesOf, onKernel, withRules } from './scenario.ts';

const REJECT = '-j REJECT --reject-with icmp-host-prohibited';
const forwarded = (result) => ({ api: result, dns: result, toPeerPod: result, fromPeerPod: result });

for (const proxy of ['iptables-nft', 'iptables-legacy']) {
  await t.test(`a stock firewall in ${proxy}`, onKernel(), async (t) => {
    const lab = await firewallLab(t, { proxy });
    const { flows } = await expectQuiet(t, lab, 'an open node raises nothing');
    t.same(
      flows.map(({ kind, label, status }) => `${kind}: ${label} ${status}`),
      [
        'pod-api: pod → 10.96.0.1:443/tcp passes',
        'node-api: node → 10.96.0.1:443/tcp passes',
        'dns: pod → 10.96.0.10:53/udp passes',
        'dns-tcp: pod → 10.96.0.10:53/tcp passes',
        'probe: node → 10.244.1.5 (any port) passes',
        'to-remote-pod: pod → 10.244.2.5 (any port) passes',
        'from-remote-pod: pod on another node → 10.244.1.5 (any port) passes',
        'kubelet: control plane → 10.77.0.11:10250/tcp passes',
        'egress: pod → the outside passes',
      ],
    );

    await withRules(
      lab,
      [`${proxy} -A FORWARD ${REJECT}`, `${proxy} -A FORWARD -s 10.244.0.0/16 -j ACCEPT`],
      async () => {
        await expectConnections(t, lab, { nodeApi: 'ok' }, 'the node itself reaches the Service');
        const problems = await expectMended(t, lab, {
          broken: forwarded('EHOSTUNREACH'),
          closed: { peerToPod: 'EHOSTUNREACH' },
        });
        t.equal(problems.length, 1, 'one rule is one finding');
        t.match(problems[0], {
          severity: 'critical',
          subject: `${proxy} filter/FORWARD: -A FORWARD ${REJECT}`,
          summary: 'A REJECT rule in filter/FORWARD stops pods from reaching the API server',
          impact: { 0: "pod → 10.96.0.1:443/tcp fails with 'no route to host'", length: 6 },
          evidence: [{ source: `${proxy} filter/FORWARD rule 3`, text: `-A FORWARD ${REJECT}` }, { text: /^unknown/ }],
          remedy: {
            text: 'Allow these:\n- 6443/tcp from 10.244.0.0/16 to 10.77.0.1\n- traffic from 10.244.0.0/16 to 10.244.0.0/16\n',
          },
        });
        t.match(problems[0].path.map(({ text }) => text).join('\n'), /DNAT[^]*REJECT/, 'the path leads to the rule');
      },
    );

    await withRules(lab, [`${proxy} -P FORWARD DROP`], async () => {
      t.match(await expectMended(t, lab, { broken: forwarded('timeout'), closed: { peerToPod: 'timeout' } }), {
        length: 1,
        0: {
          summary: 'The DROP policy of filter/FORWARD stops pods from reaching the API server',
          impact: ["pod → 10.96.0.1:443/tcp fails with 'i/o timeout'"],
          evidence: [{ text: '-P FORWARD DROP' }],
        },
      });
    });
  });
}

await t.test('the command reports it, also from a snapshot, and the finding keeps its id', onKernel(), async (t) => {
  const lab = await firewallLab(t);
  await lab.run(`iptables-nft -A FORWARD ${REJECT}`);
  const snapshot = `${lab.root}/snapshot`;
  await lab.node.nodenet(['snapshot', snapshot, '--host-root', lab.root]);
  await lab.run('iptables-nft -I FORWARD -p icmp -j ACCEPT');
  const [live, replayed] = await Promise.all([
    lab.check('--only', 'firewall'),
    lab.node.check('--from', snapshot, '--only', 'firewall'),
  ]);
  t.match(live, {
    status: 'critical',
    findings: [{ check: 'firewall.blocked-flow', evidence: [{ source: /rule 4$/ }] }],
  });
  t.match(replayed.findings, [
    { id: live.findings[0].id, evidence: [{ source: /rule 3$/ }], remedy: { commands: { length: 2 } } },
  ]);
});

await t.test('the fault that stops packets now is ranked above one that waits behind it', onKernel(), async (t) => {
  const lab = await firewallLab(t);
  await lab.run(`iptables-nft -A FORWARD ${REJECT}`, 'sysctl -qw net.ipv4.ip_forward=0');
  t.match((await lab.check('--only', 'firewall,sysctl.ip-forward')).findings, [
    { check: 'sysctl.ip-forward' },
    { check: 'firewall.blocked-flow', summary: /waits behind/ },
  ]);
});

await t.test('rules of every kind', onKernel(), async (t) => {
  const lab = await firewallLab(t, { dns: ['peerPod', 'secondPod'] });
  const ipt = 'iptables-nft';
  const nft = (chain) => `nft 'table inet host { ${chain}; }'`;
  const cases = {
    'the kubelet port is rejected': {
      rules: [`${ipt} -A INPUT -m state --state ESTABLISHED,RELATED -j ACCEPT`, `${ipt} -A INPUT ${REJECT}`],
      broken: { kubelet: 'EHOSTUNREACH' },
      closed: { peerToKubelet: 'EHOSTUNREACH', podToKubelet: 'EHOSTUNREACH' },
      found: [
        {
          summary: /stops the control plane from reaching the kubelet$/,
          impact: ["control plane → 10.77.0.11:10250/tcp fails with 'no route to host'"],
        },
      ],
    },
    'a reset in a chain that INPUT jumps to': {
      rules: [
        `${ipt} -N closed`,
        `${ipt} -A closed -p tcp -j REJECT --reject-with tcp-reset`,
        `${ipt} -A INPUT -p tcp --dport 10000:11000 -j closed`,
      ],
      broken: { kubelet: 'ECONNREFUSED' },
      closed: { peerToKubelet: 'ECONNREFUSED' },
      found: [{ summary: /filter\/closed/, impact: [/'connection refused'/] }],
    },
    'only the reply is dropped': {
      rules: [`${ipt} -A OUTPUT -p tcp --sport 10250 -j DROP`],
      broken: { kubelet: 'timeout' },
      closed: { peerToKubelet: 'timeout' },
      found: [{ impact: [/'i\/o timeout' .*the reply is lost/] }],
    },
    'a stateless firewall that drops everything, both ways': {
      rules: ['INPUT', 'FORWARD', 'OUTPUT'].map((chain) => `iptables-legacy -P ${chain} DROP`),
      broken: { api: 'timeout', kubelet: 'timeout', probe: 'timeout', nodeApi: 'timeout', fromPeerPod: 'timeout' },
      closed: { peerToKubelet: 'timeout' },
      found: [{ summary: /FORWARD/ }, { summary: /OUTPUT/ }, { summary: /INPUT/ }],
    },
    'a second and a third rule wait behind the first': {
      rules: [
        `${ipt} -t raw -A PREROUTING -i cni0 -d 10.96.0.1 -j DROP`,
        `iptables-legacy -A FORWARD -p tcp --dport 6443 -s 10.244.0.0/16 ${REJECT}`,
        nft('chain out { type filter hook postrouting priority 0; ip saddr 10.244.0.0/16 tcp dport 6443 drop; }'),
      ],
      broken: { api: 'timeout' },
      found: [
        { summary: /raw\/PREROUTING stops/ },
        { summary: /filter\/FORWARD waits behind/, impact: [/will fail next with 'no route to host'/] },
        { summary: /host\/out waits behind/ },
      ],
    },
    "an nftables policy, which iptables' ACCEPT cannot overrule": {
      rules: [
        `${ipt} -I FORWARD -j ACCEPT`,
        nft('chain forward { type filter hook forward priority 10; policy drop; }'),
      ],
      broken: { api: 'timeout', toPeerPod: 'timeout' },
      closed: { peerToPod: 'timeout' },
      found: [{ evidence: [{ source: 'nftables inet host/forward policy' }] }],
    },
    'a policy that packets meet by RETURN': {
      rules: [`${ipt} -A FORWARD -j RETURN`, `${ipt} -P FORWARD DROP`],
      broken: { api: 'timeout' },
      found: [{ summary: /policy/ }],
    },
    'one of two DNS endpoints is cut off': {
      rules: [`${ipt} -A FORWARD -d 10.244.1.6 -p udp -j DROP`],
      broken: {},
      found: [{ severity: 'warning', impact: [/10.96.0.10:53\/udp .*only some of the time/] }],
    },
    'one pod of two is cut off': {
      rules: [`${ipt} -A FORWARD -s 10.244.1.5 -p tcp --dport 6443 -j DROP`],
      broken: { api: 'timeout' },
      found: [{ severity: 'warning' }],
    },
    'a rate limit ahead of a certain REJECT does not cloud it': {
      rules: [
        `${ipt} -A INPUT -p tcp --dport 10250 -m limit --limit 1/s -j LOG`,
        `${ipt} -A INPUT -p tcp --dport 10250 ${REJECT}`,
      ],
      broken: { kubelet: 'EHOSTUNREACH' },
      found: [{ subject: /REJECT/ }],
    },
  };
  for (const [name, { rules, found, ...connections }] of Object.entries(cases)) {
    await t.test(name, (t) =>
      withRules(lab, rules, async () => {
        t.match(await expectMended(t, lab, connections), { ...found, length: found.length });
      }),
    );
  }

  await t.test('a rule that cannot be known, and changes the outcome, leaves the check undecided', (t) =>
    withRules(
      lab,
      [
        `${ipt} -A INPUT -p tcp --dport 10250 -m limit --limit 5/s -j ACCEPT`,
        `${ipt} -A INPUT -p tcp --dport 10250 -j DROP`,
      ],
      async () => {
        t.match(await lab.inspect(), {
          problems: { length: 0 },
          undecided: /control plane → 10.77.0.11:10250\/tcp.*filter\/INPUT rule 2 .*--limit 5\/sec/,
        });
      },
    ),
  );

  await t.test("the operator's own flows", async (t) => {
    const flows = [
      { name: 'node-exporter', from: lab.ip.peer, to: 'node', protocol: 'tcp', port: 9100 },
      { name: 'syslog', from: 'pod', to: lab.ip.controlPlane, protocol: 'udp', port: 514 },
      { name: 'gossip', from: 'pod', to: 'pod', protocol: 'udp', port: 7946 },
      { name: 'elsewhere', from: 'fd00::1', to: 'node', protocol: 'tcp', port: 22 },
    ];
    const more = { settings: { flows } };
    t.match(await expectQuiet(t, lab, 'pass on an open node', more), { passed: /"elsewhere" is not traced/ });
    await withRules(
      lab,
      [
        `${ipt} -A INPUT -p tcp --dport 9100 -j DROP`,
        `${ipt} -A FORWARD -p udp -m multiport --dports 514,7946 -j DROP`,
      ],
      async () => {
        await expectQuiet(t, lab, 'are not needed unless listed');
        t.match(await expectMended(t, lab, { broken: {}, more }), [
          { impact: [/^10.77.0.12 → 10.77.0.11:9100\/tcp .*node-exporter/] },
          {
            impact: [/^pod → 10.77.0.1:514\/udp .*syslog/, /^pod → 10.244.2.5:7946\/udp .*gossip/],
            remedy: { text: /- 7946\/udp from 10.244.0.0\/16 to 10.244.0.0\/16/ },
          },
        ]);
      },
    );
  });
});

await t.test('IPv6 and kube-proxy in nftables mode', onKernel(), async (t) => {
  const lab = await firewallLab(t, { family: 'ipv6', proxy: 'nftables', network: 'routed' });
  await expectQuiet(t, lab);
  await withRules(lab, ['iptables-nft -P FORWARD DROP', 'iptables-nft -P INPUT DROP'], () =>
    expectQuiet(t, lab, "IPv4's rules do not count"),
  );
  await withRules(lab, ['ip6tables-nft -A FORWARD -j REJECT --reject-with icmp6-adm-prohibited'], async () => {
    t.match(await expectMended(t, lab, { broken: forwarded('EACCES'), closed: { peerToPod: 'EACCES' } }), [
      {
        impact: ["pod → [fd00:96::1]:443/tcp fails with 'permission denied'"],
        remedy: { commands: [/^ip6tables-nft /] },
      },
    ]);
  });
  await withRules(
    lab,
    ["nft 'table inet host { chain input { type filter hook input priority 0; tcp dport 10250 reject; }; }'"],
    async () => {
      t.equal(
        (await expectMended(t, lab, { broken: { kubelet: 'ECONNREFUSED' }, closed: { peerToKubelet: 'ECONNREFUSED' } }))
          .length,
        1,
      );
    },
  );
});

await t.test('between nodes', onKernel(), async (t) => {
  const lab = await firewallLab(t, { network: 'vxlan', proxy: 'nftables', apiOnNode: true });
  const drop = (match) => [`iptables-nft -A INPUT -i eth0 ${match} -j DROP`];
  await withRules(lab, drop('-p udp --dport 8472'), async () => {
    const problems = await expectMended(t, lab, {
      broken: { dns: 'timeout', toPeerPod: 'timeout', fromPeerPod: 'timeout' },
    });
    t.match(
      problems,
      {
        length: 1,
        0: {
          severity: 'critical',
          summary: /tunnel between nodes/,
          impact: [/^peer node → 10.77.0.11:8472\/udp/, /10.96.0.10:53\/udp/],
        },
      },
      'a closed VXLAN port breaks what the tunnel carries',
    );
    t.match(linesOf(problems, 'commands'), { length: 1, 0: '-s 10.77.0.12 -p udp --dport 8472' });
  });
  // The API server's list of nodes is a stand-in.
  const cluster = (network) => {
    const nodes = [12, 13, 14, 15, 16].map((host) => ({
      name: `node${host}`,
      internalIps: [`${network}.${host}`],
      podCidrs: [],
      annotations: {},
    }));
    return { host: { apiNodePage: { nodes, complete: true } } };
  };
  await withRules(lab, drop(`! -s ${lab.ip.peer} -p udp --dport 8472`), () =>
    expectQuiet(t, lab, "a tunnel that is open only on a network other than the nodes' own", cluster('10.88.0')),
  );
  await withRules(lab, drop('-p tcp --dport 6443'), async () => {
    const commands = linesOf((await lab.inspect(cluster('10.77.0'))).problems, 'commands');
    t.match(
      commands,
      { length: 1, 0: '-s 10.77.0.0/24 -p tcp --dport 6443' },
      'many peers are let in by their network',
    );
  });
  await withRules(lab, drop('-p udp --dport 4789'), () => expectQuiet(t, lab, "another tunnel's port"));
  await withRules(lab, drop('-p tcp --dport 6443'), async () => {
    t.match(await expectMended(t, lab, { broken: { peerToApi: 'timeout' } }), [
      { summary: /other nodes from reaching the API server/ },
    ]);
  });
  await withRules(lab, drop('-p tcp -m multiport --dports 179,5473'), async () => {
    await expectQuiet(t, lab, 'closed BGP and Typha ports with no listener');
    await listen(lab.node, 'tcp:179');
    t.match(await expectMended(t, lab, { broken: { bgp: 'timeout' } }), [{ summary: /BGP sessions/ }]);
    const session = { local: lab.ip.node, localPort: 40000, remote: lab.ip.peer, remotePort: 179 };
    const more = { host: { connections: [session] } };
    await expectQuiet(t, lab, 'a BGP session that this node opened', more);
    await listen(lab.node, 'tcp:5473');
    t.match((await lab.inspect(more)).problems, [{ summary: /Typha/ }]);
  });
  await withRules(lab, drop('-p udp --dport 8472'), async () => {
    await lab.run('ip route del 10.244.2.0/24', 'bridge fdb del 02:00:00:00:00:12 dev flannel.1');
    await expectQuiet(t, lab, 'a closed VXLAN port on a node with no peer');
  });
});

// A veth stands in for flannel's WireGuard link, since a test machine's kernel may have no WireGuard.
await t.test('a WireGuard port, where nothing names a peer', onKernel(), async (t) => {
  const config = { cniVersion: '0.3.1', name: 'lab', plugins: [{ type: 'flannel' }] };
  const lab = await firewallLab(t, {
    files: {
      '/etc/cni/net.d/10-lab.conflist': JSON.stringify(config),
      '/run/flannel/subnet.env': 'FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=10.244.1.1/24\nFLANNEL_MTU=1420\n',
    },
  });
  await lab.run(
    'ip link add flannel-wg up type veth peer name wg-end',
    'ip link set wg-end up',
    `ip route replace ${lab.ip.peerSubnet} dev flannel-wg`,
  );
  const drop = (port) => [`iptables-nft -A INPUT -i eth0 -p udp --dport ${port} -j DROP`];
  await withRules(lab, drop(51821), () => expectQuiet(t, lab, 'another port'));
  await withRules(lab, drop(51820), async () => {
    await listen(lab.node, 'udp:51820');
    t.match(await expectMended(t, lab, { broken: { wireguard: 'timeout' } }), [{ summary: /tunnel between nodes/ }]);
  });
});
