import t from 'tap';
import { lookup } from '../../probes/dns/lookup.ts';
import { Absent } from '../../probes/errors.ts';
import { judge, scratch, writeTree } from '../lab/host.ts';
import { eventually, needsRoot } from '../lab/namespace.ts';
import { dial } from '../lab/node.ts';
import { configWith, judgeNode, verdict } from '../sysctl/verdict.ts';
import { denyByPolicy, filter, lines, stageProbed } from '../traffic/lab.ts';
import { dnsmasq, NAME, zones } from './dnsmasq.ts';

const skip = needsRoot('iptables', 'nft', 'dnsmasq');
const ONLY = 'dns.lookup';
t.setTimeout(300_000);
t.jobs = 3;

const answer = (result, seconds = 0.001) => ({ result, seconds });

t.test('judges what is repeated, and not a hiccup', async (t) => {
  const cases = [
    ['all answered', () => answer('answered'), 'pass'],
    ['the first round fails', ({ attempt }) => answer(attempt < 12 ? 'server failure' : 'answered'), 'pass'],
    ['the first round is late', ({ attempt }) => answer('answered', attempt < 12 ? 1 : 0.001), 'pass'],
    ['one in twenty is lost', ({ attempt }) => answer(attempt % 20 ? 'answered' : 'timeout'), 'pass'],
    ['one in three is lost', ({ attempt }) => answer(attempt % 3 ? 'answered' : 'timeout'), 'warning'],
    ['all are late', () => answer('answered', 0.9), 'warning'],
    ['the zone is unknown', () => answer('no such name'), 'warning'],
    ['silence where no Service is known', () => answer('timeout'), 'info'],
    ['an address that may not be dialled', () => Promise.reject(new Absent('metadata')), 'skipped'],
  ];
  const clock = { now: 3_600_000, bootedAt: 0 };
  for (const [name, askDns, expected] of cases)
    t.equal(verdict(await judge(t, lookup, { files: configWith(''), host: { askDns, clock } })), expected, name);
});

t.test('asks only the cluster DNS, only on a node, and for no outside name that is not listed', async (t) => {
  const asked = new Set();
  const host = { askDns: ({ address }, name) => asked.add(`${address} ${name}`) && answer('answered') };
  await judge(t, lookup, { host });
  await judgeNode(t, lookup, { host, files: configWith('clusterDomain: ""') });
  await judgeNode(t, lookup, { host, files: configWith('clusterDomain: k8s.lan.') });
  t.same([...asked], ['10.96.0.10 kubernetes.default.svc.k8s.lan.']);
});

const query = (lab, address) => dial(lab.secondPod, address, 53, { protocol: 'udp', wait: 500 });
/** The pod's echo server holds port 53. */
const redirect = (space, port) =>
  space.sh(`iptables -t nat -I PREROUTING -p udp --dport 53 -j REDIRECT --to-ports ${port}`);

for (const probePod of [true, false]) {
  t.test(
    `names the endpoint, and the server or the way, ${probePod ? 'with' : 'without'} a probe pod`,
    { skip },
    async (t) => {
      const lab = await stageProbed(t, { probePod, dns: ['peerPod', 'secondPod'] });
      const pod = `the DNS pod ${lab.ip.peerPod}`;
      const finds = async (summary) => {
        const { findings } = await lab.look(ONLY);
        t.match(findings, [{ severity: 'warning', summary }]);
        t.notMatch(findings[0]?.summary, lab.ip.secondPod, 'the healthy endpoint is not named');
      };
      t.match(await lab.look(ONLY), { status: 'ok', findings: { length: 0 } });

      await filter(lab.peerPod, 'inet', 'input', ['udp dport 53 drop']);
      t.equal(await query(lab, lab.ip.peerPod), 'timeout');
      await finds(`${pod} answers no lookup (the server, not the way to it)`);
      await filter(lab.peerPod, 'inet', 'input', ['udp dport 53 numgen inc mod 10 < 3 drop']);
      await finds(new RegExp(`${pod} fails about [2-4]0% of lookups \\(the server`));
      await filter(lab.peerPod, 'inet', 'input', []);

      await lab.between(`ip daddr ${lab.ip.peerPod} numgen inc mod 10 < 3 drop`);
      await finds(new RegExp(`${pod} fails about [1-5]0% of lookups \\(the way to it`));
      await lab.between(`ip daddr ${lab.ip.peerPod} th dport 53 drop`);
      await finds(`${pod} answers no lookup (something on the way picks out lookups)`);
      await lab.between();

      lab.peerPod.start([process.execPath, 'test/dns/slow-server.js', lab.ip.peerPod, '5353', '900']);
      await eventually('the slow server', () => lab.peerPod.sh('ss -Huln sport 5353'));
      await redirect(lab.peerPod, 5353);
      await finds(new RegExp(`are slow: ${pod} takes about \\d00 ms to answer \\(the server`));
    },
  );
}

t.test('an outside name, and a rule on this node', { skip }, async (t) => {
  const lab = await stageProbed(t);
  await dnsmasq(lab.peerPod, lab.ip.peerPod, 5353, [...zones.cluster, '--host-record=a.example,192.0.2.1']);
  await redirect(lab.peerPod, 5353);
  const config = `${writeTree(scratch(t), { 'config.yaml': 'lookups: [a.example, b.example]\n' })}/config.yaml`;
  t.match((await lab.look(ONLY, '--config', config)).findings, {
    length: 1,
    0: { subject: 'name b.example.', severity: 'warning', remedy: { text: /forward to/ } },
  });

  await lab.node.sh('iptables -I FORWARD -p udp --dport 53 -j DROP');
  const [cause, effect] = (await lab.look(`${ONLY},firewall`)).findings;
  t.match(effect, { check: ONLY, severity: 'warning', causedBy: cause.id });
  t.match(lines(effect), /--dport 53 -j DROP/, `the rule that stops ${NAME} is named`);
});

t.test("policy and another node's fault are no warning here", { skip }, async (t) => {
  const lab = await stageProbed(t, { probePod: false, dns: ['peerPod', 'secondPod'] });
  await lab.peer.sh('iptables -A FORWARD -j DROP');
  t.match(
    await lab.look(ONLY),
    { status: 'ok', findings: [{ summary: lab.ip.peerPod }] },
    'a peer that forwards nothing',
  );
  await lab.peer.sh('iptables -F FORWARD; ip link set eth0 down');
  t.match(await lab.look(ONLY), { status: 'ok', findings: [{ summary: lab.ip.peerPod }] }, 'a peer that is down');
});

t.test('NetworkPolicy admits only pods to the DNS pods', { skip }, async (t) => {
  const lab = await stageProbed(t, { probePod: false });
  await lab.peer.sh('sysctl -qw net.ipv4.icmp_ratelimit=1000');
  await denyByPolicy(lab.node);
  await denyByPolicy(lab.peer, `! -s ${lab.ip.clusterCidr} -d ${lab.ip.peerPod}`);
  t.equal(await dial(lab.secondPod, lab.ip.dnsService, 53, { protocol: 'udp' }), 'ok');
  t.match(await lab.look(`${ONLY},traffic`), {
    status: 'ok',
    findings: [{ severity: 'info', summary: /proves nothing.*NetworkPolicy/ }],
  });
});

t.test('where policy is enforced, one silent DNS pod beside one that answers is a fault', { skip }, async (t) => {
  const lab = await stageProbed(t, { dns: ['peerPod', 'secondPod'] });
  await denyByPolicy(lab.node);
  t.match(await lab.look(ONLY), { status: 'ok', findings: { length: 0 } });
  await filter(lab.peerPod, 'inet', 'input', ['meta l4proto udp drop', 'tcp dport 53 drop']);
  t.equal(await query(lab, lab.ip.peerPod), 'timeout');
  t.match((await lab.look(ONLY)).findings, [{ severity: 'warning', summary: `${lab.ip.peerPod} answers no lookup` }]);
});
