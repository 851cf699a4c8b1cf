import { runProbePods } from '../chaos/arena.ts';
import { troubles } from '../lab/cluster/agents.ts';
import { startCluster } from '../lab/cluster.ts';
import { rejectForwarding } from '../lab/incidents.ts';
import { eventually } from '../lab/namespace.ts';
import { times } from './loads.ts';
import { env, watch } from './measure.ts';

const CYCLES = 10;
/** As often as a busy Prometheus would ask. */
const SCRAPE_MS = 15_000;

/** A node of the real cluster with 110 pods and 500 Services, and the agent at its usual interval. */
export async function ordinary(t) {
  const cluster = await startCluster(t);
  const node = cluster.node1;
  const audit = [{ level: 'Metadata', users: ['system:serviceaccount:nodenet:nodenet'] }];
  await cluster.controlPlane.exec(['tee', '/run/audit.json'], {
    input: JSON.stringify({
      apiVersion: 'audit.k8s.io/v1',
      kind: 'Policy',
      omitStages: ['RequestReceived'],
      rules: audit,
    }),
  });
  await cluster.apiServer.start({ 'audit-policy-file': '/run/audit.json', 'audit-log-path': '/run/audit.log' });

  await runProbePods(cluster);
  // With its CoreDNS and the probe pod, that makes 110.
  for (let index = 0; index < 108; index++) await cluster.createPod(`pod-${index}`, node);
  const service = (index) => ({
    apiVersion: 'v1',
    kind: 'Service',
    metadata: { name: `service-${index}` },
    spec: { selector: { app: `pod-${index % 108}` }, ports: [{ port: 80 }] },
  });
  await cluster.apply(...times(500, service));
  await cluster.wait('--for=condition=Ready', 'pods', '--all');
  const loaded = async () => Number(await node.sh('iptables -t nat -S KUBE-SERVICES | wc -l')) > 500;
  await eventually("the Services' rules", loaded, 240);

  void node.nodenet(['serve'], { credentials: true, env });
  const agent = await watch(node);
  const requests = async () => Number(await cluster.controlPlane.sh('wc -l </run/audit.log'));
  await agent.cycles(1);
  const before = await requests();
  const { millicores } = await agent.cpu(CYCLES - 4, SCRAPE_MS);
  const mib = await agent.mib(3);
  const made = await cluster.controlPlane.sh(`tail -n +${before + 1} /run/audit.log`);
  const report = JSON.parse(await agent.get('/findings'));
  if (report.status !== 'ok') throw new Error(troubles(report).join('\n'));
  await rejectForwarding(node);
  if ((await node.check()).findings[0]?.check !== 'firewall.blocked-flow')
    throw new Error('the planted fault was not found');

  const kinds = made
    .split('\n')
    .map(JSON.parse)
    .map(({ verb, objectRef }) => `${verb} ${objectRef.resource}`);
  return {
    'with children': `${millicores.toFixed(1)} millicores, ${mib.toFixed(0)} MiB`,
    [`API requests in ${CYCLES} cycles`]: [...new Set(kinds)]
      .map((kind) => `${kinds.filter((it) => it === kind).length} ${kind}`)
      .join(', '),
  };
}
