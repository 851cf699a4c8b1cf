// The best-known outage on a real cluster, and its remedy run as printed.
import t from 'tap';
import { needsCluster, startCluster } from '../lab/cluster.ts';
import { eventually } from '../lab/namespace.ts';

const timeout = 900_000;
t.setTimeout(timeout);

/** The lines under one label of the terminal's report. */
function printed(report, label) {
  const [block = ''] = new RegExp(`^ {2}${label} .*(\\n {12}.*)*`, 'm').exec(report) ?? [];
  return block.replace(/^.{12}/gm, '');
}

t.test('a catch-all REJECT first in FORWARD on both nodes', { skip: needsCluster(), timeout }, async (t) => {
  const cluster = await startCluster(t, { outside: true });
  const { nodes, outside } = cluster;
  const web = { command: ['sh', '-c', 'mkdir /tmp/w; echo web >/tmp/w/index.html; exec httpd -f -p 8080 -h /tmp/w'] };
  const ports = [{ containerPort: 8080, hostPort: 8443 }];
  const pods = await Promise.all(nodes.map((node) => cluster.runPod(`on-${node.name}`, node, { ...web, ports })));
  const nodePorts = [30080, 30081];
  await cluster.apply(
    ...pods.map(({ name }, index) => ({
      apiVersion: 'v1',
      kind: 'Service',
      metadata: { name },
      spec: { type: 'NodePort', selector: { app: name }, ports: [{ port: 8080, nodePort: nodePorts[index] }] },
    })),
  );

  /** Which of each node's connections work. `wait` is in seconds. */
  async function working(wait) {
    const tries = nodes.flatMap((node, index) => {
      const inPod = (line) => pods[index].sh(line);
      const from = (port) => outside.start(['curl', '--noproxy', '*', '-sfm', `${wait}`, `http://${node.ip}:${port}/`]);
      const connections = {
        api: inPod(`nc -w ${wait} 10.96.0.1 443 </dev/null`),
        dns: inPod(`timeout ${wait} nslookup -type=a kubernetes.default.svc.cluster.local`),
        otherPod: inPod(`timeout ${wait} wget -qO- http://${pods[1 - index].ip}:8080/`),
        egress: inPod(`timeout ${wait} wget -qO- http://${outside.ip}/`),
        nodePortHere: from(nodePorts[index]),
        nodePortThere: from(nodePorts[1 - index]),
        hostPort: from(8443),
      };
      return Object.entries(connections).map(async ([name, run]) => ((await run).failed ? [] : `${node.name} ${name}`));
    });
    return (await Promise.all(tries)).flat();
  }
  const everything = await eventually('all to work', async () => {
    const found = await working(10);
    if (found.length < 14) throw new Error(`only these work: ${found.join(', ')}`);
    return found;
  });

  await Promise.all(
    nodes.map((node) => node.sh('iptables -w -I FORWARD -j REJECT --reject-with icmp-host-prohibited')),
  );
  t.same(await working(2), [], 'nothing works');
  const rules = () => Promise.all(nodes.map((node) => node.sh('iptables -w -S')));
  const before = await rules();
  const check = (node) => node.nodenet(['check', '--only', 'firewall'], { credentials: true });
  const reports = (await Promise.all(nodes.map(check))).map(({ stdout }) => stdout);
  for (const report of reports) t.match(report, /CRITICAL {2}A REJECT rule in filter\/FORWARD stops pods/);

  await Promise.all(nodes.map((node, index) => node.sh(printed(reports[index], 'run'))));
  t.same(await working(20), everything, 'the printed commands bring everything back');
  for (const node of nodes) {
    const report = await node.check(['--only', 'firewall'], { credentials: true });
    t.match(report, { status: 'ok', findings: { length: 0 } });
  }
  const direct = await cluster.controlPlane.start(['curl', '--noproxy', '*', '-sm', '2', `http://${pods[0].ip}:8080/`]);
  t.ok(direct.failed, 'a pod is still closed to other machines');

  await Promise.all(nodes.map((node, index) => node.sh(printed(reports[index], 'undo'))));
  t.same(await rules(), before, 'undo restores the rules exactly');
});
