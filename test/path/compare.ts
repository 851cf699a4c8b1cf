// Plants one fault in a random layout, and compares the engine's answers with real connections.
import { explainConnection } from '../../probes/path/explain.ts';
import { dice } from '../packet/kernel/dice.ts';
import { faults } from './faults.ts';
import { attachmentsIn, NODE_PORT, PORT, stageLayout } from './layout.ts';

/** A failure is believed only after it has also outlasted the long wait, wherever that could change the result. */
const [SHORT_WAIT, LONG_WAIT] = [1200, 8000];
let nextPort = 10_000;

const fromPod = ({ address, space }) => ({ space, from: { kind: 'pod', address } });
const fromNode = ({ name, space }) => ({ space, from: { kind: 'node', node: name } });
const toService = (address) => ({ address, port: 80, service: true });

function randomConnection(roll, { pods, nodes, shared, outside, plan }, suspect) {
  const pod = () => (roll.chance(35) ? suspect : roll.pick(pods));
  const protocol = roll.pick(['tcp', 'tcp', 'udp']);
  const toPod = () => ({ address: pod().address, port: PORT });
  // A UDP server on a machine with several addresses may answer from another, which is the program's matter.
  return roll.weighted([
    [6, () => ({ ...fromPod(pod()), to: toPod(), protocol })],
    [5, () => ({ ...fromPod(pod()), to: toService(pod().service), protocol })],
    [1, () => ({ ...fromPod(pod()), to: toService(shared.address), protocol })],
    [2, () => ({ ...fromNode(roll.pick(nodes)), to: toPod(), protocol })],
    [1, () => ({ ...fromNode(roll.pick(nodes)), to: toService(pod().service), protocol })],
    [2, () => ({ ...fromPod(pod()), to: { address: roll.pick(nodes).address, port: PORT }, protocol: 'tcp' })],
    [1, () => ({ ...fromPod(pod()), to: { address: plan.outside, port: PORT }, protocol: 'tcp', egress: true })],
    [
      2,
      () => ({
        space: outside,
        from: { kind: 'outside', address: plan.lan(1) },
        to: { address: roll.pick(nodes).address, port: NODE_PORT },
        protocol: 'tcp',
      }),
    ],
  ]);
}

export function dial({ space, to, protocol = 'tcp' }, wait = LONG_WAIT) {
  nextPort = 10_000 + ((nextPort + 1) % 19_000);
  return space.dial({ ...to, protocol, sport: nextPort, wait });
}

export const isAnswered = (result) => !/^(timeout|E[A-Z]+)$/.test(result);

/** For an outside server, which nobody can see listen, the engine's best answer is that nothing in the cluster stops it. */
function agrees({ egress }, { attempts, clear }, result, { pods }) {
  if (egress && clear) return isAnswered(result);
  if (!isAnswered(result)) return attempts.some(({ verdict }) => verdict !== 'works');
  const server = pods.find(({ name }) => name === result)?.address;
  const own = attempts.filter(({ destination }) => attempts.length === 1 || destination.address === server);
  return own.some(({ verdict }) => verdict !== 'fails');
}

function isPlanted({ kind, place, summary, evidence }, is) {
  const text = [summary, ...evidence.map((it) => it.text)].join('\n');
  return is !== undefined && (is.kind ?? kind) === kind && (is.place ?? place) === place && is.text.test(text);
}

/** A neighbour that has just failed is not asked again at once, so it tries a few times. */
export async function getsThrough(connection) {
  for (let attempt = 0; attempt < 5; attempt++) {
    if (isAnswered(await dial(connection, LONG_WAIT / 2))) return true;
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
  return false;
}

/** Runs the cause's commands where a person would, and returns whether the connection works then. */
async function mends(layout, { node, remedy }, connection) {
  await layout.nodes.find(({ name }) => name === node).space.sh(remedy.commands.join('\n'));
  return getsThrough(connection);
}

/** Picks layouts until the fault fits one. */
function draw(roll, name) {
  for (;;) {
    const family = roll.chance(25) ? 'ipv6' : 'ipv4';
    const attachments = [0, 1].map(() => (roll.chance(35) ? 'bridge' : roll.pick(attachmentsIn(family))));
    const proxy = roll.pick(['iptables-nft', 'iptables-legacy', 'nftables']);
    const options = {
      family,
      attachments,
      proxy,
      tunnel: roll.chance(50),
      listed: roll.chance(50),
      rpFilter: roll.pick([0, 0, 1, 2]),
    };
    const [node, pod] = [roll.below(2), roll.below(2)];
    const nobody = { attachment: attachments[node], pods: [{}], peer: {} };
    const plan = { lan: String, pods: String };
    const fits = !name || faults[name]({ ...options, roll: dice(''), plan, node: nobody, pod: {}, pods: [{}] });
    if (fits) return { options, node, pod };
  }
}

/** One layout with the named fault, or with none. It adds what it finds to `tally`. */
export async function trial(spaces, seed, name, count, tally) {
  const roll = dice(seed);
  const drawn = draw(roll, name);
  const layout = await stageLayout(spaces, drawn.options);
  const node = layout.nodes[drawn.node];
  const pod = node.pods[drawn.pod];
  const fault = name && faults[name]({ ...layout, roll, node, pod });
  await fault?.plant();

  const ends = [];
  const t = { teardown: (end) => ends.push(end) };
  const nodes = await Promise.all(layout.nodes.map((it) => layout.read(t, it)));
  const connections = Array.from({ length: count }, () => randomConnection(roll, layout, pod));
  const real = await Promise.all(connections.map((it) => dial(it, SHORT_WAIT)));
  const answers = await Promise.all(
    connections.map(({ from, to, protocol }) => explainConnection(nodes, { from, to, protocol })),
  );
  ends.forEach((end) => end());

  // An end that an earlier connection has taught a smaller MTU gets past a narrow link, so each must forget that.
  for (const [index, connection] of connections.entries()) {
    if (!isAnswered(real[index]) || !answers[index].causes.some(({ kind }) => kind === 'mtu')) continue;
    const all = [layout.outside, ...[...layout.nodes, ...layout.pods].map(({ space }) => space)];
    await Promise.all(all.map((space) => space.sh('ip route flush cache; ip -6 route flush cache')));
    real[index] = await dial(connection, SHORT_WAIT);
  }

  const note = (list, index, more) => {
    const [{ from, to, protocol }, { verdict, causes, unseen }] = [connections[index], answers[index]];
    const said = [verdict, ...causes.map(({ kind, place, summary }) => `${kind}, ${place}: ${summary}`), ...unseen];
    const connection = `${from.address ?? from.node} → ${to.address} ${to.port}/${protocol}`;
    tally[list].push({
      seed,
      fault: name,
      script: fault?.script,
      layout: JSON.stringify(drawn),
      connection,
      real: real[index],
      said,
      ...more,
    });
    if (tally[list].filter((it) => it.seed === seed).length <= 2) tally.report(list, tally[list].at(-1));
  };
  await Promise.all(
    connections.map(async (connection, index) => {
      const answer = answers[index];
      if (!agrees(connection, answer, real[index], layout) && real[index] === 'timeout')
        real[index] = await dial(connection);
      const verdict = connection.egress && answer.clear ? 'clear to the outside' : answer.verdict;
      tally.verdicts[verdict] = (tally.verdicts[verdict] ?? 0) + 1;
      if (verdict === 'unknown') note('unknown', index);
      else if (!agrees(connection, answer, real[index], layout)) note('disagreements', index);
      else if (!answer.causes.every((cause) => isPlanted(cause, fault?.is))) note('wrongCauses', index);
      for (const { kind } of answer.causes) tally.kinds[kind] = (tally.kinds[kind] ?? 0) + 1;
    }),
  );

  const index = answers.findIndex(
    ({ verdict, causes }) => verdict === 'fails' && causes.length === 1 && causes[0].remedy.commands?.length,
  );
  if (index < 0) return;
  const [cause] = answers[index].causes;
  tally.remedies++;
  const outcome = await mends(layout, cause, connections[index]).catch(({ message }) => message);
  if (outcome !== true) note('failedRemedies', index, { commands: cause.remedy.commands, outcome });
}

export const newTally = (report) => ({
  report,
  verdicts: {},
  kinds: {},
  remedies: 0,
  unknown: [],
  disagreements: [],
  wrongCauses: [],
  failedRemedies: [],
});
