import t from 'tap';
import { lookup } from '../../probes/dns/lookup.ts';
import { Absent } from '../../probes/errors.ts';
import { judge } from '../lab/host.ts';
import { eventually, needsRoot } from '../lab/namespace.ts';
import { stageNode } from '../lab/node.ts';
import { configWith, evidenceOf, judgeNode, verdict } from '../sysctl/verdict.ts';
import { dnsmasq, NAME, zones } from './dnsmasq.ts';

async function cycles(t, ...rounds) {
  const memory = new Map();
  let result;
  for (const lookUp of rounds) result = await judgeNode(t, lookup, { host: { lookUp }, memory });
  return result;
}

t.test('is a warning only when every lookup fails and once worked', async (t) => {
  const [good, some, none] = [
    ['answered', 'answered'],
    ['answered', 'timeout'],
    ['timeout', 'unreachable'],
  ];
  const cases = [
    ['all answered', [good], 'pass'],
    ['some fail', [good, some], 'info'],
    ['none ever worked', [none, none], 'info'],
    ['all fail, and once worked', [good, none, none], 'warning'],
    ['they work again', [good, none, good], 'pass'],
    ['an address that may not be dialled', [() => Promise.reject(new Absent('metadata'))], 'skipped'],
  ];
  for (const [name, rounds, expected] of cases) t.equal(verdict(await cycles(t, ...rounds)), expected, name);
  t.match((await cycles(t, ['no such name'])).problems, [{ probed: true, remedy: { text: /clusterDomain/ } }]);
});

t.test('asks only the cluster DNS, for a name inside the cluster, and only on a node', async (t) => {
  const asked = [];
  const host = { lookUp: (server, name) => asked.push([server, name]) && ['answered'] };
  await judge(t, lookup, { host });
  await judgeNode(t, lookup, { host, files: configWith('clusterDomain: ""') });
  await judgeNode(t, lookup, { host, files: configWith('clusterDomain: k8s.lan.') });
  t.same(asked, [['10.96.0.10', 'kubernetes.default.svc.k8s.lan.']]);
});

t.test('real lookups through a Service', { skip: needsRoot('iptables', 'dnsmasq') }, async (t) => {
  const lab = await stageNode(t);
  const findings = async () => (await lab.check('--only', 'dns.lookup')).findings;
  // The pod's echo server holds port 53.
  await dnsmasq(lab.peerPod, lab.ip.peerPod, 5353, zones.cluster);
  await lab.peerPod.sh('iptables -t nat -A PREROUTING -p udp --dport 53 -j REDIRECT --to-ports 5353');
  t.ok(await eventually('every lookup to be answered', async () => (await findings()).length === 0));

  await lab.peer.sh('iptables -A FORWARD -j DROP');
  const [remote] = await findings();
  t.match(
    remote,
    { severity: 'info', summary: `at the DNS pod ${lab.ip.peerPod}` },
    "another node's fault names that end",
  );
  t.same(evidenceOf(remote), [
    `${NAME}. at ${lab.ip.dnsService}: 6 timeout`,
    `the DNS pod ${lab.ip.peerPod}: 1 timeout`,
    'this node: no rule or route stops the probe or its answer',
  ]);

  await lab.peer.sh('iptables -D FORWARD 1');
  await lab.node.sh('iptables -I OUTPUT -p udp --dport 53 -j DROP');
  t.match(evidenceOf((await findings())[0]).at(-1), /OUTPUT.*--dport 53 -j DROP/, "this node's own rule is named");
});
