// From an error to a mended node, with nothing but the README's commands and what they print.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'shlex';
import t from 'tap';
import { agentImage, needsImage } from '../lab/cluster/agent-image.ts';
import { deployAgents, startClusterWithImage } from '../lab/cluster/agents.ts';
import { scratch, writeTree } from '../lab/host.ts';
import { closeInput, closeKubeletPort, leaveCalicoConfig, rejectForwarding } from '../lab/incidents.ts';
import { eventually, nodenetCommand, projectRoot } from '../lab/namespace.ts';

const timeout = 1_100_000;
t.setTimeout(timeout);

/** The lines under a label of the first finding in the text. */
const under = (label, text) => new RegExp(`^  ${label} +(.*(\\n {12}.*)*)`, 'm').exec(text)[1].replace(/\n +/g, '\n');

t.test('on call', { skip: needsImage(), timeout }, async (t) => {
  const cluster = await startClusterWithImage(t);
  const { controlPlane, node1, node2 } = cluster;
  const step = (name, body) => t.test(name, { timeout }, body);
  async function nodenet(...args) {
    const result = await controlPlane.start([...nodenetCommand, ...args], { stdin: 'ignore' });
    if (process.env.NODENET_TRANSCRIPT) console.error(`$ nodenet ${args.join(' ')}\n${result.stdout}\n`);
    return result;
  }
  /** On a busy machine an agent can miss the command's deadline, so it is asked until the output matches. */
  const matching = (pattern, run) =>
    eventually(
      `output like ${pattern}`,
      async () => {
        const result = await run();
        if (!pattern.test(result.stdout)) throw new Error(result.stdout + result.stderr);
        return result;
      },
      120,
    );
  const allWell = () => matching(/^2 nodes: 2 ok/, () => nodenet('cluster'));

  await step('with nothing deployed, no node is called healthy, and kubectl debug runs it once', async (t) => {
    const impostor = { ports: [{ name: 'http', containerPort: 80 }] };
    await cluster.createPod('impostor', node1, impostor);
    await cluster.kubectl(['label', 'pod/impostor', 'app.kubernetes.io/name=nodenet']);
    t.match(await nodenet('cluster'), { exitCode: 2, stdout: /2 nodes: 2 unknown[^]*agent is absent[^]*node1, node2/ });
    const undo = await rejectForwarding(node2);
    const [line] = /^kubectl debug .*/m.exec(readFileSync(`${projectRoot}docs/on-call.md`, 'utf8'));
    const debug = () =>
      controlPlane.start(['sh', '-c', line.replaceAll('worker-2', 'node2')], { env: { IMAGE: agentImage } });
    // kubectl misses what a container prints just before it attaches.
    await t.resolves(matching(/^node2: CRITICAL[^]*-A FORWARD -j REJECT[^]* 0 erred$/m, debug));
    await undo();
  });

  const agents = await deployAgents(cluster);
  const pod = await cluster.runPod('client', node1);
  t.equal((await allWell()).exitCode, 0);

  await step('kubectl finds the plugin, which shows its progress on a terminal and then wipes it', async (t) => {
    const plugin = nodenetCommand.map((word) => word.replace(/main(?=\.[jt]s$)/, 'kubectl-plugin'));
    const content = `#!/bin/sh\nexec ${join(plugin)} "$@"\n`;
    const folder = writeTree(scratch(t), { 'kubectl-nodenet': { content, mode: 0o755 } });
    const onTerminal = (line) =>
      controlPlane.start(['script', '-qec', `PATH=${folder}:$PATH NO_COLOR=1 ${line}`, '/dev/null']);
    const { stdout, exitCode } = await matching(/2 ok/, () => onTerminal('kubectl nodenet -n nodenet'));
    t.match(stdout.split('\r\x1b[K'), ['', 'Asked 1 of 2 agents', 'Asked 2 of 2 agents', /^2 nodes: 2 ok/]);
    t.equal(exitCode, 0);
    t.match(await onTerminal('kubectl nodenet explain no route to host'), { stdout: 'firewall.blocked-flow' });
  });

  /** The three commands and the remedy. */
  async function follow(t, error, check, node) {
    t.match(
      (await nodenet('explain', error)).stdout,
      new RegExp(`likeliest first:\n\n${check}:[^]*nodenet cluster`),
      error,
    );
    const overview = await matching(/^2 nodes: 1 critical, 1 ok[^]*\n {2}check /, () => nodenet('cluster'));
    t.match(overview, { exitCode: 1, stdout: new RegExp(`: nodenet cluster ${node.name}$`) });
    const { stdout } = await matching(new RegExp(`check +${check}`), () => nodenet('cluster', node.name));
    await node.sh(under('run', stdout));
  }

  await step('a stock firewall rejects pods', async (t) => {
    const undo = await rejectForwarding(node1);
    const dial = () => pod.sh('nc -w 5 10.96.0.1 443 </dev/null');
    await follow(t, (await dial()).stderr, 'firewall.blocked-flow', node1);
    t.equal((await dial()).exitCode, 0);
    await allWell();
    await undo();
  });

  await step('port 10250 is closed', async (t) => {
    const undo = await closeKubeletPort(node1);
    // The API server itself takes half a minute to say this.
    const error = `Error from server: error dialing backend: dial tcp ${node1.ip}:10250: i/o timeout`;
    await follow(t, error, 'firewall.blocked-flow', node1);
    t.equal((await pod.sh('true')).exitCode, 0);
    await allWell();
    await undo();
  });

  await step('a leftover Calico config wins', async (t) => {
    const undo = await leaveCalicoConfig(node2);
    await eventually('the runtime to take it', async () => (await agents.report(node2)).status === 'critical');
    await cluster.createPod('stuck', node2);
    const events = async () =>
      (await cluster.get('events', '--field-selector=involvedObject.name=stuck,type=Warning')).items[0];
    await follow(t, (await eventually('its event', events)).message, 'cni.stale-config', node2);
    await cluster.wait('--for=condition=Ready', 'pod/stuck');
    await allWell();
    await undo();
  });

  await step(
    "behind a closed INPUT chain the agent is unreachable, and the Node's condition gives the commands",
    async (t) => {
      const undo = await closeInput(node2);
      await agents.conditionWith(node2, { status: 'True', reason: 'FirewallBlockedFlow' });
      const { stdout, exitCode } = await matching(/agent +unreachable/, async () => {
        // The API server keeps its connection to the agent for a while, and an established one still gets in.
        await node2.sh('conntrack -D -p tcp --dport 20260 || true');
        return nodenet('cluster', 'node2', '--timeout', '3s');
      });
      t.match({ stdout, exitCode }, { exitCode: 1, stdout: /node2: CRITICAL[^]*INPUT/ });
      await node2.sh(under('run', stdout));
      t.match(
        await cluster.kubectl(['--namespace=nodenet', 'logs', (await agents.pod(node2)).metadata.name]),
        'finding appeared',
      );
      await undo();
      await allWell();
    },
  );

  await step('snapshots taken through kubectl exec show how a bad node differs, and no more', async (t) => {
    const folder = scratch(t);
    async function snapshot(node, name) {
      const exec = ['--namespace=nodenet', 'exec', (await agents.pod(node)).metadata.name, '--'];
      const binary = { encoding: 'buffer', stripFinalNewline: false };
      writeFileSync(`${folder}/${name}`, await cluster.kubectl([...exec, 'nodenet', 'snapshot', '-'], binary));
    }
    const diff = (a, b) => nodenet('diff', `${folder}/${a}`, `${folder}/${b}`);
    // On a busy machine a probe can time out.
    const changes = ({ stdout }) => stdout.match(/^[-+?] (?!info |unknown ).*/gm) ?? [];

    await node2.kubeProxy.start({ mode: 'iptables' });
    await eventually(
      'node2 to have the rules of node1',
      async () => {
        await Promise.all([snapshot(node1, 'before'), snapshot(node2, 'peer')]);
        const left = changes(await diff('peer', 'before'));
        if (left.length > 0) throw new Error(left.join('\n'));
        return true;
      },
      120,
    );

    await Promise.all([cluster.runPod('newcomer', node1), rejectForwarding(node1)]);
    await snapshot(node1, 'bad');
    for (const good of ['before', 'peer']) {
      const expected = { length: 2, 0: /^\+ critical firewall.blocked-flow/, 1: /^\+ .*FORWARD: -j REJECT/ };
      // The probes fail too, because of that rule.
      const causes = changes(await diff(good, 'bad')).filter((line) => !/^\+ \w+ (traffic\.|dns\.lookup)/.test(line));
      t.match(causes, expected, `${good}: ${causes.join('; ')}`);
    }
  });

  await step('JSON, and mistakes', async (t) => {
    const settled = /"critical"[^]*"answered"[^]*"status": "ok",\s+"agent": "answered"/;
    const report = JSON.parse((await matching(settled, () => nodenet('cluster', '-o', 'json'))).stdout);
    t.match(report, {
      status: 'critical',
      causes: [{ nodes: ['node1'] }],
      nodes: [{ name: 'node1', agent: 'answered' }, { status: 'ok' }],
    });
    t.match(await nodenet('cluster', 'nod1'), {
      exitCode: 2,
      stderr: 'the cluster has no node nod1; did you mean node1?',
    });
    t.match(await nodenet('cluster', '--context', 'other'), {
      exitCode: 2,
      stderr: /kubectl get nodes failed: .*other/,
    });
  });
});
