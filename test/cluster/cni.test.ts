import t from 'tap';
import { needsCluster, startCluster } from '../lab/cluster.ts';
import { writeTree } from '../lab/host.ts';
import { leaveCalicoConfig } from '../lab/incidents.ts';
import { eventually } from '../lab/namespace.ts';

const timeout = 900_000;
t.setTimeout(timeout);

await t.test('CNI faults on a real node', { skip: needsCluster(), timeout }, async (t) => {
  const cluster = await startCluster(t);
  const node = cluster.node1;
  const CONFIG = '/etc/cni/net.d/20-bridge.conflist';
  const findings = async (credentials = true) => (await node.check(['--only', 'cni'], { credentials })).findings;
  const start = (name) => cluster.wait('--for=condition=Ready', `pod/${name}`);
  const stuckWith = async (name, error) => {
    await cluster.createPod(name, node);
    const events = () => cluster.kubectl(['get', 'events', `--field-selector=involvedObject.name=${name}`]);
    await eventually(`"${error}"`, async () => (await events()).includes(error), 180);
  };
  // A stuck pod is retried only every ten seconds or so, and a new one at once.
  const podsStartAgain = async (stuck) => {
    await cluster.kubectl(['delete', 'pod', stuck, '--wait=false']);
    await cluster.createPod(`after-${stuck}`, node);
    await start(`after-${stuck}`);
  };
  async function mend(t, expected, credentials) {
    const found = await findings(credentials);
    t.match(found, { length: 1, 0: expected });
    await node.sh(found[0].remedy.commands.join('\n'));
  }

  // First, because a pod that another case deletes could give an address back once the range is full.
  await t.test('leaked leases go, and those of running pods stay', { timeout }, async (t) => {
    const folder = '/var/lib/cni/networks/lab';
    const { ip } = await cluster.runPod('keeper', node);
    await node.sh(
      `for n in $(seq 2 254); do [ -e ${folder}/10.244.1.$n ] || printf '%064x\\r\\neth0' $n >${folder}/10.244.1.$n; done`,
    );
    await stuckWith('leases', 'no IP addresses available in range set');
    await mend(t, { check: 'cni.leases', severity: 'critical' });
    t.match(await node.sh(`ls ${folder}`), new RegExp(`^${ip}$`, 'm'));
    await podsStartAgain('leases');
  });

  await t.test('a leftover Calico config is the one finding, and moving it lets pods start', { timeout }, async (t) => {
    await leaveCalicoConfig(node);
    await node.sh('echo >>/etc/cni/net.d/10-calico.conflist');
    await stuckWith('calico', 'stat /var/lib/calico/nodename');
    await mend(
      t,
      { check: 'cni.stale-config', subject: '/etc/cni/net.d/10-calico.conflist', severity: 'critical' },
      false,
    );
    await podsStartAgain('calico');
  });

  await t.test('a plugin in another folder is linked in', { timeout }, async (t) => {
    await node.sh('mkdir -p /var/lib/cni/bin; mv /opt/cni/bin/host-local /var/lib/cni/bin/');
    await stuckWith('plugin', 'failed to find plugin "host-local" in path [/opt/cni/bin]');
    await mend(t, {
      check: 'cni.missing-plugin',
      impact: [/failed to find plugin "host-local" in path \[\/opt\/cni\/bin\]/],
    });
    await podsStartAgain('plugin');
  });

  await t.test('a config that was moved in is not loaded until the remedy runs', { timeout }, async (t) => {
    await node.sh(`mv ${CONFIG} /etc/cni/away; rm -f /etc/cni/net.d/*; echo >/etc/cni/net.d/x; rm /etc/cni/net.d/x`);
    t.match(await findings(), { length: 1, 0: { check: 'cni.no-config' } });
    await node.sh(`mv /etc/cni/away ${CONFIG}`);
    await mend(t, { check: 'cni.not-loaded' });
    await cluster.runPod('loaded', node);
  });

  await t.test("a pod that started on podman's bridge is named", { timeout }, async (t) => {
    const ipam = { type: 'host-local', subnet: '10.88.0.0/16' };
    const podman = {
      cniVersion: '1.0.0',
      name: 'podman',
      plugins: [{ type: 'bridge', bridge: 'cni-podman0', isGateway: true, ipam }],
    };
    writeTree(node.root, { '/etc/cni/net.d/10-podman.conflist': JSON.stringify(podman) });
    t.match((await cluster.runPod('early', node)).ip, /^10\.88\./);
    await node.sh('mv /etc/cni/net.d/{10,87}-podman.conflist');
    await mend(t, { check: 'cni.foreign-pods', summary: /default\/early$/ });
    await cluster.kubectl(['delete', 'pod', 'early']);
    // Its sandbox outlives it for a moment.
    await eventually('its link to go', async () => !(await node.sh('ip -o link show master cni-podman0')), 180);
  });

  await t.test('with every fault mended, both nodes are clean', { timeout }, async (t) => {
    for (const it of cluster.nodes) {
      t.match(await it.check(['--only', 'cni'], { credentials: true }), { status: 'ok', findings: { length: 0 } });
    }
  });
});
