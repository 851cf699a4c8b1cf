// A real Prometheus on the control plane, with the shipped scrape config and rules.
import { existsSync, readFileSync } from 'node:fs';
import { parse, stringify } from 'yaml';
import { writeTree } from '../host.ts';
import { projectRoot } from '../namespace.ts';
import { daemon } from './daemon.ts';
import { labCache } from './programs.ts';

// Debian's build has no Kubernetes discovery.
const PROGRAM = `${labCache}/prometheus/bin/prometheus`;
const ORIGIN = 'http://127.0.0.1:9090';

export const needsPrometheus = () => !existsSync(PROGRAM) && 'needs Prometheus in the lab: run test/lab/install.sh';

const shipped = (path) => parse(readFileSync(`${projectRoot}manifests/${path}`, 'utf8'));

/** The token of an account that may watch the agents' pods and do nothing else. */
async function discoveryToken({ kubectl }) {
  await kubectl(['create', 'serviceaccount', 'prometheus']);
  const create = (kind, ...flags) => kubectl(['create', kind, 'prometheus', '--namespace=nodenet', ...flags]);
  await create('role', '--verb=list,watch', '--resource=pods');
  await create('rolebinding', '--role=prometheus', '--serviceaccount=default:prometheus');
  return kubectl(['create', 'token', 'prometheus']);
}

/** It scrapes every second, and its alerts fire and end at once: the rules' own tests cover how long each one waits. */
export async function startPrometheus(cluster) {
  const { controlPlane } = cluster;
  const rules = shipped('chart/files/alerts.yaml');
  for (const rule of rules.groups.flatMap((group) => group.rules)) {
    delete rule.for;
    rule.expr = rule.expr.replaceAll(/(nodenet_probe_\w+\{.*?\})\[10m\]/g, '$1[10s]');
  }
  writeTree(`${controlPlane.root}/run`, {
    'prometheus/rules.yaml': stringify(rules),
    'prometheus/config.yaml': stringify({
      global: { scrape_interval: '1s', evaluation_interval: '1s' },
      rule_files: ['rules.yaml'],
      ...shipped('monitoring/scrape-config.yaml'),
    }),
    // What a pod is given.
    'secrets/kubernetes.io/serviceaccount/token': await discoveryToken(cluster),
    'secrets/kubernetes.io/serviceaccount/ca.crt': controlPlane.pki.certificate,
  });
  const inCluster = ['env', `KUBERNETES_SERVICE_HOST=${controlPlane.ip}`, 'KUBERNETES_SERVICE_PORT=6443'];
  const flags = ['--config.file=/run/prometheus/config.yaml', '--storage.tsdb.path=/run/prometheus/data'];
  await daemon(controlPlane, 'prometheus', {
    prepare: () => [...inCluster, PROGRAM, ...flags],
    ready: `curl -sf -m 5 ${ORIGIN}/-/ready`,
  }).start();

  async function call(path, ...flags) {
    const { stdout } = await controlPlane.exec(['curl', '-sS', '-m', '30', ...flags, `${ORIGIN}/api/v1/${path}`]);
    const { status, error, data } = JSON.parse(stdout);
    if (status !== 'success') throw new Error(error);
    return data;
  }
  return {
    query: async (expression) => (await call('query', '--data-urlencode', `query=${expression}`)).result,
    alerts: async () => (await call('alerts')).alerts,
  };
}
