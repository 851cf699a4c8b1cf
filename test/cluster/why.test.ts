// `nodenet why` from a workstation, on a node and from snapshots. Real requests are the oracle.
import { writeFileSync } from 'node:fs';
import { join } from 'shlex';
import t from 'tap';
import { needsImage } from '../lab/cluster/agent-image.ts';
import { scratch, writeTree } from '../lab/host.ts';
import { closeKubeletPort } from '../lab/incidents.ts';
import { eventually, nodenet, nodenetCommand } from '../lab/namespace.ts';
import { pathFaults } from '../why/faults.ts';
import { answers, fails, reportOf, startLab, works } from '../why/lab.ts';

const timeout = 1_100_000;
t.setTimeout(timeout);

const policy = (name, spec) => ({
  apiVersion: 'networking.k8s.io/v1',
  kind: 'NetworkPolicy',
  metadata: { name },
  spec,
});
const only = (cause) => ({ verdict: 'fails', exitCode: 1, causes: { length: 1, 0: cause } });
const fine = { verdict: 'works', exitCode: 0, causes: { length: 0 } };

t.test('why', { skip: needsImage(), timeout }, async (t) => {
  const lab = await startLab(t);
  const { why, run, client, web, shy, node1, node2, outside, ipOf } = lab;
  const step = (name, body) => t.test(name, { timeout }, body);

  /** The connection really fails, `why` names the cause, and the printed commands bring it back. */
  async function mend(t, { ask, call, cause, hasCommands = true }) {
    await fails(...call);
    const report = await why(...ask);
    t.match(report, only(cause));
    const [found] = report.causes;
    if (!hasCommands || !t.ok(found?.remedy.commands.length, 'there are commands')) return;
    await lab.obey(found, found.remedy.commands);
    await t.resolves(works(...call), `after ${found.remedy.commands.join('; ')}`);
    await lab.obey(found, found.remedy.undo);
  }

  await step('a connection that works is followed there and back', async (t) => {
    await works(client, ipOf.web);
    const report = await why('pod/client', 'svc/web');
    t.match(report, { ...fine, unseen: ['the network between node1 and node2'] });
    const there = ['pod default/client', 'node node1', 'node node2', 'pod default/web'];
    const places = (wanted) => [...new Set(report.hops.filter((it) => it.direction === wanted).map((it) => it.place))];
    t.same([places('request'), places('reply')], [there, there.toReversed()]);
  });

  await step('every kind of end', async (t) => {
    for (const [ask, call] of [
      [
        ['pod/default/client', 'pod/web:http'],
        [client, `${web.ip}:8080`],
      ],
      [
        [client.ip, `${ipOf.near}:80`],
        [client, ipOf.near],
      ],
      [
        ['node/node2', 'svc/both:web'],
        [node2, ipOf.both],
      ],
      [
        [outside.ip, 'svc/web'],
        [outside, `${node1.ip}:30080`],
      ],
      [
        ['pod/client', 'svc/alias:80'],
        [client, ipOf.web],
      ],
      [
        ['pod/client', 'svc/headless:8080'],
        [client, `${web.ip}:8080`],
      ],
    ]) {
      await works(...call);
      t.match(await why(...ask), fine, ask.join(' '));
    }
    t.match(await why('pod/default/client', 'svc/kube-dns:dns', '-n', 'kube-system', '--probe'), {
      ...fine,
      protocol: 'udp',
      notes: [/The probe to 10.96.0.10:53 was answered/],
    });
    t.match(await why('pod/client', 'svc/foreign:443'), {
      verdict: 'unknown',
      exitCode: 2,
      unseen: [/db.example.com/],
    });
  });

  await step("it leaves no process in the agents' pods", async (t) => {
    const isGone = (node) => node.start(['pgrep', '-f', 'answer-host-calls']).then(({ exitCode }) => exitCode === 1);
    for (const node of lab.nodes) await t.resolves(eventually('the far end to exit', () => isGone(node), 20));
  });

  await step('a wrong name gets the nearest right one', async (t) => {
    for (const [ask, stderr] of [
      [['pod/clinet', 'svc/web'], 'the namespace default has no pod clinet; did you mean pod/client?'],
      [['pod/client', 'svc/kube-dns'], 'did you mean svc/kube-system/kube-dns?'],
      [['node/nod1', 'pod/web:8080'], 'did you mean node/node1?'],
      [['pod/client', 'svc/web:wbe'], 'has no port named wbe; did you mean web?'],
      [['pod/client', 'svc/many'], 'has several ports'],
    ])
      t.match(await run(ask), { exitCode: 2, stdout: /^$/, stderr });
  });

  const fromClient = (name, port = 80) => ({
    ask: ['pod/client', `svc/${name}:${port}`],
    call: [client, `${ipOf[name]}:${port}`],
  });
  const noCommand = { hasCommands: false };
  for (const [name, row] of Object.entries({
    'no such port': {
      ...{ ...fromClient('web', 8080), ...noCommand },
      cause: { check: 'service.port', remedy: { text: /Point the client at port 80/ } },
    },
    'a selector that matches no pod': { ...fromClient('slip'), cause: { check: 'service.selector' } },
    'pods that are not ready': {
      ...{ ...fromClient('sick'), ...noCommand },
      cause: { check: 'service.not-ready', summary: /sick.*readiness probe \(GET \/ready on port 8080\)/ },
    },
    'a wrong targetPort': {
      ...fromClient('wrong-port'),
      cause: { check: 'service.target-port', node: 'node2', summary: /8081.*listens on 8080/ },
    },
    'a targetPort with a wrong name': { ...fromClient('wrong-name'), cause: { summary: /the name htp/ } },
    'a listener on loopback': {
      ...{ ...fromClient('shy'), ...noCommand },
      cause: { place: 'pod default/shy', summary: /127\.0\.0\.1|loopback/ },
    },
    'internalTrafficPolicy Local': {
      ...fromClient('inside'),
      cause: { node: 'node1', summary: /internalTrafficPolicy: Local/ },
    },
    'externalTrafficPolicy Local': {
      ask: [outside.ip, 'node/node1:30081'],
      call: [outside, `${node1.ip}:30081`],
      cause: { node: 'node1', summary: /externalTrafficPolicy: Local/ },
    },
    'headless, which translates no port': {
      ...{ ask: ['pod/client', 'svc/headless'], call: [client, web.ip], ...noCommand },
      cause: { summary: /headless.*listens on 8080/ },
    },
  }))
    await step(`the Service: ${name}`, (t) => mend(t, row));

  await step('the Service: another protocol, no way in from outside, and a pod that has not started', async (t) => {
    t.match(await why('pod/client', 'svc/web:80', '--proto', 'udp'), only({ summary: /has no port 80\/udp/ }));
    t.match(await why(outside.ip, 'svc/near'), only({ check: 'service.type' }));
    t.match(await why('pod/client', 'pod/unplaced:80'), only({ check: 'pod.not-running', summary: /on no node/ }));
    t.ok(await answers(shy, '127.0.0.1:8080'), 'the app on loopback is alive');
  });

  await step('a pod that is not ready because its probe is blocked', async (t) => {
    const drop = `OUTPUT -d ${lab.sick.ip} -j DROP`;
    await node2.sh(`iptables -I ${drop}`);
    t.teardown(() => node2.sh(`iptables -D ${drop} || true`));
    t.match((await why('pod/client', 'svc/sick')).causes, [
      { check: 'service.not-ready' },
      { node: 'node2', summary: /^The readiness probe of sick fails: .*OUTPUT/ },
    ]);
  });

  for (const [name, fault] of Object.entries(pathFaults(lab))) {
    await step(`the path: ${name}`, async (t) => {
      await works(...fault.call);
      t.teardown(fault.clean);
      await fault.stage();
      await mend(t, fault);
    });
  }

  await step('a pod with no address is well again once it is replaced', async (t) => {
    const pod = await lab.newPod('spare', node1);
    await pod.sh('ip -4 address flush dev eth0');
    await fails(pod, ipOf.web);
    t.match(
      await why('pod/spare', 'svc/web'),
      only({ node: 'node1', summary: /default\/spare .*lost its address/, remedy: { text: /Delete the pod/ } }),
    );
    await lab.kubectl(['delete', 'pod/spare']);
    await t.resolves(works(await lab.newPod('spare', node1), ipOf.web));
  });

  await step('endpoints that differ are mixed, and the text marks the failing hop', async (t) => {
    await web.sh('iptables -A INPUT -p tcp -j REJECT');
    t.teardown(() => web.sh('iptables -F'));
    await Promise.all([works(client, ipOf.both), fails(client, ipOf.both)]);
    const { stdout, exitCode } = await run(['pod/client', 'svc/both']);
    t.equal(exitCode, 1);
    t.match(
      stdout,
      /^MIXED .*\n\n {2}cause [^]*fix [^]*fails .*default\/web\n +works .*default\/near[^]*✗ pod default\/web[^]*not seen/,
    );
    t.ok(stdout.split('\n').length <= 40, 'one screen');
  });

  await step('NetworkPolicy', async (t) => {
    const fromNear = { from: [{ podSelector: { matchLabels: { app: 'near' } } }] };
    await lab.apply(
      policy('only-near', { podSelector: { matchLabels: { app: 'web' } }, ingress: [fromNear] }),
      policy('other', { podSelector: { matchLabels: { app: 'shy' } } }),
    );
    t.teardown(() => lab.kubectl(['delete', 'networkpolicies', '--all']));
    await works(client, ipOf.web);
    t.match(await why('pod/client', 'svc/web'), {
      ...fine,
      notes: [/default\/only-near denies.*nothing on node2 enforces it/],
    });

    // A stand-in for kube-router, which the lab lacks: its chain for the pod, as it would enforce that policy.
    const [chain, jump] = ['KUBE-POD-FW-WEB', `FORWARD -d ${web.ip} -j KUBE-POD-FW-WEB`];
    await node2.sh(`
      iptables -N ${chain}
      iptables -A ${chain} -s ${lab.near.ip} -j RETURN
      iptables -A ${chain} -j REJECT
      iptables -I ${jump}`);
    t.teardown(() => node2.sh(`iptables -D ${jump}; iptables -F ${chain}; iptables -X ${chain}`));
    await Promise.all([fails(client, ipOf.web), works(lab.near, ipOf.web)]);
    t.match(
      await why('pod/client', 'svc/web'),
      only({ summary: /^NetworkPolicy default\/only-near denies ingress/, remedy: { commands: { length: 0 } } }),
    );
    t.match(await why('pod/near', 'svc/web'), { ...fine, notes: { length: 0 } });
  });

  await step('only --probe sends, and it finds what the nodes cannot see', async (t) => {
    await web.sh('iptables -A INPUT -p tcp --syn --dport 8080');
    t.teardown(() => Promise.all([web.sh('iptables -F'), lab.between()]));
    const opened = async () => Number(/-c (\d+)/.exec(await web.sh('iptables -v -S INPUT 1'))[1]);
    t.match(await why('pod/client', 'svc/web'), fine);
    t.equal(await opened(), 0);
    t.match(await why('pod/client', 'svc/web', '--probe'), { ...fine, notes: [/probe.*was answered/] });
    t.equal(await opened(), 1);

    await lab.between('udp dport 8472 drop');
    await fails(client, ipOf.web);
    t.match(
      await why('pod/client', 'svc/web', '--probe'),
      only({ check: 'connection.unexplained', remedy: { text: /the network between node1 and node2/ } }),
    );
  });

  await step('a far end outside the cluster works only on the word of a probe', async (t) => {
    const ask = ['pod/client', `${outside.ip}:80`];
    t.match(await why(...ask), { verdict: 'unknown', exitCode: 2, notes: [/Nothing that was seen stops it/] });
    t.match(await why(...ask, '--probe'), fine);
  });

  await step('an agent that cannot be reached is not seen', async (t) => {
    t.teardown(await closeKubeletPort(node2));
    await works(client, ipOf.web);
    const report = await why('pod/client', 'svc/web', '--timeout', '5s');
    t.match(report, { verdict: 'unknown', exitCode: 2 });
    t.match(report.unseen.join('\n'), /^node node2: kubectl exec/m);
  });

  await step('on a node, with no kubectl', async (t) => {
    // The node's own kubectl has no cluster to ask. The agent's pod has no kubectl, and has the agent's account.
    const inAgent = ['kubectl', '--namespace=nodenet', 'exec', (await lab.agents.pod(node2)).metadata.name, '--'];
    for (const credentials of [false, true]) {
      const start = credentials ? (args) => lab.controlPlane.start([...inAgent, 'nodenet', ...args]) : node2.nodenet;
      const onNode = async (...ask) => reportOf(await start(['why', ...ask, '--timeout=50s', '-o', 'json']));
      t.match(await onNode('pod/shy', 'svc/web'), fine);
      t.match(await onNode('pod/shy', 'svc/wrong-port'), only({ check: 'service.target-port' }));
      t.match(await onNode('node/node2', 'svc/near'), {
        verdict: 'unknown',
        exitCode: 2,
        notes: [/Nothing that was seen/],
      });
      t.match(await onNode('pod/web', 'svc/sick'), only({ summary: credentials ? /readiness probe/ : /endpoint/ }));
    }
  });

  await step('from snapshots, with no cluster', async (t) => {
    const folder = scratch(t);
    const files = lab.nodes.map(async (node) => {
      const exec = ['--namespace=nodenet', 'exec', (await lab.agents.pod(node)).metadata.name, '--'];
      const binary = { encoding: 'buffer', stripFinalNewline: false };
      writeFileSync(`${folder}/${node.name}`, await lab.kubectl([...exec, 'nodenet', 'snapshot', '-'], binary));
      return `--from=${folder}/${node.name}`;
    });
    const both = await Promise.all(files);
    const recorded = async (...args) => reportOf(await nodenet(['why', ...args, '-o', 'json']));
    t.match(await recorded('pod/client', 'svc/web', ...both), fine);
    t.match(await recorded('pod/client', 'pod/web:http', ...both), fine);
    t.match(await recorded(outside.ip, 'node/node1:30080', ...both), fine);
    t.match(await recorded('pod/client', 'svc/shy', ...both), only({ place: 'pod default/shy' }));
    t.match(await recorded('pod/client', 'svc/wrong-port:web', ...both), only({ check: 'service.target-port' }));
    t.match(
      await recorded('pod/client', 'svc/inside', ...both.toReversed()),
      only({ check: 'service.traffic-policy' }),
    );
    t.match(await recorded('pod/client', 'svc/web', both[0]), { verdict: 'unknown', exitCode: 2 });
  });

  await step('as a plugin of kubectl', async (t) => {
    const plugin = nodenetCommand.map((word) => word.replace(/main(?=\.[jt]s$)/, 'kubectl-plugin'));
    const content = `#!/bin/sh\nexec ${join(plugin)} "$@"\n`;
    const folder = writeTree(scratch(t), { 'kubectl-nodenet': { content, mode: 0o755 } });
    const line = `PATH=${folder}:$PATH kubectl nodenet why pod/client svc/near --timeout 50s </dev/null`;
    t.match(await lab.controlPlane.sh(line), /^WORKS {2}pod default\/client → Service default\/near:80\/tcp/);
  });
});
