// A remedy mends all that its rule breaks or says what it leaves, and opens nothing that something else guards.
import t from 'tap';
import { listen } from '../lab/node.ts';
import {
  expectConnections,
  expectMended,
  expectQuiet,
  firewallLab,
  linesOf,
  onKernel,
  outside,
  withRules,
} from './scenario.ts';

const iptables = (...rules) => rules.map((rule) => `iptables-nft ${rule}`);
const nft = (chain) => `nft 'table inet host { ${chain}; }'`;
const REJECT = '-j REJECT --reject-with icmp-host-prohibited';
const masquerade = iptables('-t nat -A POSTROUTING -s 10.244.0.0/16 ! -d 10.244.0.0/16 -j MASQUERADE');
const all = (result, ...names) => Object.fromEntries(names.map((name) => [name, result]));
const forwarded = (result) =>
  all(result, 'api', 'dns', 'toPeerPod', 'fromPeerPod', 'egress', 'nodePort', 'hostPort', 'peerToPod');

// These have the shapes that kube-proxy and portmap give them. The cluster test has the real ones.
const ports = iptables(
  ...[30080, 30081, 30082].map(
    (port) => `-t nat -A KUBE-NODEPORTS -p tcp --dport ${port} -j DNAT --to-destination 10.244.1.5:8080`,
  ),
  '-t nat -N CNI-HOSTPORT-DNAT',
  '-t nat -N CNI-DN-1',
  '-t nat -A PREROUTING -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT',
  '-t nat -A CNI-HOSTPORT-DNAT -p tcp -m multiport --dports 8443 -j CNI-DN-1',
  '-t nat -A CNI-DN-1 -p tcp --dport 8443 -j DNAT --to-destination 10.244.1.6:8080',
);

await t.test('a node with egress, NodePorts and a hostPort', onKernel(), async (t) => {
  const lab = await firewallLab(t);
  await lab.run(...ports);
  await lab.controlPlane.sh(`ip address add ${outside.any} dev lo; ip address add ${outside.guarded} dev lo`);
  await expectQuiet(t, lab);
  const staged = (name, rules, run) => t.test(name, (t) => withRules(lab, rules, () => run(t)));

  const catchAlls = {
    iptables: [iptables(`-I FORWARD ${REJECT}`), 'EHOSTUNREACH'],
    nftables: [[nft('chain forward { type filter hook forward priority 0; policy drop; }')], 'timeout'],
  };
  for (const [store, [rules, error]] of Object.entries(catchAlls)) {
    await staged(`a catch-all in ${store} is mended for all of them`, [...masquerade, ...rules], async (t) => {
      t.match(await expectMended(t, lab, { broken: forwarded(error), closed: { strangerToPod: error } }), {
        length: 1,
        0: {
          severity: 'critical',
          summary: /stops pods from reaching the API server, the cluster DNS and pods on other nodes$/,
          remedy: { text: /^Allow these:\n- traffic from 10.244.0.0\/16\n- /, commands: { length: 4 } },
        },
      });
    });
  }

  await staged(
    'egress with no masquerade rule stays closed, and is named',
    iptables(`-A FORWARD ${REJECT}`),
    async (t) => {
      const [first] = (await lab.inspect()).problems;
      t.match(first.remedy.text, /This stays closed: pod → the outside/);
      await lab.run(...first.remedy.commands);
      await expectConnections(t, lab, { ...forwarded('ok'), egress: 'EHOSTUNREACH' });
      const [left] = await expectMended(t, lab, { broken: { egress: 'EHOSTUNREACH' } });
      t.match(left, { subject: first.subject, severity: 'info', summary: /stops pods from reaching the outside$/ });
    },
  );

  const onPurpose = {
    egress: [['-A FORWARD -s 10.244.0.0/16 ! -d 10.0.0.0/8 -j DROP'], { egress: 'timeout' }, /the outside$/],
    NodePorts: [['-t raw -A PREROUTING -p tcp --dport 30000:32767 -j DROP'], { nodePort: 'timeout' }, /NodePorts$/],
    hostPorts: [
      ['-I FORWARD -i eth0 -d 10.244.1.6 -p tcp --dport 8080 -j DROP'],
      { hostPort: 'timeout' },
      /hostPorts$/,
    ],
  };
  for (const [name, [rules, broken, summary]] of Object.entries(onPurpose)) {
    await staged(`a rule that stops only ${name} is info`, [...masquerade, ...iptables(...rules)], async (t) => {
      const problems = await expectMended(t, lab, { broken });
      t.match(problems, { length: 1, 0: { severity: 'info', summary, remedy: { text: /on purpose/ } } });
    });
  }

  await staged(
    'a rate limit on egress leaves the check decided',
    iptables('-A FORWARD ! -d 10.0.0.0/8 -m limit --limit 5/s -j DROP'),
    (t) => expectQuiet(t, lab),
  );

  await staged(
    'a flow that cannot be opened does not cost the others their commands',
    // The raw table comes before conntrack, so no rule there can tell a reply.
    [...masquerade, ...iptables('-t raw -A PREROUTING -i eth0 ! -s 10.77.0.0/24 -j DROP')],
    async (t) => {
      const [{ remedy }] = (await lab.inspect()).problems;
      t.match(remedy.text, /This stays closed: pod → the outside/);
      await lab.run(...remedy.commands);
      await expectConnections(t, lab, { dns: 'ok', fromPeerPod: 'ok', egress: 'timeout' });
      t.match((await lab.inspect()).problems, { length: 1, 0: { severity: 'info' } });
    },
  );

  await staged(
    'a catch-all ahead of NetworkPolicy and of a guarded address is moved behind them',
    [
      ...masquerade,
      ...iptables(
        `-A FORWARD ${REJECT}`,
        '-N KUBE-ROUTER-FORWARD',
        '-N KUBE-POD-FW-A',
        '-A KUBE-POD-FW-A -j DROP',
        '-A KUBE-ROUTER-FORWARD -s 10.244.1.6 -j KUBE-POD-FW-A',
        '-A FORWARD -j KUBE-ROUTER-FORWARD',
        `-A FORWARD -d ${outside.guarded} -j DROP`,
      ),
    ],
    (t) =>
      expectMended(t, lab, {
        broken: all('EHOSTUNREACH', 'api', 'egress', 'nodePort'),
        closed: { secondPodToPeerPod: 'timeout', guarded: 'timeout', strangerToPod: 'EHOSTUNREACH' },
      }),
  );

  await staged(
    'egress stays closed where opening it would skip a guard in the same chain',
    [
      ...masquerade,
      ...iptables('-N site', `-A site -d ${outside.guarded} -j DROP`, `-A site ${REJECT}`, '-A FORWARD -j site'),
    ],
    async (t) => {
      const [{ remedy }] = (await lab.inspect()).problems;
      t.match(remedy.text, /This stays closed: pod → the outside/);
      await lab.run(...remedy.commands);
      await expectConnections(t, lab, { api: 'ok', nodePort: 'ok', hostPort: 'ok', guarded: 'timeout' });
    },
  );

  await t.test('no ACCEPT is offered that would skip a mark which routing needs', async (t) => {
    const routing = ['priority 10 fwmark 1 lookup main', 'priority 11 iif cni0 to 10.77.0.1 prohibit'];
    const rules = iptables(
      '-t mangle -A PREROUTING -i cni0 -d 10.96.0.1 -j DROP',
      '-t mangle -A PREROUTING -j MARK --set-mark 1',
    );
    await withRules(lab, [...rules, ...routing.map((rule) => `ip rule add ${rule}`)], async () => {
      const { problems, blockages } = await lab.inspect();
      t.match(problems, [{ severity: 'critical', remedy: { text: /none is offered/ } }]);
      t.same(linesOf(problems, 'commands'), []);
      t.equal(blockages.length, 1, 'and the routing rule is not blamed');
      await lab.run('iptables-nft -t mangle -I PREROUTING -d 10.96.0.1 -j ACCEPT');
      await expectConnections(t, lab, { api: 'EHOSTUNREACH' }, 'it would not have worked');
    });
    await lab.run('iptables-nft -t mangle -F', ...routing.map((rule) => `ip rule del ${rule}`));
  });

  const damaged = '-A KUBE-FIREWALL -m comment --comment "kubernetes firewall for dropping marked packets" -j DROP';
  await staged("KUBE-FIREWALL's DROP that has lost its match is deleted", iptables(damaged, damaged), async (t) => {
    const problems = await expectMended(t, lab, { broken: all('timeout', 'kubelet', 'probe', 'peerToKubelet') });
    t.match(problems, { length: 1, 0: { remedy: { text: /^Delete the damaged rule/ } } });
    t.match(linesOf(problems, 'commands'), { length: 2, 0: '-D KUBE-FIREWALL', 1: '-D KUBE-FIREWALL' });
  });

  await t.test("the agent's own port", async (t) => {
    const closed = iptables('-A INPUT -p tcp --dport 20260 -j DROP');
    await withRules(lab, closed, () => expectQuiet(t, lab, 'does not count while no agent listens'));
    await listen(lab.node, 'tcp:20260');
    await withRules(lab, closed, async () => {
      t.match(await expectMended(t, lab, { broken: { agent: 'timeout' } }), [
        { severity: 'info', summary: /this node's agent$/ },
      ]);
      await expectQuiet(t, lab, 'nor when the agent has another port', { settings: { agentPort: 9999 } });
    });
    const policy = iptables('-A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT', '-P INPUT DROP');
    await withRules(lab, policy, () =>
      expectMended(t, lab, { broken: all('timeout', 'kubelet', 'agent'), closed: { peerToKubelet: 'timeout' } }),
    );
  });

  await t.test('a configured flow may name a Service', async (t) => {
    const flow = (to, more) => ({ settings: { flows: [{ name: 'mine', from: 'node', to, ...more }] } });
    const labels = async (more) =>
      (await lab.inspect(more)).flows.filter(({ kind }) => kind === 'own').map(({ label }) => label);
    const dns = 'svc/kube-system/kube-dns';
    t.same(await labels(flow(dns)), ['node → 10.96.0.10:53/udp', 'node → 10.96.0.10:53/tcp']);
    t.same(await labels(flow(dns, { port: 53, protocol: 'tcp' })), ['node → 10.96.0.10:53/tcp']);
    t.match((await lab.inspect(flow(dns, { port: 80 }))).undecided, /"mine".*has only 53\/udp, 53\/tcp/);
    t.match((await lab.inspect(flow('svc/shop/web'))).undecided, /no rule for a Service shop\/web/);
    await withRules(lab, iptables(`-A OUTPUT -d 10.244.2.5 -p tcp ${REJECT}`), async () => {
      t.match(await expectMended(t, lab, { broken: { nodeToDns: 'EHOSTUNREACH' }, more: flow(dns) }), [
        { severity: 'critical', impact: [/^node → 10.96.0.10:53\/tcp .*mine/] },
      ]);
    });
  });
});
