// The kubelet and DNS checks against real kubelets, with what Kubernetes itself shows for each fault.
import t from 'tap';
import { needsCluster, startCluster } from '../lab/cluster.ts';
import { eventually } from '../lab/namespace.ts';

const WAIT_SECONDS = 240;
const CA = '/run/pki/ca';
t.setTimeout(900_000);

t.test('the kubelet, DNS and sysctl checks on a real cluster', { skip: needsCluster() }, async (t) => {
  const cluster = await startCluster(t);
  const { node1, node2, controlPlane } = cluster;
  await cluster.runPod('app', node1);

  const report = (node, only) => node.check(['--only', only], { credentials: true });
  const findings = async (node, only) => (await report(node, only)).findings;
  const exec = () => controlPlane.start(['kubectl', 'exec', 'app', '--', 'true']);
  const execFails = (error) => eventually(`${error}`, async () => error.test((await exec()).stderr), WAIT_SECONDS);
  const execWorks = () => eventually('kubectl exec', async () => (await exec()).exitCode === 0, WAIT_SECONDS);

  await t.test('healthy nodes pass, and their probes really run', async (t) => {
    const live = ['port', 'api-server', 'node-ip', 'client-certificate', 'serving-certificate', 'peers'];
    const expected = [
      ...live.map((name) => `kubelet.${name}`),
      'dns.cluster-address',
      'dns.lookup',
      'sysctl.ip-forward',
    ];
    // On a loaded machine a probe can time out.
    const passing = async (node) => {
      const { status, checks } = await report(node, 'sysctl,conntrack,dns,kubelet');
      const others = checks.filter((check) => expected.includes(check.id) && check.status !== 'pass');
      if (others.length > 0) throw new Error(JSON.stringify(others));
      return status;
    };
    const statuses = cluster.nodes.map((node) => eventually('the probes to pass', () => passing(node), WAIT_SECONDS));
    t.same(await Promise.all(statuses), ['ok', 'ok']);
    t.notMatch(await node1.kubelet.log(), /TLS handshake error/, "a probe leaves no error in the kubelet's log");
  });

  await t.test('a kubelet bound to loopback', async (t) => {
    await node1.kubelet.start({ address: '127.0.0.1' });
    await execFails(/10250: connect: connection refused/);
    const [own, others] = await Promise.all([findings(node1, 'kubelet'), findings(node2, 'kubelet')]);
    t.match(own, [{ check: 'kubelet.port', severity: 'critical', summary: `called at ${node1.ip}` }]);
    t.match(others, [{ check: 'kubelet.peers', severity: 'info', subject: 'node node1' }]);
  });

  await t.test('a serving certificate that nobody approves', async (t) => {
    await node1.sh('touch -d yesterday /etc/kubernetes/kubelet.conf');
    await node1.kubelet.start({ serverTLSBootstrap: true });
    await execFails(/tls: internal error/);
    // It is info on a machine that booted in the last five minutes.
    const [finding, ...others] = await findings(node1, 'kubelet');
    t.match(finding, { check: 'kubelet.pending-certificate', evidence: [{}, {}, { text: 'tls: internal error' }] });
    t.same(others, []);

    const search = /kubectl get csr .* grep \S+(?=\. )/.exec(finding.remedy.text)[0];
    const [name] = (await eventually('the request', () => controlPlane.sh(search), WAIT_SECONDS)).split(' ');
    await cluster.kubectl(['certificate', 'approve', name]);
    // The lab's controller manager signs nothing, so openssl stands in for it.
    await controlPlane.sh(`certificate=$(kubectl get csr ${name} -o jsonpath={.spec.request} | base64 -d |
      openssl x509 -req -CA ${CA}.crt -CAkey ${CA}.key -days 1 -copy_extensions copy | base64 -w0)
      kubectl patch csr ${name} --subresource=status --type=merge -p '{"status":{"certificate":"'$certificate'"}}'`);
    await execWorks();
    t.same(await findings(node1, 'kubelet'), []);
  });

  await t.test('a resolv.conf that is missing, and a mistyped cluster DNS', async (t) => {
    await node1.kubelet.start({ resolvConf: '/run/systemd/resolve/resolv.conf', clusterDNS: ['10.96.0.11'] });
    await cluster.createPod('stuck', node1);
    const events = () => cluster.kubectl(['get', 'events', '--field-selector=involvedObject.name=stuck']);
    await eventually('the event', async () => /resolv.conf: no such file/.test(await events()), WAIT_SECONDS);
    const [file, address, lookup] = await findings(node1, 'dns');
    t.match(
      [file, address],
      [
        { check: 'dns.resolv-conf', severity: 'critical' },
        { check: 'dns.cluster-address', severity: 'critical', remedy: { text: '10.96.0.10' } },
      ],
    );
    t.match(lookup, { check: 'dns.lookup', causedBy: address.id });
  });

  await t.test('a rule that cuts the node off from the API server', async (t) => {
    const rule = `OUTPUT -d ${controlPlane.ip} -p tcp --dport 6443 -j REJECT`;
    await node2.sh(`iptables -w -I ${rule}`);
    const found = await findings(node2, 'kubelet.api-server');
    await node2.sh(`iptables -w -D ${rule}`);
    t.match(found, [
      { severity: 'critical', evidence: [{ text: /--dport 6443 -j REJECT/ }, { text: /cannot be reached/ }] },
    ]);
  });

  await t.test('two nodes that advertise one NAT address', async (t) => {
    const advertise = async (node) => {
      await node.sh('ip link add nat type bridge; ip address add 10.0.2.15/24 dev nat; ip link set nat up');
      await node.kubelet.start({}, ['--node-ip=10.0.2.15']);
      await cluster.wait('--for=jsonpath={.status.addresses[0].address}=10.0.2.15', `node/${node.name}`);
      await cluster.wait('--for=condition=Ready', `node/${node.name}`);
    };
    await Promise.all(cluster.nodes.map(advertise));
    const found = await findings(node1, 'kubelet.node-ip');
    t.match(found, [
      { severity: 'critical', evidence: [{}, { text: 'node2' }], remedy: { text: `--node-ip=${node1.ip}` } },
    ]);
  });
});
