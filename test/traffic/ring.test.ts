// Every agent of a large cluster runs the real choice of peers, against a stand-in API server and a simulated clock.
import t from 'tap';
import { peerSource } from '../../probes/host/api/peers.ts';

const NODES = Number(process.env.NODENET_RING_NODES ?? 300);
const CYCLE_SECONDS = 30;
t.setTimeout(3_600_000);

let seconds = 0;

/** The quick tests share one process, so each test here waits for its turn and puts the real clock back. */
const simulated = (title, run) =>
  t.test(title, async (t) => {
    const realNow = performance.now;
    [seconds, performance.now] = [0, () => seconds * 1000];
    await run(t).finally(() => (performance.now = realNow));
  });

const nodeObject = (name, status = 'True') => ({
  metadata: { name },
  status: { conditions: [{ type: 'Ready', status }] },
});

await simulated(
  `each of ${NODES} nodes is probed by three others, and one that joins is within ten minutes`,
  async (t) => {
    const names = Array.from({ length: NODES - 1 }, (_, n) => `node-${n}`);
    let [requests, rows] = [0, []];
    const join = (...more) => (rows = [...rows, ...more.map((name) => ({ cells: [name] }))]);
    const client = {
      async call({ path }, schema) {
        requests++;
        const [, name] = /nodes\/([^?]+)/.exec(path) ?? [];
        return name ? schema.parse(nodeObject(name)) : { rows };
      },
    };
    const agents = names.map((name) => ({ name, host: peerSource(client)({}) }));

    /** How many agents probe each node in one cycle. */
    async function cycle() {
      const callers = new Map();
      for (const { name, host } of agents)
        for (const peer of await host.apiPeers(name)) callers.set(peer.name, (callers.get(peer.name) ?? 0) + 1);
      return callers;
    }

    join(...names);
    const first = await cycle();
    t.same([first.size, new Set(first.values())], [names.length, new Set([3])]);
    t.equal(requests, 4 * agents.length, 'each agent asked for one list and three Nodes');

    // The worst time to join is just after every agent has read the list.
    join('late');
    let callers = first;
    while (!callers.has('late') && seconds < 600) {
      seconds += CYCLE_SECONDS;
      callers = await cycle();
    }
    t.equal(callers.get('late'), 3, `probed after ${seconds} s`);
    t.equal(callers.size, NODES);
    t.equal(requests, 8 * agents.length);
  },
);

await simulated('a peer that is not Ready is asked for again soon, and then ever less often', async (t) => {
  const asked = [];
  const client = {
    async call({ path }, schema) {
      if (!path.includes('nodes/b')) return { rows: [{ cells: ['a'] }, { cells: ['b'] }] };
      asked.push(seconds);
      return schema.parse(nodeObject('b', seconds < 200 ? 'False' : 'True'));
    },
  };
  const host = peerSource(client)({});
  for (; seconds < 800; seconds++) await host.apiPeers('a');
  t.same(asked, [0, 16, 47, 108, 229, 710]);
});
