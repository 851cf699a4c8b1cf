// Healthy nodes that are full of DROP rules. Where a CNI's rules are staged, they are in the shape that it writes.
import { rmSync } from 'node:fs';
import t from 'tap';
import { running, writeTree } from '../lab/host.ts';
import { listen } from '../lab/node.ts';
import { expectConnections, expectMended, expectQuiet, firewallLab, onKernel, withRules } from './scenario.ts';

const iptables = (...rules) => rules.map((rule) => `iptables-nft ${rule}`);
const established = '-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT';
const working = { api: 'ok', dns: 'ok', kubelet: 'ok', fromPeerPod: 'ok' };
const closedInput = iptables(`-A INPUT ${established}`, '-A INPUT -i lo -j ACCEPT', '-P INPUT DROP');
const statusOf = ({ flows }, kind) =>
  flows.filter((flow) => flow.kind === kind).map(({ from, status }) => `${from.address} ${status}`);

await t.test('firewalls that let the cluster work', onKernel(), async (t) => {
  const lab = await firewallLab(t);
  const flannel = [
    '-N FLANNEL-FWD',
    '-A FLANNEL-FWD -s 10.244.0.0/16 -j ACCEPT',
    '-A FLANNEL-FWD -d 10.244.0.0/16 -j ACCEPT',
    '-A FORWARD -j FLANNEL-FWD',
  ];
  const cases = {
    "a REJECT below the pod network's ACCEPTs": iptables(
      ...flannel,
      '-A FORWARD -j REJECT --reject-with icmp-host-prohibited',
    ),
    "a DROP policy with flannel's rules": iptables(...flannel, '-P FORWARD DROP'),
    "a DROP policy with Calico's mark-then-accept tail": iptables(
      '-A FORWARD -j MARK --set-xmark 0x10000/0x10000',
      '-A FORWARD -m mark --mark 0x10000/0x10000 -j ACCEPT',
      '-P FORWARD DROP',
    ),
    'a DROP to one platform address': iptables('-I FORWARD -d 198.51.100.7 -p tcp --dport 80 -j DROP'),
    'a kubelet port that is open to the control plane only': [
      ...closedInput,
      ...iptables('-A INPUT -s 10.77.0.1 -p tcp --dport 10250 -j ACCEPT'),
    ],
    'a rate limit on another port': iptables(
      '-A INPUT -p tcp --dport 22 -m limit --limit 3/min -j ACCEPT',
      '-A INPUT -p tcp --dport 22 -j DROP',
    ),
    'a dormant table': [
      "nft 'table inet off { flags dormant; chain forward { type filter hook forward priority 0; policy drop; }; }'",
    ],
  };
  for (const [name, rules] of Object.entries(cases)) {
    await withRules(lab, rules, () =>
      Promise.all([expectConnections(t, lab, working, `${name} works`), expectQuiet(t, lab, name)]),
    );
  }

  await t.test('a resolver that is no Service', async (t) => {
    const config = (address) => ({
      '/var/lib/kubelet/config.yaml': `kind: KubeletConfiguration\nclusterDNS: [${address}]\n`,
    });
    writeTree(lab.root, config(lab.ip.controlPlane));
    t.same(statusOf(await expectQuiet(t, lab), 'dns'), ['10.244.1.5 passes']);
    writeTree(lab.root, config(lab.ip.dnsService));
  });

  // Not every kernel has queues. A rate limit stands in, as it too may or may not take the packet.
  const dnsCache =
    'chain prerouting { type filter hook prerouting priority raw; udp dport 53 limit rate over 1000/second drop; }';
  await withRules(lab, [`nft 'table inet kindnet-dnscache { ${dnsCache}; }'`], () =>
    expectQuiet(t, lab, "the queue of kindnet's DNS cache"),
  );

  await t.test("a pod with an AWS security group of its own is reached by way of the cloud's network", async (t) => {
    const veth = 'vlan0123456789a';
    await lab.run(
      `ip link add ${veth} type veth peer name branch; ip link set ${veth} up; ip link set branch up`,
      `ip route add 10.0.9.9 dev ${veth} table 101; ip rule add priority 10 iif ${veth} lookup 101`,
    );
    t.same(statusOf(await expectQuiet(t, lab), 'pod-api'), ['10.244.1.5 passes']);
    await lab.run(`ip link del ${veth}; ip rule del priority 10`);
  });

  await t.test('NetworkPolicy is no fault', async (t) => {
    const isolate = (chain, ...pods) =>
      iptables(`-N ${chain}`, `-A ${chain} -j DROP`, ...pods.map((pod) => `-I FORWARD -s ${pod} -j ${chain}`));
    const chains = [
      'cali-fw-cali0a',
      'cali-set-endpoint-mark',
      'KUBE-POD-FW-ABCDEF',
      'WEAVE-NPC-EGRESS',
      'AZURE-NPM-EGRESS',
    ];
    for (const chain of chains) {
      await withRules(lab, isolate(chain, '10.244.1.5'), async () => {
        t.same(statusOf(await expectQuiet(t, lab, chain), 'pod-api'), ['10.244.1.6 passes'], 'another pod is tried');
      });
    }
    await withRules(lab, isolate('cali-fw-all', '10.244.1.0/24'), async () => {
      t.same(statusOf(await expectQuiet(t, lab, 'with every pod isolated'), 'pod-api'), ['10.244.1.5 policy']);
    });
    await withRules(lab, [...isolate('cali-fw-cali0b', '10.244.1.6'), ...iptables('-P FORWARD DROP')], async () => {
      const { problems } = await lab.inspect();
      await lab.run(...problems[0].remedy.commands);
      await expectConnections(t, lab, { api: 'ok' }, 'a fault beside it is mended');
      await expectConnections(
        t,
        { ...lab, pod: lab.secondPod },
        { api: 'timeout' },
        'and the isolated pod stays isolated',
      );
    });
    await withRules(
      lab,
      iptables(
        '-N cali-fh-eth0',
        '-A cali-fh-eth0 -p tcp --dport 10250 --syn -j DROP',
        '-A cali-fh-eth0 -p tcp --syn -j DROP',
        '-I INPUT -i eth0 -j cali-fh-eth0',
      ),
      async () => {
        const { problems } = await lab.inspect();
        t.match(
          problems,
          [{ summary: /from Calico, stops the control plane/, remedy: { text: /HostEndpoint/ } }],
          "a host endpoint's is",
        );
        t.notOk(problems[0].remedy.commands);
        t.equal(problems.length, 1, 'a later rule of the same chain is no second fault');
      },
    );
  });

  // The other programs and the API server's answers are stand-ins.
  await t.test('the kubelet is called from where its callers really are', (t) =>
    withRules(lab, closedInput, async () => {
      const callers = async (host) => statusOf(await lab.inspect({ host }), 'kubelet');
      t.same(await callers({}), ['10.77.0.1 fails']);
      t.same(await callers({ processes: [running('k3s-agent')] }), ['127.0.0.1 passes'], "k3s's tunnel");
      t.same(
        await callers({ processes: [running('proxy-agent')] }),
        ['10.77.0.11 passes'],
        "konnectivity on the host's network",
      );
      for (const [name, host] of Object.entries({
        k0s: { processes: [running('k0s'), running('kubelet')] },
        AKS: { kubeconfigServer: 'https://lab.hcp.westeurope.azmk8s.io:443' },
      }))
        t.same(await callers(host), ['10.244.2.5 fails'], `konnectivity on another node, as ${name} has it`);
      const pod = (name, ip) => ({
        name,
        namespace: 'kube-system',
        labels: { 'k8s-app': name },
        phase: 'Running',
        ips: [ip],
        containers: [],
      });
      const host = { apiPods: [pod('konnectivity-agent', '10.244.1.6'), pod('metrics-server', '10.244.1.5')] };
      t.same(await callers(host), ['10.244.1.6 fails'], 'konnectivity in a pod');
      t.match(await expectMended(t, lab, { broken: { podToKubelet: 'timeout' }, more: { host } }), [
        { impact: [/^konnectivity-agent → /, /^metrics-server → /] },
      ]);
    }),
  );

  await t.test('IPVS is traced as far as netfilter goes', async (t) => {
    await withRules(
      lab,
      [
        'iptables-nft -t nat -F',
        'iptables-nft -t nat -X',
        'ip link add kube-ipvs0 type bridge',
        'ip addr add 10.96.0.1 dev kube-ipvs0',
        'ip addr add 10.96.0.10 dev kube-ipvs0',
      ],
      async () => {
        // This kernel may lack IPVS. A listener on the Service's address takes the packet at the same place.
        await listen(lab.node, 'tcp:10.96.0.1:443');
        const more = { host: { apiServiceAddress: { address: '10.96.0.1', port: 443 } } };
        t.match(await expectQuiet(t, lab, 'and says so', more), { passed: /only as far as IPVS/ });
        await lab.run('iptables-nft -A INPUT -i cni0 -p tcp --syn -j REJECT');
        t.match(await expectMended(t, lab, { broken: { api: 'ECONNREFUSED' }, more }), [
          { summary: /filter\/INPUT stops pods from reaching the API server/ },
        ]);
        await lab.run('ip link del kube-ipvs0');
      },
    );
  });

  await t.test('where eBPF carries pod traffic, only host flows count', async (t) => {
    rmSync(`${lab.root}/etc/cni/net.d`, { recursive: true });
    writeTree(lab.root, {
      '/etc/cni/net.d/05-cilium.conflist': JSON.stringify({
        cniVersion: '1.0.0',
        name: 'cilium',
        plugins: [{ type: 'cilium-cni' }],
      }),
    });
    const more = { host: { processes: [running('cilium-agent')] } };
    await lab.run('ip link add cilium_host type veth peer name cilium_net', 'iptables-nft -P FORWARD DROP');
    t.match(await expectQuiet(t, lab, 'a DROP policy in FORWARD', more), { passed: /eBPF/ });
    await lab.run(...closedInput);
    t.match((await lab.inspect(more)).problems, { length: 1, 0: { summary: /kubelet/ } });
  });
});

await t.test('a node that shows little', onKernel(), async (t) => {
  const lab = await firewallLab(t);
  const remove = (...paths) => paths.forEach((path) => rmSync(lab.root + path, { recursive: true }));
  const more = { host: { clock: { now: Date.now(), bootedAt: 0 } } };
  remove('/var/lib/cni');
  await lab.run('ip link del veth0a', 'ip link del veth0b');
  for (const [name, change] of [
    ['an empty bridge', 'true'],
    ['no bridge yet', 'ip link del cni0'],
  ]) {
    await lab.run(change);
    await expectQuiet(t, lab, name);
    await withRules(lab, iptables('-P FORWARD DROP'), async () => {
      t.match(
        await expectMended(t, lab, { broken: {}, more }),
        [{ evidence: { 2: { text: 'pod 10.244.1.2 (assumed)' } } }],
        'a pod is assumed',
      );
    });
  }

  remove('/etc/cni');
  await withRules(lab, iptables('-P FORWARD DROP'), async () => {
    t.match(await expectQuiet(t, lab, 'a DROP policy before the CNI is installed'), { passed: /no pod/ });
  });

  remove('/etc/kubernetes');
  await lab.run('iptables-nft -t nat -F', ...closedInput);
  t.match(
    (await lab.inspect()).problems,
    [{ summary: /kubelet/, evidence: { 2: { text: /control plane \S+ \(assumed\)/ } } }],
    'a port that is closed to all',
  );
  const openings = {
    'a list of ports': ['-A INPUT -s 10.77.0.200 -p tcp -m multiport --dports 22,10250 -j ACCEPT'],
    'a range of ports': ['-A INPUT -s 10.77.0.200/29 -p tcp --dport 10250:10259 -j ACCEPT'],
    'a chain for one source': ['-N trusted', '-A trusted -j ACCEPT', '-A INPUT -s 10.77.0.200 -j trusted'],
  };
  for (const [name, rules] of Object.entries(openings)) {
    await withRules(lab, iptables(...rules), async () => {
      t.match(await lab.inspect(), { problems: { length: 0 }, undecided: /admits some sources only/ }, name);
    });
  }
  await withRules(lab, iptables('-A INPUT -s 10.77.0.200 -p tcp -m multiport --dports 22,80 -j ACCEPT'), async () => {
    t.match((await lab.inspect()).problems, [{ severity: 'critical' }], 'an opening of other ports is none');
  });
  await lab.run('iptables-nft -A INPUT -s 10.77.0.200 -p tcp --dport 10250 -j ACCEPT');
  t.match(
    await lab.inspect(),
    { problems: { length: 0 }, undecided: /admits some sources only/ },
    'or to all but someone',
  );
  const connections = [{ local: lab.ip.node, localPort: 10250, remote: '10.77.0.200', remotePort: 40000 }];
  await expectQuiet(t, lab, 'who is seen to call the kubelet', { host: { connections } });

  remove('/var/lib/kubelet');
  t.match(await lab.inspect(), { skipped: /not a Kubernetes node/ });
});
