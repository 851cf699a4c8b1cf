// Causes that other checks report, and readings that must not become findings.
import t from 'tap';
import { dial, listen } from '../lab/node.ts';
import { expectConnections, expectQuiet, firewallLab, onKernel, withRules } from './scenario.ts';

const causesOf = ({ blockages }) =>
  blockages.map(
    ({ cause, failures }) =>
      `${cause.kind} ${cause.sysctl ?? cause.destination}: ${failures.map(({ flow }) => flow.kind).join(' ')}`,
  );

await t.test('each cause has its kind', onKernel(), async (t) => {
  const lab = await firewallLab(t, { dns: ['secondPod'] });
  const sysctl = (key) => ({ stage: `sysctl -qw ${key}=0`, undo: `sysctl -qw ${key}=1` });
  const route = (words) => ({ stage: `ip route add ${words}`, undo: `ip route del ${words}` });
  const rule = (words) => ({ stage: `iptables-nft -I ${words}`, undo: `iptables-nft -D ${words}` });
  const cases = {
    'bridged replies skip NAT': {
      ...sysctl('net.bridge.bridge-nf-call-iptables'),
      broken: { dns: 'timeout' },
      causes: ['sysctl net/bridge/bridge-nf-call-iptables: dns dns-tcp'],
    },
    'the pod bridge does not forward': {
      ...sysctl('net.ipv4.conf.cni0.forwarding'),
      broken: { api: 'timeout', dns: 'timeout' },
      causes: [/^sysctl net\/ipv4\/conf\/cni0\/forwarding: pod-api dns .*to-remote-pod/],
    },
    'the reverse path filter drops what is translated to a pod on the same bridge': {
      stage: 'sysctl -qw net.ipv4.conf.cni0.rp_filter=1; ip rule add from 10.244.1.6 to 10.244.1.5 prohibit',
      undo: 'sysctl -qw net.ipv4.conf.cni0.rp_filter=0; ip rule del from 10.244.1.6 to 10.244.1.5 prohibit',
      broken: { dns: 'timeout' },
      causes: [/^sysctl net\/ipv4\/conf\/cni0\/rp_filter: dns/],
    },
    'a route refuses the way to the control plane': {
      ...route('prohibit 10.77.0.1'),
      broken: { api: 'EHOSTUNREACH' },
      causes: [/^route 10.77.0.1: pod-api node-api/],
    },
    "the pods' packets go to the uplink": {
      ...route('10.244.1.0/25 via 10.77.0.12'),
      broken: { probe: 'timeout' },
      causes: [/^wrong-interface 10.244.1.5: pod-api .*probe/],
    },
    'a ClusterIP leaves as it is': {
      ...rule('PREROUTING -t nat -d 10.96.0.1 -j ACCEPT'),
      causes: ['untranslated 10.96.0.1: pod-api'],
    },
  };
  for (const [name, { stage, undo, broken, causes }] of Object.entries(cases)) {
    await lab.run(stage);
    if (broken) await expectConnections(t, lab, broken, `${name}: connections fail`);
    const result = await lab.inspect();
    t.match(causesOf(result), { ...causes, length: causes.length }, name);
    t.same(result.problems, [], 'and the firewall is not blamed');
    await lab.run(undo);
  }

  await t.test('a DNAT to loopback', async (t) => {
    const dnat = '-d 198.51.100.7 -p tcp --dport 80 -j DNAT --to-destination 127.0.0.1:988';
    await listen(lab.node, 'tcp:127.0.0.1:988');
    await withRules(
      lab,
      [`iptables-nft -t nat -A OUTPUT ${dnat}`, `iptables-nft -t nat -A PREROUTING -i eth0 ${dnat}`],
      () => expectQuiet(t, lab, 'that no pod meets'),
    );
    const inet = `nft 'add table inet proxy; add chain inet proxy pre { type nat hook prerouting priority -110; }
      add rule inet proxy pre ip6 daddr 2001:db8::7 tcp dport 80 dnat ip6 to [::1]:988'`;
    await withRules(lab, [inet], () => expectQuiet(t, lab, 'of the other family, in an inet table'));
    const rules = [
      '-t nat -N metadata',
      `-t nat -A metadata ${dnat}`,
      '-t nat -A PREROUTING -j metadata',
      '-A INPUT -p tcp --dport 988 -j DROP',
    ];
    await withRules(
      lab,
      rules.map((it) => `iptables-nft ${it}`),
      async () => {
        const result = await lab.inspect();
        t.match(
          causesOf(result),
          [/^sysctl .*route_localnet: loopback$/, 'rule 127.0.0.1: loopback'],
          'needs route_localnet, and a rule waits behind that',
        );
        await lab.run('sysctl -qw net.ipv4.conf.cni0.route_localnet=1', ...result.problems[0].remedy.commands);
        t.equal(await dial(lab.pod, '198.51.100.7', 80), 'ok');
        await expectQuiet(t, lab);
      },
    );
  });

  await t.test('a failure must show on a second reading', async (t) => {
    const drop = (action) => `iptables-nft ${action} FORWARD -j DROP`;
    await lab.run(drop('-A'));
    await expectQuiet(t, lab, 'a rule that is gone by then', { betweenReadings: drop('-D') });
    await lab.run(drop('-A'));
    const result = await lab.inspect({ betweenReadings: `${drop('-D')}; iptables-nft -A FORWARD -j REJECT` });
    t.match(result, { problems: { length: 0 }, undecided: /changed while they were read/ }, 'another rule by then');
  });
});

for (const proxy of ['iptables-nft', 'nftables']) {
  await t.test(`kube-proxy's own REJECT in ${proxy} is not the firewall's`, onKernel(), async (t) => {
    const result = await (await firewallLab(t, { proxy, dns: [] })).inspect();
    t.match(causesOf(result), [/^proxy 10.96.0.10: dns/]);
    t.same(result.problems, []);
  });
}
