// How answers from many agents are put together. test/cluster/changes.test.ts has the real cluster.
import t from 'tap';
import { driftOf, driftText } from '../../agent/cluster/drift.ts';
import { poolOf } from '../../agent/cluster/inventory.ts';
import { timelineOf, timelineText } from '../../agent/cluster/timeline.ts';
import { timestamp } from '../../agent/report.ts';
import { hostChainDigests } from '../../probes/packet/outline.ts';
import { NOW } from '../lab/agent.ts';

const node = (name, sections, pool) => ({
  name,
  pool,
  answer: { sections: Object.entries(sections).map(([name, lines]) => ({ name, lines })) },
});
const many = (count, make) => Array.from({ length: count }, (_, index) => make(index));

t.test('drift shows the few that differ from their own pool, and not what differs everywhere', async (t) => {
  const report = driftOf([
    ...many(200, (index) =>
      node(`n${index}`, {
        MTUs: [`eth0: MTU ${index === 7 || index === 9 ? 1600 : 1500}`, 'cni0: MTU 1450'],
        routes: [
          `ipv4 route default via 10.0.${index % 3}.1 dev eth0`,
          ...(index === 5 ? ['ipv4 route blackhole 10.9.0.0/16'] : []),
        ],
      }),
    ),
    ...many(3, (index) => node(`gpu${index}`, { MTUs: ['eth0: MTU 9000'] }, 'gpu')),
    node('lonely', { MTUs: ['eth0: MTU 1400'] }, 'control-plane'),
    { name: 'down', reason: 'no answer in 5 s' },
  ]);
  t.equal(
    driftText(report).join('\n'),
    `205 nodes: 3 differ from the rest

routes
  199 nodes have
            (nothing of the kind)
  n5 has
            ipv4 route blackhole 10.9.0.0/16

MTUs
  198 nodes have
            eth0: MTU 1500
  n7, n9 have
            eth0: MTU 1600

NOTE  No other node of the same pool can be compared
  node      lonely

UNKNOWN  Not compared: no answer in 5 s
  node      down`,
  );
  t.equal(poolOf({ 'node-role.kubernetes.io/worker': '', 'karpenter.sh/nodepool': 'spot' }), 'spot');
  t.equal(poolOf({ 'node-role.kubernetes.io/control-plane': '' }), 'control-plane');
});

t.test("a chain's hash shows no rule, and ignores the cluster's own", async (t) => {
  const host = ['iptables-nft filter/INPUT: policy drop', 'iptables-nft filter/INPUT: -s 192.0.2.7/32 -j ACCEPT'];
  const ofCluster = [
    'iptables-nft filter/INPUT: -j KUBE-FIREWALL',
    'iptables-nft nat/CNI-HOSTPORT-MASQ: -j MASQUERADE',
    'iptables-nft raw/OUTPUT: policy accept',
  ];
  t.match(hostChainDigests(host), {
    length: 1,
    0: /^iptables-nft filter\/INPUT: policy drop, 1 rule with hash \w{8}$/,
  });
  t.same(hostChainDigests([...host, ...ofCluster]), hostChainDigests(host));
  t.notSame(hostChainDigests([host[0], host[1].replace('.7', '.8')]), hostChainDigests(host));
});

t.test('one push to many nodes is one event, and a gap in the history is told', async (t) => {
  const at = (seconds) => timestamp(NOW + seconds * 1000);
  const change = (seconds) => ({ kind: 'changed', at: at(seconds), section: 'routes', lines: ['+ blackhole \x1b[2J'] });
  const history = (name, start, ...entries) => ({ name, answer: { knownSince: at(start), entries } });
  const timeline = timelineOf(
    [
      history('a', -9000, change(-600), change(-590)),
      history('b', -9000, change(-598)),
      history('c', -300, change(-10)),
      { name: 'd', reason: 'its pod is Pending' },
    ],
    3600,
    NOW,
  );
  t.same(
    timeline.entries.map(({ nodes }) => nodes),
    [['a', 'b'], ['a'], ['c']],
  );
  const text = timelineText(timeline).join('\n');
  t.match(text, `The history starts later than was asked: at ${at(-300)}\n  node      c`);
  t.match(text, 'No history: its pod is Pending\n  node      d');
  t.notMatch(text, '\x1b[2J');
});
