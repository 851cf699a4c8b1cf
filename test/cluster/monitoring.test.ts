import { readFileSync } from 'node:fs';
import { execa } from 'execa';
import t from 'tap';
import { gauges } from '../../probes/registry.ts';
import { needsImage } from '../lab/cluster/agent-image.ts';
import { deployAgents, startClusterWithImage } from '../lab/cluster/agents.ts';
import { needsPrometheus, startPrometheus } from '../lab/cluster/prometheus.ts';
import { rejectForwarding } from '../lab/incidents.ts';
import { eventually, projectRoot } from '../lab/namespace.ts';

const timeout = 1_200_000;
t.setTimeout(timeout);

const dashboard = JSON.parse(readFileSync(`${projectRoot}manifests/chart/files/dashboard.json`, 'utf8'));
// What Grafana would put in.
const fill = (expression) =>
  expression.replaceAll('$cluster', '.*').replaceAll('$node', '.+').replaceAll('$__rate_interval', '1m');

t.test('Prometheus', { skip: needsImage('promtool') || needsPrometheus(), timeout }, async (t) => {
  const cluster = await startClusterWithImage(t);
  const agents = await deployAgents(cluster);
  const prometheus = await startPrometheus(cluster);
  const alertsWhere = (what, accept) =>
    eventually(what, async () => {
      const alerts = await prometheus.alerts();
      if (!accept(alerts)) throw new Error(`the alerts are ${JSON.stringify(alerts)}`);
      return alerts;
    });
  const isCritical = ({ labels }) => labels.alertname === 'NodenetCriticalFinding';

  await t.test('discovers and scrapes both agents, and has nothing to say', { timeout }, async (t) => {
    await eventually('two targets', async () => (await prometheus.query('up == 1')).length === 2);
    t.same(
      (await prometheus.query('up')).map(({ metric }) => [metric.job, metric.node, metric.instance]).sort(),
      cluster.nodes.map(({ name, ip }) => ['nodenet', name, `${ip}:20260`]),
    );
    await t.resolves(alertsWhere('no alert', (alerts) => alerts.length === 0));
  });

  await t.test('finds the metrics well formed', { timeout }, async (t) => {
    for (const node of cluster.nodes) {
      const input = `${await agents.fetch(node, '/metrics')}\n`;
      t.has(await execa('promtool', ['check', 'metrics'], { input, reject: false }), { exitCode: 0, stderr: '' });
    }
  });

  const undo = await Promise.all(cluster.nodes.map((node) => rejectForwarding(node)));

  await t.test('fires one alert for one cause on two nodes, with a link that works', { timeout }, async (t) => {
    const onBoth = (alert) => isCritical(alert) && /node1 node2/.test(alert.annotations.description);
    const alerts = (await alertsWhere('the alert', (alerts) => alerts.some(onBoth))).filter(isCritical);
    t.match(alerts, { length: 1, 0: { state: 'firing', labels: { check: 'firewall.blocked-flow' } } });
    const { stdout } = await cluster.controlPlane.exec(['curl', '-sSf', alerts[0].annotations.runbook_url]);
    t.match(stdout, 'firewall.blocked-flow');
  });

  await t.test("leads the dashboard with the cause and its nodes, and the rows' links work", { timeout }, async (t) => {
    const [{ targets, fieldConfig }] = dashboard.panels;
    const rows = (await prometheus.query(fill(targets[0].expr))).map(({ metric }) => metric);
    const named = rows.filter(({ check }) => check === 'firewall.blocked-flow');
    t.same(named.map(({ node }) => node).sort(), ['node1', 'node2']);
    const links = fieldConfig.overrides.flatMap(({ properties }) => properties.filter(({ id }) => id === 'links'));
    t.equal(links.length, 2);
    for (const { value } of links) {
      const url = value[0].url.replace(/\$\{__data\.fields\.(\w+)\}/g, (_, field) => named[0][field]);
      t.match((await cluster.controlPlane.exec(['curl', '-sSf', url])).stdout, 'firewall.blocked-flow', url);
    }
  });

  await t.test('answers every query of the dashboard', { timeout }, async (t) => {
    for (const { title, targets = [], fieldConfig } of dashboard.panels) {
      for (const { expr } of targets) {
        // A panel with words for having no value lists what is wrong, and may be empty.
        const answered = async () => (await prometheus.query(fill(expr))).length > 0 || fieldConfig.defaults.noValue;
        await t.resolves(eventually(expr, answered, 30), title);
        for (const name of expr.match(/\b(nodenet|process)_\w+/g) ?? []) {
          // Over time, because a scrape that a busy machine misses ends every series.
          const scraped = await prometheus.query(`last_over_time(${name}[10m])`);
          // Some gauges, such as the neighbour table's, cannot be read in the lab's namespaces.
          const known = scraped.length > 0 || gauges.some((gauge) => gauge.name === name);
          t.ok(known, `the agent has ${name}`);
        }
      }
    }
  });

  await t.test('resolves the alert', { timeout }, async (t) => {
    await Promise.all(undo.map((step) => step()));
    await t.resolves(alertsWhere('no alert', (alerts) => alerts.length === 0));
  });
});
