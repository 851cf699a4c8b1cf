// From an error to a mended node, with nothing but the README's commands and what they print.
import { writeFileSync } from 'node:fs';
import t from 'tap';
import { agentImage, needsImage } from '../lab/cluster/agent-image.ts';
import { deployAgents, startClusterWithImage } from '../lab/cluster/agents.ts';
import { scratch } from '../lab/host.ts';
import { closeInput, closeKubeletPort, leaveCalicoConfig, rejectForwarding } from '../lab/incidents.ts';
import { eventually, nodenetCommand } from '../lab/namespace.ts';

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
  const outputWhere = (accept, ...args) =>
    eventually(
      `nodenet ${args.join(' ')}`,
      async () => {
        const result = await nodenet(...args);
        if (!accept(result)) throw new Error(result.stdout + result.stderr);
        return result.stdout;
      },
      120,
    );
  const allWell = () => outputWhere(({ exitCode }) => exitCode === 0, 'cluster');

  await step('with nothing deployed, no node is called healthy, and kubectl debug runs it once', async (t) => {
    const impostor = { ports: [{ name: 'http', containerPort: 80 }] };
    await cluster.createPod('impostor', node1, impostor);
    await cluster.kubectl(['label', 'pod/impostor', 'app.kubernetes.io/name=nodenet']);
    t.match(await nodenet('cluster'), { exitCode: 2, stdout: /2 nodes: 2 unknown[^]*agent is absent[^]*node1, node2/ });
    const undo = await rejectForwarding(node2);
    const command = ['nodenet', 'check', '--host-root', '/host', '--node-name', 'node2'];
    await cluster.kubectl(['debug', 'node/node2', '--profile=sysadmin', `--image=${agentImage}`, '--', ...command]);
    const [{ metadata }] = (await cluster.get('pods', '--field-selector=spec.nodeName=node2')).items;
    const output = await eventually(
      'its report',
      async () => /[^]*\d+ checks: .*/.exec(await cluster.kubectl(['logs', metadata.name]))?.[0],
      120,
    );
    t.match(output, /^node2: CRITICAL[^]*-A FORWARD -j REJECT/);
    t.notMatch(output, 'UNKNOWN');
    await undo();
  });

  const agents = await deployAgents(cluster);
  const pod = await cluster.runPod('client', node1);
  t.match(await allWell(), /^2 nodes: 2 ok/);

  /** The three commands and the remedy. */
  async function follow(t, error, check, node) {
    t.match(
      (await nodenet('explain', error)).stdout,
      new RegExp(`likeliest first:\n\n${check}:[^]*nodenet cluster`),
      error,
    );
    const overview = await outputWhere(({ exitCode }) => exitCode === 1, 'cluster');
    t.match(overview, /^2 nodes: 1 critical, 1 ok/);
    const [, name] = /: nodenet cluster (\S+)$/.exec(overview);
    t.equal(name, node.name);
    await node.sh(under('run', (await nodenet('cluster', name)).stdout));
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
      await agents.conditionWith(node2, { status: 'True' });
      // The API server keeps its connection to the agent for a while, and an established one still gets in.
      await node2.sh('conntrack -D -p tcp --dport 20260 || true');
      const { stdout, exitCode } = await nodenet('cluster', 'node2', '--timeout', '3s');
      t.match({ stdout, exitCode }, { exitCode: 1, stdout: /node2: CRITICAL[^]*INPUT[^]*agent +unreachable/ });
      await node2.sh(under('run', stdout));
      t.match(
        await cluster.kubectl(['--namespace=nodenet', 'logs', (await agents.pod(node2)).metadata.name]),
        'finding appeared',
      );
      await undo();
      await allWell();
    },
  );

  await step('snapshots taken through kubectl exec show how a bad node differs from itself before', async (t) => {
    const folder = scratch(t);
    async function snapshot(name) {
      const exec = [
        '--namespace=nodenet',
        'exec',
        (await agents.pod(node1)).metadata.name,
        '--',
        'nodenet',
        'snapshot',
        '-',
      ];
      writeFileSync(`${folder}/${name}`, await cluster.kubectl(exec, { encoding: 'buffer', stripFinalNewline: false }));
      return `${folder}/${name}`;
    }
    const good = await snapshot('good');
    await Promise.all([cluster.runPod('newcomer', node1), rejectForwarding(node1)]);
    const { sections } = JSON.parse((await nodenet('diff', good, await snapshot('bad'), '-o', 'json')).stdout);
    t.match(
      sections.flatMap(({ changes }) => changes),
      {
        length: 2,
        0: { side: '+', text: /^critical firewall.blocked-flow/ },
        1: { side: '+', text: /FORWARD: -j REJECT/ },
      },
    );
  });

  await step('JSON, and mistakes', async (t) => {
    const report = JSON.parse(await outputWhere(({ exitCode }) => exitCode === 1, 'cluster', '-o', 'json'));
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
