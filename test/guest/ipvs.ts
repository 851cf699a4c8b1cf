// IPVS with the real kube-proxy. Only its API server is a stand-in.
import { defineFact } from '../../probes/facts.ts';
import { tracedFlows } from '../../probes/flows/traced.ts';
import { packetModel } from '../../probes/node/packet-model.ts';
import { trace, traceReply } from '../../probes/packet/trace/trace.ts';
import { explainConnection } from '../../probes/path/explain.ts';
import { runCheck } from '../../probes/inspect.ts';
import { checks as all } from '../../probes/registry.ts';
import { eventually } from '../lab/namespace.ts';
import { coreServices, service, startKubeProxy } from '../proxy/kube-proxy.ts';

const SERVICES = { far: '10.96.0.20', near: '10.96.0.21', own: '10.96.0.22', empty: '10.96.0.23' };
const NODE_PORT = 30080;
const PATIENT = 30;

const judged = /^(firewall\.|route\.blocked-flow|proxy\.(untranslated|no-endpoints|ipvs|strict)|sysctl\.bridge)/;
const checks = all.filter(({ id }) => judged.test(id));

const hostOf = defineFact(async (host) => ({ host }));
const environment = ({ ip }) => ({ apiServiceAddress: { address: ip.apiService, port: 443 } });

export async function problemsOf(lab) {
  const facts = lab.facts({ host: environment(lab) });
  const results = await Promise.all(checks.map((check) => runCheck(check, facts)));
  return results.flatMap(({ id, problems, undecided }) =>
    undecided ? [{ id, undecided }] : problems.map((it) => ({ id, ...it })),
  );
}

const chains = {
  mangle: ['PREROUTING', 'INPUT', 'FORWARD', 'OUTPUT', 'POSTROUTING'],
  filter: ['INPUT', 'FORWARD', 'OUTPUT'],
  nat: ['PREROUTING', 'INPUT', 'OUTPUT', 'POSTROUTING'],
};

/** Rules that only count. In every chain they tell the addresses and the state of a handshake's two packets apart. */
function counters({ ip }) {
  const addresses = [SERVICES.far, SERVICES.near, SERVICES.own, ip.node, ip.pod, ip.secondPod, ip.peerPod, ip.gateway];
  const matches = [
    ...addresses.flatMap((address) => [`-s ${address}`, `-d ${address}`]),
    ...['NEW', 'ESTABLISHED', 'INVALID', 'UNTRACKED', 'DNAT', 'SNAT'].map((state) => `-m conntrack --ctstate ${state}`),
    '-m mark --mark 0x4000',
  ];
  return (verb) =>
    Object.entries(chains)
      .flatMap(([table, names]) => [
        `*${table}`,
        ...names.flatMap((chain) =>
          ['SYN', 'SYN,ACK'].flatMap((flags) =>
            matches.map((match) => {
              const name = `counts ${table} ${chain} ${flags} ${match}`;
              return `${verb} ${chain} -p tcp --tcp-flags SYN,ACK ${flags} ${match} -m comment --comment "${name}"`;
            }),
          ),
        ),
        'COMMIT\n',
      ])
      .join('\n');
}

const namesIn = (lines) => [...new Set(lines.flatMap((line) => /"(counts .*)"/.exec(line)?.[1] ?? []))].sort();

async function compareWithKernel(t, lab) {
  const { node, pod, controlPlane, ip } = lab;
  const fromPod = { src: ip.pod, in: 'cni0', inPort: 'veth0a' };
  const connections = [
    ...['far', 'near', 'own'].flatMap((name) => [
      [`a pod to the ${name} Service`, pod, { ...fromPod, dst: SERVICES[name], dport: 80 }],
      [`the node to the ${name} Service`, node, { src: SERVICES[name], dst: SERVICES[name], dport: 80 }],
    ]),
    ['a NodePort', controlPlane, { src: ip.controlPlane, in: 'eth0', dst: ip.node, dport: NODE_PORT }],
  ];
  const rules = counters(lab);
  await node.exec(['iptables-restore', '--noflush'], { input: rules('-I') });
  for (const tracked of [1, 0]) {
    await node.sh(`sysctl -w net.ipv4.vs.conntrack=${tracked}`);
    const model = await lab.facts().get(packetModel);
    for (const [name, from, packet] of connections) {
      await node.sh('for table in mangle filter nat; do iptables -t $table -Z; done');
      // These two need a masquerade, so without conntrack their reply never comes.
      const isLost = !tracked && /node to the far|NodePort/.test(name);
      const handshake = await lab.call(from, packet.dst, packet.dport, isLost ? 1 : PATIENT, 'true');
      t.equal(handshake, isLost ? 'timeout' : 'ok');
      const counted = (await node.sh('iptables-save -c')).split('\n').filter((line) => !line.startsWith('[0:'));
      const { shown } = await trace(model, { ...packet, protocol: 'tcp' });
      const steps = [...shown.steps, ...(isLost ? [] : (await traceReply(model, shown)).shown.steps)];
      t.same(namesIn(steps.map(({ text }) => text)), namesIn(counted), `${name}, with conntrack at ${tracked}`);
    }
  }
  await node.exec(['iptables-restore', '--noflush'], { input: rules('-D') });
  await node.sh('sysctl -w net.ipv4.vs.conntrack=1');
}

export async function testIpvs(t, lab) {
  const { node, pod, controlPlane, ip } = lab;
  const web = (name, endpoints, port, ...nodePort) =>
    service(
      `default/${name}`,
      SERVICES[name],
      [['web', 'TCP', 80, port, ...nodePort]],
      endpoints,
      nodePort.length > 0 ? { type: 'NodePort' } : {},
    );
  const objects = [
    ...coreServices(ip, [ip.secondPod]),
    ...web('far', [ip.peerPod], 8080, NODE_PORT),
    ...web('near', [ip.secondPod], 8080),
    ...web('own', [ip.node], 10250),
    ...web('empty', [], 8080),
  ];
  // It would otherwise repair each fault within 30 s.
  await startKubeProxy(t, lab, { mode: 'ipvs', objects, flags: ['--ipvs-sync-period=1h'] });
  await node.sh('iptables -t nat -A POSTROUTING -s 10.244.0.0/16 ! -d 10.244.0.0/16 -j MASQUERADE');
  const connections = {
    api: [pod, ip.apiService, 443],
    nodeApi: [node, ip.apiService, 443],
    dns: [pod, ip.dnsService, 53],
    far: [pod, SERVICES.far, 80],
    near: [pod, SERVICES.near, 80],
    nodePort: [controlPlane, ip.node, NODE_PORT],
  };
  async function expectWorking(t, message) {
    for (const [name, connection] of Object.entries(connections))
      t.equal(await lab.call(...connection, PATIENT), 'ok', `${name} ${message}`);
    t.same(await problemsOf(lab), [], `no finding ${message}`);
  }
  const why = async (from, address, port = 80) => {
    const facts = lab.facts({ host: environment(lab) });
    const to = { address, port, service: true };
    return explainConnection([{ name: 'node', facts, ...(await facts.get(hostOf)) }], { from, to, protocol: 'tcp' });
  };
  const [fromPod, fromNode] = [
    { kind: 'pod', address: ip.pod },
    { kind: 'node', node: 'node' },
  ];
  await eventually('the Services', async () => (await lab.call(...connections.far)) === 'ok');

  await t.test('a healthy node is quiet, and its Service flows are traced there and back', async (t) => {
    await expectWorking(t, 'when healthy');
    const { limits, results } = await lab.facts().get(tracedFlows);
    t.same(limits, []);
    t.same([...new Set(results.map(({ status }) => status))], ['passes']);
    t.ok(
      results.some(({ flow }) => flow.kind === 'pod-api' && flow.to.service === 'ipvs'),
      'the API Service needs no name',
    );
    t.match(await why(fromNode, SERVICES.own), { verdict: 'works' });
    t.equal(await lab.call(pod, SERVICES.empty, 80, PATIENT), 'Connection refused');
    t.match((await why(fromPod, SERVICES.empty)).causes, [{ check: 'proxy.no-endpoints' }]);
  });

  await t.test('a handshake meets the same rules in the trace as in the kernel', (t) => compareWithKernel(t, lab));

  const REJECT = '-j REJECT --reject-with icmp-host-prohibited';
  const rule = (text) => [`iptables -I ${text}`, `iptables -D ${text}`];
  const firewall = { id: 'firewall.blocked-flow' };
  const faults = [
    ['a catch-all in FORWARD, which only the replies meet', ...rule(`FORWARD ${REJECT}`), 'api', firewall],
    ['a catch-all in INPUT, which every Service meets', ...rule(`INPUT ${REJECT}`), 'far', firewall],
    [
      "a rule in OUTPUT for pods' packets to the API server",
      ...rule(`OUTPUT -s 10.244.0.0/16 -d ${ip.controlPlane} ${REJECT}`),
      'api',
      firewall,
    ],
    [
      'conntrack is off',
      'sysctl -w net.ipv4.vs.conntrack=0',
      'true',
      'nodeApi',
      { id: 'proxy.ipvs-masquerade', subject: 'net.ipv4.vs.conntrack' },
    ],
    [
      'the nat table is flushed',
      'iptables-save -t nat >/run/nat; iptables -t nat -F',
      'iptables-restore </run/nat',
      'nodeApi',
      { id: 'proxy.ipvs-masquerade', subject: 'masquerade rules', remedy: { text: /^Restart kube-proxy/ } },
    ],
    [
      "the API Service's virtual server is deleted",
      `ipvsadm -Sn >/run/ipvs; ipvsadm -D -t ${ip.apiService}:443`,
      'ipvsadm -C; ipvsadm -R </run/ipvs',
      'api',
      { id: 'proxy.untranslated', subject: ip.apiService, remedy: { text: /Restart kube-proxy/ } },
    ],
  ];
  for (const [name, stage, restore, broken, expected] of faults) {
    await t.test(name, async (t) => {
      await node.sh(stage);
      const [from, address, port] = connections[broken];
      t.not(await lab.call(from, address, port), 'ok', 'the connection fails');
      const problems = await problemsOf(lab);
      t.match(problems, { length: 1, 0: { ...expected, severity: 'critical' } });
      const { verdict, causes } = await why(from === pod ? fromPod : fromNode, address, port);
      t.match([verdict, causes], ['fails', [{ check: expected.id }]], '`why` names the same cause');
      // A restart of kube-proxy needs a container runtime. Putting back what it wrote stands in for that.
      const { commands, undo } = problems[0].remedy;
      await node.sh(undo ? commands.join('\n') : restore);
      await expectWorking(t, 'after the remedy');
      if (expected === firewall) await node.sh([...undo, restore].join('\n'));
    });
  }
}
