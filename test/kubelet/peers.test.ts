// Stand-ins for the peers and the API server. Real probes between two nodes are in the cluster's tests.
import t from 'tap';
import { peers } from '../../probes/kubelet/peers.ts';
import { judgeNode, verdict } from '../sysctl/verdict.ts';

const node = (n, more = {}) => ({ name: `n${n}`, internalIps: [`10.0.0.${n}`], ready: true, ...more });
const three = [node(1), node(2), node(3)];
const outage = [[], [1, 2, 3], [1, 2, 3], [1, 2, 3]];

/** Runs a cycle, every 30 seconds, for each list of the peers that are down. The API server learns `now` at cycle `from`. */
async function cycles(t, downs, { nodes = three, now = nodes, from = 0, answer = { status: 404 } } = {}) {
  const [memory, dialled, asked] = [new Map(), [], []];
  let result;
  for (const [cycle, down] of downs.entries()) {
    const host = {
      clock: { now: cycle * 30_000, bootedAt: 0 },
      apiNodePage: { nodes },
      apiNode: (name) => asked.push(name) && (cycle < from ? nodes : now).find((it) => it.name === name),
      askKubelet(address, port) {
        dialled.push(`${address}:${port}`);
        return down.some((n) => address === `10.0.0.${n}`)
          ? { failure: 'timeout' }
          : { connectSeconds: 0.01, ...answer };
      },
    };
    result = await judgeNode(t, peers, { host, memory, settings: { nodeName: 'me' } });
  }
  return { ...result, dialled, asked };
}

t.test('blames this node only when several peers all fail and once answered', async (t) => {
  const cases = [
    ['all answer', [[]], {}, 'pass'],
    ['one stops answering', [[], [2]], {}, 'info'],
    ['all stop answering', outage, {}, 'warning'],
    ['all stopped a moment ago', outage.slice(0, 3), {}, 'info,info,info'],
    ['all were shut down, and stayed Ready for a while', outage, { now: [], from: 3 }, 'pass'],
    ['none ever answered', outage.slice(1), {}, 'info,info,info'],
    ['the only peer stops answering', [[], [1]], { nodes: [node(1)] }, 'info'],
    ['they answer again', [[], [1, 2, 3], []], {}, 'pass'],
    ['a TLS error', [[]], { answer: { failure: 'tls: internal error' } }, 'pass'],
    ['a peer that has left', [[2]], { now: [] }, 'pass'],
    ['a peer that is no longer Ready', [[2]], { now: [node(2, { ready: false })] }, 'pass'],
    ['a single node', [[]], { nodes: [] }, 'skipped'],
  ];
  for (const [name, downs, options, expected] of cases)
    t.equal(verdict(await cycles(t, downs, options)), expected, name);
});

t.test('names the remote end, and asks the API server about it only at first and after a minute', async (t) => {
  const { problems, asked } = await cycles(t, Array(6).fill([2]));
  t.match(problems, [{ subject: 'node n2', summary: /kubelet of n2/, probed: true }]);
  t.same(asked, ['n2', 'n2']);
});

t.test('stops calling the address of a node that has left', async (t) => {
  t.same((await cycles(t, [[1], [1], [1]], { nodes: [node(1)], now: [] })).dialled, ['10.0.0.1:10250']);
});

t.test('calls three of many, each at its own port', async (t) => {
  const nodes = Array.from({ length: 50 }, (_, n) => node(n + 1, { kubeletPort: 12250 }));
  const { dialled } = await cycles(t, [[]], { nodes });
  t.same(
    dialled.map((target) => target.split(':')[1]),
    ['12250', '12250', '12250'],
  );
});
