// The probes on a real cluster with a VXLAN pod network. Its probe pods sleep in busybox, so no image must be built.
import t from 'tap';
import { needsCluster, startCluster } from '../lab/cluster.ts';
import { eventually } from '../lab/namespace.ts';
import { lines, standings } from '../traffic/lab.ts';

const WAIT_SECONDS = 120;
const ONLY = 'traffic,dns.lookup,firewall';
t.setTimeout(900_000);

const labels = { 'app.kubernetes.io/name': 'nodenet-probe' };
const probePods = {
  apiVersion: 'apps/v1',
  kind: 'DaemonSet',
  metadata: { namespace: 'nodenet', name: 'nodenet-probe' },
  spec: {
    selector: { matchLabels: labels },
    template: {
      metadata: { labels },
      spec: {
        terminationGracePeriodSeconds: 0,
        containers: [{ name: 'probe', image: 'lab.test/busybox:1', command: ['sleep', 'inf'] }],
      },
    },
  },
};

t.test('probes on a real cluster', { skip: needsCluster() }, async (t) => {
  const cluster = await startCluster(t, { backend: 'vxlan' });
  const { node1, node2 } = cluster;
  await cluster.apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'nodenet' } }, probePods);
  const [app, other] = await Promise.all([cluster.runPod('app', node1), cluster.runPod('other', node2)]);

  const passes = async (size = 100) => (await app.sh(`ping -c1 -W1 -s${size - 28} ${other.ip}`)).exitCode === 0;
  const check = (node, only = ONLY) => node.check(['--only', only], { credentials: true });
  const faults = ({ findings }) => findings.filter(({ severity }) => severity !== 'info');
  const ofPeers = ({ findings }) => findings.find(({ check }) => check === 'traffic.peers');

  await t.test('a healthy cluster is proven to work', async (t) => {
    const proven = ['pod-api', 'node-api', 'dns', 'to-remote-pod', 'tunnel'].map((kind) => `${kind} proven`);
    const settled = async () => {
      const report = await check(node1);
      const toProbePod = report.flows.some(({ to }) => to === 'the probe pod on node2');
      if (!toProbePod || proven.some((row) => !standings(report).includes(row)))
        throw new Error(JSON.stringify(report));
      return report;
    };
    const report = await eventually('the probe pods', settled, WAIT_SECONDS);
    t.same([report.status, faults(report)], ['ok', []]);
    t.match(report.checks.find(({ id }) => id === 'traffic.packet-size').reason, '1450 bytes to node2');
  });

  await t.test('large packets are lost between the nodes', async (t) => {
    await cluster.between('ip length > 1400 drop');
    t.same([await passes(1350), await passes(1351)], [true, false]);
    t.match(faults(await check(node1, 'traffic.packet-size')), [
      { summary: 'more than 1350 bytes to the pods of node2' },
    ]);
  });

  await t.test("the tunnel's port is dropped between the nodes", async (t) => {
    await cluster.between('udp dport 8472 drop');
    t.notOk(await passes());
    for (const node of [node1, node2]) {
      // A peer that has been Ready for less than half a minute is left alone.
      const report = await eventually('the finding', () => check(node).then((it) => ofPeers(it) && it), WAIT_SECONDS);
      t.match(faults(report), [
        {
          check: 'traffic.peers',
          severity: 'warning',
          summary: 'reach each other, and UDP 8472 between them does not',
        },
        { check: 'dns.lookup', summary: 'the way to it', causedBy: ofPeers(report).id },
      ]);
      t.match(lines(ofPeers(report)), /ruled out/);
    }
  });

  await t.test('a peer that is cut off is a warning, and one that has died is not', async (t) => {
    await cluster.between('drop');
    t.match(ofPeers(await check(node1, 'traffic.peers')), {
      severity: 'warning',
      summary: 'cannot reach node2 at all',
    });
    await cluster.between();
    await node2.sh('iptables -w -t raw -I PREROUTING -i eth0 -j DROP; iptables -w -t raw -I OUTPUT -o eth0 -j DROP');
    t.same(faults(await check(node1)), []);
  });
});
