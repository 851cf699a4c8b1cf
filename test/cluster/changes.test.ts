// A short outage on the real cluster, with the shipped image and the default interval.
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { needsImage } from '../lab/cluster/agent-image.ts';
import { agentsOn, startClusterWithImage } from '../lab/cluster/agents.ts';
import { rejectForwarding } from '../lab/incidents.ts';
import { eventually, nodenetCommand } from '../lab/namespace.ts';

const timeout = 900_000;
t.setTimeout(timeout);

t.test('changes', { skip: needsImage(), timeout }, async (t) => {
  const cluster = await startClusterWithImage(t);
  const { controlPlane, node1, node2 } = cluster;
  const agents = agentsOn(cluster);
  await cluster.kubectl(['apply', '--kustomize', 'manifests']);
  await agents.rolledOut();
  await Promise.all([agents.healthy(node1), agents.healthy(node2)]);
  const printed = (pattern, ...args) =>
    eventually(
      `output like ${pattern}`,
      async () => {
        const result = await controlPlane.start([...nodenetCommand, 'cluster', ...args], { stdin: 'ignore' });
        if (!pattern.test(result.stdout)) throw new Error(result.stdout + result.stderr);
        if (process.env.NODENET_TRANSCRIPT) console.error(result.stdout);
        return result;
      },
      90,
    );

  const undo = await rejectForwarding(node2);
  await sleep(5000);
  await undo();
  const outage =
    /CHANGED {2}firewall rules changed by iptables\S* \(pid \d+.*\n {2}node +node2\n {2}lines +\+ .*FORWARD: -j REJECT[^]*CRITICAL {2}A REJECT rule in filter\/FORWARD[^]*after +firewall rules changed[^]*CLEARED {2}A REJECT rule/;
  t.equal((await printed(outage, '--since', '1h')).exitCode, 0);
  const { entries, notice } = JSON.parse(await agents.fetch(node2, '/history'));
  t.equal(notice, undefined, 'the image has the native module');
  const [began, ended] = [
    entries.find(({ lines }) => lines?.[0].includes('FORWARD: -j REJECT')),
    entries.find(({ kind, summary }) => kind === 'cleared' && summary.includes('A REJECT rule')),
  ].map(({ at }) => Date.parse(at));
  t.ok(ended - began >= 4000, 'the finding stays for as long as the rule does');

  await node2.exec(['sysctl', '-w', 'net.netfilter.nf_conntrack_udp_timeout=7']);
  t.equal(
    (await printed(/conntrack timeouts\n.*\n.*udp_timeout = 30\n {2}node2 has\n.*udp_timeout = 7/, '--drift')).exitCode,
    1,
  );
});
