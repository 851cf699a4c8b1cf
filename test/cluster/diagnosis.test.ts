// The image and the shipped manifests on a real cluster: what they say of healthy nodes, and of broken ones.
import t from 'tap';
import { needsImage } from '../lab/cluster/agent-image.ts';
import { deployAgents, faults, INTERVAL_SECONDS, startClusterWithImage, troubles } from '../lab/cluster/agents.ts';
import { writeTree } from '../lab/host.ts';
import * as incidents from '../lab/incidents.ts';
import { eventually } from '../lab/namespace.ts';
import { changeUnderAgent, large } from '../packet/large-tables.ts';

const timeout = 1_200_000;
t.setTimeout(timeout);

const succeeds = async (pod, script) => (await pod.sh(script)).exitCode === 0;
const reachesApi = (pod) => succeeds(pod, 'nc -w 3 10.96.0.1 443 </dev/null');
const reachesRedirect = (pod) => succeeds(pod, `echo | nc -w 3 ${incidents.redirectedAddress} 80`);

/** A node that forwards nothing has pods that its peer cannot reach, and the peer's probes rightly warn of that. */
const withoutSymptoms = (report) => ({
  ...report,
  findings: report.findings.filter(
    ({ check, severity }) => severity !== 'warning' || !/^(traffic\.|dns\.lookup$)/.test(check),
  ),
});

t.test('the DaemonSet', { skip: needsImage(), timeout }, async (t) => {
  const cluster = await startClusterWithImage(t);
  const { node1, node2, nodes } = cluster;
  const agents = await deployAgents(cluster);
  const allHealthy = () => Promise.all(nodes.map((node) => agents.healthy(node)));
  const scenario = (title, run) => t.test(title, { timeout }, run);

  /** Fails unless every cycle on both nodes is `ok`, from before `work` until after it. */
  async function staysQuiet(t, work) {
    const seen = new Set();
    const look = async () => {
      for (const report of await Promise.all(nodes.map((node) => agents.nextReport(node)))) {
        for (const trouble of troubles(report)) seen.add(`${report.node}: ${trouble}`);
      }
    };
    let working = true;
    const watch = async () => {
      while (working) await look();
      await look();
    };
    await Promise.all([watch(), work().finally(() => (working = false))]);
    t.same([...seen], []);
    // A finding that lasted for one cycle between two looks would have left one.
    t.same((await cluster.get('events', '--field-selector=source=nodenet')).items, [], 'there is no Event');
  }

  await scenario('calls a healthy node ok, in iptables and in nftables mode', async (t) => {
    for (const node of nodes) {
      const report = await agents.report(node);
      t.match(report, { node: node.name, status: 'ok' });
      t.same(troubles(report), []);
      const passed = report.checks.filter(({ status }) => status === 'pass').map(({ id }) => id.split('.')[0]);
      const areas = [
        'cni',
        'conntrack',
        'dns',
        'firewall',
        'image',
        'kubelet',
        'pod',
        'proxy',
        'route',
        'sysctl',
        'traffic',
        'witness',
      ];
      t.same([...new Set(passed)].sort(), areas, 'every area has looked at the node');
      await agents.conditionWith(node, { status: 'False' });
    }
  });

  await scenario('stays quiet on a node with no pods', (t) =>
    staysQuiet(t, async () => {
      // A cordon does not keep a DaemonSet's pod away.
      const selectProbes = (value) =>
        cluster.kubectl([
          'patch',
          '--namespace=nodenet',
          'daemonset/nodenet-probe',
          `--patch=${JSON.stringify({ spec: { template: { spec: { nodeSelector: { absent: value } } } } })}`,
        ]);
      await selectProbes('yes');
      await eventually('the probe pods to go', async () => {
        const { items } = await cluster.get(
          'pods',
          '--namespace=nodenet',
          '--selector=app.kubernetes.io/name=nodenet-probe',
        );
        return items.length === 0;
      });
      for (const node of nodes) {
        await cluster.kubectl(['cordon', node.name]);
        await cluster.kubectl([
          'delete',
          'pods',
          '--namespace=kube-system',
          `--field-selector=spec.nodeName=${node.name}`,
        ]);
        t.equal(await node.sh('ip -o link show master cni0'), '', `${node.name} has no pod on its bridge`);
        await agents.nextReport(node);
        await cluster.kubectl(['uncordon', node.name]);
        await cluster.wait('--for=jsonpath={.status.readyReplicas}=2', '--namespace=kube-system', 'deployment/coredns');
      }
      await selectProbes(null);
      await agents.rolledOut();
    }),
  );

  await scenario('stays quiet while pods and Services come and go', (t) =>
    staysQuiet(t, async () => {
      for (let round = 0; round < 3; round++) {
        const names = [0, 1, 2, 3].map((index) => `passing-${round}-${index}`);
        await Promise.all(names.map((name, index) => cluster.runPod(name, nodes[index % 2])));
        await cluster.kubectl(['expose', 'pod', ...names, '--port=80']);
        await cluster.kubectl(['delete', 'pods,services', ...names, '--wait=false']);
      }
    }),
  );

  const pods = new Map(await Promise.all(nodes.map(async (node) => [node, await cluster.runPod(node.name, node)])));
  const sandboxFails = async (node) => {
    const name = `new-${Date.now()}`;
    await cluster.createPod(name, node);
    return eventually('the pod to start or fail', async () => {
      const { items } = await cluster.get('events', `--field-selector=involvedObject.name=${name}`);
      return items.find(({ reason }) => ['Started', 'FailedCreatePodSandBox'].includes(reason));
    })
      .then(({ reason }) => reason !== 'Started')
      .finally(() => cluster.kubectl(['delete', 'pod', name, '--wait=false']));
  };
  const rejecting = {
    check: 'firewall.blocked-flow',
    evidence: /icmp-host-prohibited/,
    works: (node) => reachesApi(pods.get(node)),
  };
  const cases = [
    { fault: 'a REJECT in FORWARD', node: node1, stage: incidents.rejectForwarding, ...rejecting },
    {
      fault: 'a REJECT in the legacy FORWARD',
      node: node2,
      stage: (node) => incidents.rejectForwarding(node, 'iptables-legacy'),
      ...rejecting,
    },
    {
      fault: 'a closed kubelet port',
      node: node2,
      stage: incidents.closeKubeletPort,
      check: 'firewall.blocked-flow',
      evidence: /--dport 10250/,
      works: async ({ ip }) => !(await cluster.controlPlane.start(['curl', '-skm3', `https://${ip}:10250/`])).failed,
    },
    {
      fault: 'a redirect to loopback without route_localnet',
      node: node2,
      stage: incidents.redirectToLoopback,
      check: 'sysctl.route-localnet',
      evidence: /127\.0\.0\.1:988/,
      works: (node) => reachesRedirect(pods.get(node)),
    },
    {
      fault: 'a leftover Calico config',
      node: node1,
      stage: incidents.leaveCalicoConfig,
      check: 'cni.stale-config',
      evidence: /10-calico\.conflist/,
      works: async (node) => !(await sandboxFails(node)),
    },
  ];
  for (const { fault, node, stage, check, evidence, works } of cases) {
    await scenario(`names ${fault} in the next cycle, on ${node.name} alone, and its remedy works`, async (t) => {
      await allHealthy();
      t.teardown(await stage(node));
      const stagedAt = performance.now();
      const [broken, other] = await Promise.all(
        [node, nodes.find((it) => it !== node)].map((it) => agents.nextReport(it)),
      );
      t.comment(
        `reported after ${Math.round(performance.now() - stagedAt)} ms, at an interval of ${INTERVAL_SECONDS} s`,
      );
      t.same(troubles(works === rejecting.works ? withoutSymptoms(other) : other), []);
      t.match(
        faults(broken).filter(({ causedBy }) => !causedBy),
        { length: 1, 0: { check, severity: 'critical' } },
      );
      t.match(JSON.stringify(broken.findings[0].evidence), evidence);
      t.notOk(await works(node), 'the fault is real');

      await node.sh(broken.findings[0].remedy.commands.join('\n'));
      t.ok(await eventually('the remedy to work', () => works(node)));
      t.same(troubles(await agents.healthy(node)), []);
    });
  }

  await scenario('names a closed INPUT chain in the Node condition, when nothing else gets through', async (t) => {
    await allHealthy();
    t.teardown(await incidents.closeInput(node1));
    await t.rejects(cluster.controlPlane.exec(['curl', '-s', '-m', '1', `http://${node1.ip}:20260/healthz`]));
    const { message } = await agents.conditionWith(node1, { status: 'True', reason: 'FirewallBlockedFlow' });
    t.match(message, /INPUT/);
    await agents.conditionWith(node2, { status: 'False' });
  });

  await scenario('passes its liveness probe when even loopback is closed', async (t) => {
    t.teardown(await incidents.closeInput(node1, { loopback: false }));
    const { spec, status } = await agents.pod(node1);
    const container = status.containerStatuses[0].containerID.replace('containerd://', '');
    const probe = [...spec.containers[0].livenessProbe.exec.command, '1'];
    await t.rejects(node1.exec(['curl', '-s', '-m', '1', 'http://127.0.0.1:20260/healthz']));
    await t.resolves(
      node1.exec(['ctr', '--namespace=k8s.io', 'tasks', 'exec', '--exec-id=probe', container, ...probe]),
    );
  });

  for (const node of nodes) {
    await scenario(`names missing Service rules in the Node condition, in ${node.proxyMode} mode`, async (t) => {
      await agents.conditionWith(node, { status: 'False' });
      t.teardown(await incidents.removeServiceRules(node));
      t.notOk(await reachesApi(pods.get(node)), 'the ClusterIP is dead');
      await t.resolves(agents.conditionWith(node, { status: 'True', reason: /^Proxy/, message: /kube-proxy/ }));
    });
  }

  await scenario('keeps diagnosing while the API server is down, and catches up afterwards', async (t) => {
    await Promise.all(nodes.map((node) => agents.conditionWith(node, { status: 'False' })));
    await cluster.apiServer.stop();
    const undo = await incidents.rejectForwarding(node1);
    const [broken, other] = await Promise.all(nodes.map((node) => agents.nextReport(node)));
    t.match(broken, { status: 'critical', findings: [{ check: 'firewall.blocked-flow' }] });
    t.same(faults(withoutSymptoms(other)), [], 'the other node is not blamed');

    await cluster.apiServer.start();
    await agents.conditionWith(node1, { status: 'True', reason: 'FirewallBlockedFlow' });
    await undo();
    await agents.conditionWith(node1, { status: 'False' });
    await allHealthy();
  });

  await scenario("reads large tables with the image's own tools, which are newer than the machine's", async (t) => {
    const exec = ['--namespace=nodenet', 'exec', (await agents.pod(node1)).metadata.name, '--'];
    for (const [store, [load, input]] of Object.entries(large)) {
      writeTree(node1.root, { '/large-table': input });
      const script = `cat /host/large-table | XTABLES_LOCKFILE=/dev/shm/xtables.lock ${load}
        ip link add eth0 up type veth peer name far; ip link set far up
        ip address add 192.0.2.10/24 dev eth0; ip route add default via 192.0.2.1
        nodenet trace -o json --src 192.0.2.9 --in eth0 --dst 10.96.4.0 --dport 80`;
      const run = (lines) => cluster.kubectl([...exec, 'unshare', '--net', 'sh', '-ec', lines], { timeout: 240_000 });
      t.equal(JSON.parse(await run(script)).packet.dst, '10.244.4.0', store);
      if (store === 'nftables') t.match(await run(script + changeUnderAgent('nodenet')), /"finding appeared"/);
    }
  });

  await scenario('left Events, and was never restarted', async (t) => {
    const { items } = await cluster.get('events', '--field-selector=source=nodenet');
    t.ok(items.some(({ type, reason }) => type === 'Warning' && reason === 'FirewallBlockedFlow'));
    for (const node of nodes) t.match(await agents.pod(node), { status: { containerStatuses: [{ restartCount: 0 }] } });
  });
});
