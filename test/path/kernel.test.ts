// NODENET_PATH_ROUNDS sets how often each fault is planted, NODENET_PATH_CONNECTIONS how many connections meet it each
// time, NODENET_PATH_SEED the seed, and NODENET_PATH_FAULTS a regular expression that picks faults by name.
import t from 'tap';
import { needsRoot } from '../lab/namespace.ts';
import { newTally, trial } from './compare.ts';
import { faults } from './faults.ts';
import { openSpaces } from './spaces.ts';

const { NODENET_PATH_ROUNDS: rounds = 1, NODENET_PATH_SEED: seed = 'ci', NODENET_PATH_FAULTS: only = '' } = process.env;
const CONNECTIONS = Number(process.env.NODENET_PATH_CONNECTIONS ?? 24);
const timeout = Number(rounds) * 900_000;
t.setTimeout(timeout);
const options = { skip: needsRoot('iptables-legacy', 'iptables-nft', 'nft'), timeout };

/** Layouts that the usual seed does not draw, and what each holds. */
const rare = [
  ['harbour 0', 'a DROP policy'], // IPv6 on one bridge, where a remedy must let neighbour discovery pass.
  ['harbour 1', 'a rule in a bridge table'], // A pod calls itself through a Service.
  ['harbour 1', 'a veth that is down'], // The link takes an IPv6 gateway with it.
  ['harbour 3', 'a bridge that is down'], // So does this one.
  ['harbour 1', 'a wrong neighbour on the node'], // An IPv6 pod does not hear its gateway's answer.
  ['harbour 1', 'no address'], // A link-local address reaches a Service's pod on the same bridge.
  ['harbour 2', 'no forwarding'], // Proxy ARP stops too.
  ['harbour 2', 'a small veth'], // The server is outside the cluster.
  ['lantern 2', 'no masquerade'], // The other node's reverse path filter drops the packet first.
  ['meadow 1', 'no address'], // A link-local address reaches a pod on the same bridge.
];

await t.test('the path agrees with real connections through random layouts and faults', options, async (t) => {
  const names = [undefined, ...Object.keys(faults)].filter((name) => new RegExp(only).test(name));
  const trials = Array.from({ length: Number(rounds) }, (_, round) =>
    names.map((name) => [`${seed} ${round} ${name}`, name]),
  ).flat();
  if (seed === 'ci' && !only) trials.push(...rare.map(([round, name]) => [`${round} ${name}`, name]));
  // Each surprise is printed as it comes, so that a long run can be watched.
  const tally = newTally((list, item) => t.comment(list, JSON.stringify(item)));
  // While one layout waits for its timeouts, the other has the CPU.
  const queue = trials.values();
  const lanes = [1, 2].map(async () => {
    const spaces = await openSpaces(t);
    for (const [each, name] of queue) await trial(spaces, each, name, CONNECTIONS, tally);
  });
  await Promise.all(lanes);

  const { verdicts, kinds, remedies, ...lists } = tally;
  t.comment(
    JSON.stringify({ layouts: trials.length, connections: trials.length * CONNECTIONS, verdicts, kinds, remedies }),
  );
  t.equal(lists.disagreements.length, 0, 'no verdict differs from the real connection');
  t.equal(lists.wrongCauses.length, 0, 'every cause is the planted fault');
  t.equal(lists.failedRemedies.length, 0, "each cause's commands bring its connection back");
  t.ok(lists.unknown.length < trials.length * CONNECTIONS * 0.02, 'under 2% are unknown');
  const expected = 'rule untranslated sysctl route link address neighbour tunnel mtu listener'.split(' ');
  if (!only) t.hasOwnProps(kinds, expected, 'each kind of cause came up');
});
