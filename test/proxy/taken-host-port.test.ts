import t from 'tap';
import { takenHostPort } from '../../probes/proxy/taken-host-port.ts';
import { running } from '../lab/host.ts';
import { dial, listen, stageNode } from '../lab/node.ts';
import { inspector } from './inspector.ts';
import { mapPorts, needsPortmap, sandboxIds } from './portmap.ts';

t.setTimeout(600_000);

t.test('the real portmap plugin', { skip: needsPortmap(), timeout: 300_000 }, async (t) => {
  const lab = await stageNode(t, { proxy: 'none' });
  const node = inspector(lab.node, lab.root);
  // Nothing listens on the pod's port, so a refusal shows that the pod got the connection.
  const toPod = (hostPort, more) => ({ hostPort, containerPort: 9, protocol: 'tcp', ...more });
  await listen(lab.node, 'tcp:80', 'tcp:127.0.0.1:81', 'udp:82', `tcp:${lab.ip.node}:83`, 'tcp:84');
  t.equal(await dial(lab.peer, lab.ip.node, 80), 'ok');

  await mapPorts(lab, sandboxIds.secondPod, lab.ip.secondPod, [
    toPod(81),
    toPod(82),
    toPod(83, { hostIP: lab.ip.gateway }),
  ]);
  await mapPorts(lab, sandboxIds.gone, '10.88.0.5', [toPod(84)]);
  t.same(await node.problems(takenHostPort), [], 'loopback, another protocol or address, and a container of podman');

  await mapPorts(lab, sandboxIds.pod, lab.ip.pod, [toPod(80)]);
  t.equal(await dial(lab.peer, lab.ip.node, 80), 'ECONNREFUSED');
  const problems = await node.problems(takenHostPort);
  t.match(problems, {
    length: 1,
    0: { subject: 'hostPort 80/tcp', severity: 'warning', summary: /of the pod default\/pod takes the port/ },
  });
  t.match(
    await lab.node.sh(/'(ss .*?)'/.exec(problems[0].remedy.text)[1]),
    /:80 .*users:/,
    'the hint names the program',
  );
  t.same(await node.problems(takenHostPort, { host: { processes: [running('crio')] } }), [], 'CRI-O');
});
