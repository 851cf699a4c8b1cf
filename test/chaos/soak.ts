// Keeps an agent on each node of a healthy, busy cluster, and fails on any warning: node --import tsx test/chaos/soak.ts
// docs/witnesses.md gives the method. SOAK_MINUTES sets the time.
import { setTimeout as sleep } from 'node:timers/promises';
import { numberFrom, withOwner } from './command.ts';

// These read the environment that command.ts has set.
const { startCluster } = await import('../lab/cluster.ts');
const { runProbePods } = await import('./arena.ts');
const { churn } = await import('./churn.ts');

const minutes = numberFrom('SOAK_MINUTES', 30);
const INTERVAL_SECONDS = 5;

/** Runs the agent on a node, and notes each report that it serves. */
function agentOn(node, seen) {
  const ended = new AbortController();
  const serving = node.nodenet(['serve', `--interval=${INTERVAL_SECONDS}s`], {
    credentials: true,
    under: ['sh', '-c', 'echo $$ >/run/nodenet.pid; exec "$@"', 'sh'],
  });
  const watching = (async () => {
    while (!ended.signal.aborted) {
      const { stdout, exitCode } = await node.start(['curl', '-sf', '-m', '5', 'http://127.0.0.1:20260/findings']);
      if (exitCode === 0) seen(JSON.parse(stdout));
      await sleep(1000);
    }
  })();
  return async () => {
    ended.abort();
    await watching;
    await node.sh('kill "$(cat /run/nodenet.pid)"');
    await serving;
  };
}

const reports = new Map();
const troubles = new Set();
const clock = () => `${(performance.now() / 60_000).toFixed(1)} min`;

function seen(report) {
  reports.set(`${report.node} ${report.checkedAt}`, report.status);
  const lines = [
    ...report.findings
      .filter(({ severity }) => severity !== 'info')
      .map((it) => [`${it.severity} ${it.check}: ${it.summary}`, it.evidence]),
    ...report.checks.filter(({ status }) => status === 'error').map(({ id, reason }) => [`error ${id}: ${reason}`, []]),
  ];
  for (const [line, evidence] of lines) {
    const key = `${report.node} ${line}`;
    if (!troubles.has(key))
      console.log(
        [`${clock()} ! ${key}`, ...evidence.map(({ source, text }) => `      ${source}: ${text}`)].join('\n'),
      );
    troubles.add(key);
  }
}

function totals() {
  const count = (status) => [...reports.values()].filter((it) => it === status).length;
  return `${reports.size} reports: ${['ok', 'unknown', 'warning', 'critical'].map((status) => `${count(status)} ${status}`).join(', ')}`;
}

await withOwner(async (t) => {
  const cluster = await startCluster(t, { backend: 'vxlan', outside: true });
  await runProbePods(cluster);
  const stops = new Map();
  const agents = { start: (node) => stops.set(node, agentOn(node, seen)), stop: (node) => stops.get(node)() };
  const steps = await churn(cluster, agents);
  cluster.nodes.forEach(agents.start);
  const deadline = performance.now() + minutes * 60_000;
  for (let turn = 0; performance.now() < deadline; turn++) {
    const [name, step] = steps[turn % steps.length];
    console.log(`${clock()} ${name} | ${totals()}`);
    await step();
    await sleep(2 * INTERVAL_SECONDS * 1000);
  }
  await Promise.all(cluster.nodes.map(agents.stop));
});
console.log(`After ${minutes} minutes, ${totals()}`);
process.exitCode =
  reports.size > 0 && ![...reports.values()].some((it) => it === 'warning' || it === 'critical') ? 0 : 1;
