import { readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { gunzipSync } from 'node:zlib';
import t from 'tap';
import { needsCluster, startCluster } from '../lab/cluster.ts';
import { paths } from '../lab/cluster/node-files.ts';
import { kubernetesBin } from '../lab/cluster/programs.ts';
import { writeTree } from '../lab/host.ts';
import { eventually } from '../lab/namespace.ts';

const SECRET = 'planted-hunter2';

t.setTimeout(900_000);
t.test('witnesses on the real cluster', { skip: needsCluster(), timeout: 900_000 }, async (t) => {
  const cluster = await startCluster(t, { outside: true });
  const { node1, node2, outside } = cluster;
  const check = (node, id, credentials = true) => node.check(['--only', id], { credentials });
  const found = (node, id, text, credentials) =>
    eventually(
      `${id} to say ${text}`,
      async () => {
        const { findings, checks } = await check(node, id, credentials);
        const finding = findings.find((it) => text.test(JSON.stringify(it)));
        if (!finding) throw new Error(JSON.stringify({ findings, checks }));
        return finding;
      },
      120,
    );
  const calling = (...urls) => ({
    command: [
      'sh',
      '-c',
      `for n in $(seq 600); do for url in ${urls.join(' ')}; do timeout 4 wget -qO- $url & done; sleep 1; done`,
    ],
  });

  // The limit on inotify instances is lowered in a user namespace of the pod's own, so the machine's stays as it is.
  const folders = {
    usr: '/usr',
    lib: '/usr/lib',
    lib64: '/usr/lib64',
    kubernetes: dirname(kubernetesBin),
    config: dirname(paths.proxyConfig),
  };
  const starved = `echo 0 >/proc/sys/user/max_inotify_instances && exec ${kubernetesBin}/kube-proxy --config=${paths.proxyConfig}`;
  await cluster.createPod(
    'kube-proxy-starved',
    node2,
    {
      command: ['/usr/bin/unshare', '--user', '--map-root-user', '/bin/sh', '-c', starved],
      securityContext: { privileged: true },
      volumeMounts: Object.entries(folders).map(([name, path]) => ({
        name,
        readOnly: true,
        mountPath: name.startsWith('lib') ? `/${name}` : path,
      })),
    },
    {
      hostNetwork: true,
      volumes: Object.entries(folders).map(([name, path]) => ({ name, hostPath: { path, type: 'DirectoryOrCreate' } })),
    },
  );
  await cluster.createPod('crashing-app', node1, { command: ['false'] });
  const service = { clusterIP: '10.96.1.1', selector: { app: 'web' }, ports: [{ port: 80 }] };
  await cluster.apply({ apiVersion: 'v1', kind: 'Service', metadata: { name: 'web' }, spec: service });
  const [web] = await Promise.all([
    cluster.runPod('web', node2, { command: ['sh', '-c', 'echo web >/tmp/index.html; httpd -f -h /tmp'] }),
    outside.sh('iptables -A INPUT -p tcp --dport 81 -j DROP'),
  ]);
  const client = await cluster.runPod('client', node1, calling(service.clusterIP, outside.ip, `${outside.ip}:81`));
  const reaches = async (address) => (await client.sh(`timeout 2 wget -qO- ${address}`)).exitCode === 0;

  await t.test('a dead server and an app that crashes are no finding', async (t) => {
    const report = await eventually('the call to be traced', async () => {
      const latest = await check(node1, 'witness');
      return latest.checks.some(({ reason }) => reason?.includes(`pod default/client → ${outside.ip}:81`)) && latest;
    });
    t.same(report.findings, []);
    t.equal(report.status, 'ok');
  });

  await t.test('closed egress is a warning once a pod tries, and the remedy opens it', async (t) => {
    await node1.sh('iptables -I FORWARD -i cni0 ! -d 10.0.0.0/8 -p tcp --dport 80 -j DROP');
    t.notOk(await reaches(outside.ip));
    const finding = await found(node1, 'witness.stuck-connections', /SYN was resent/, false);
    t.match(finding, {
      severity: 'warning',
      summary: /pod default\/client → 198.51.100.10:80/,
      subject: /--dport 80 -j DROP/,
    });
    await node1.sh(finding.remedy.commands.join('\n'));
    t.ok(await reaches(outside.ip));
    t.same((await check(node1, 'witness')).findings, []);
  });

  await t.test("a Service's rule is gone", async (t) => {
    const rule = (await node1.sh(`iptables -t nat -S KUBE-SERVICES | grep -F ${service.clusterIP}/`)).slice(3);
    await node1.sh(`iptables -t nat -D ${rule}`);
    t.same([await reaches(service.clusterIP), await reaches(web.ip)], [false, true]);
    t.match(await found(node1, 'witness.stuck-connections', /10\.96\.1\.1:80/), { summary: /translat|no rule/i });
    await node1.sh(`iptables -t nat -I ${rule}`);
  });

  await t.test('a group with no user', async (t) => {
    await cluster.createPod('grouped', node1, {}, { securityContext: { runAsGroup: 107 } });
    t.match(await found(node1, 'witness.pod-start', /specified without/), {
      severity: 'warning',
      remedy: { text: /Set runAsUser/ },
    });
    await cluster.kubectl(['delete', 'pod', 'grouped', '--force']);
  });

  const config = JSON.parse(readFileSync(node1.root + paths.cniConfig, 'utf8'));
  async function failsUnder(t, name, changed) {
    writeTree(node1.root, { [paths.cniConfig]: JSON.stringify({ ...config, ...changed }) });
    t.teardown(async () => {
      writeTree(node1.root, { [paths.cniConfig]: JSON.stringify(config) });
      await cluster.kubectl(['delete', 'pod', name, '--force']);
    });
    await cluster.createPod(name, node1);
  }

  await t.test('a plugin fails for a reason that no check knows, and prints a password', async (t) => {
    const msg = `error getting ClusterInformation: Get "https://10.96.0.1:443/apis": proxyconnect http://me:${SECRET}@proxy.test: Service Unavailable`;
    const content = `#!/bin/sh\n[ "$CNI_COMMAND" = ADD ] || exit 0\necho '${JSON.stringify({ code: 999, msg })}'\nexit 1\n`;
    writeTree(node1.root, { '/opt/cni/bin/stand-in': { content, mode: 0o755 } });
    await failsUnder(t, 'refused', { plugins: [{ type: 'stand-in' }] });
    const finding = await found(node1, 'witness.pod-start', /Service Unavailable/);
    t.match(finding, { summary: /default\/refused cannot get a sandbox/, remedy: { text: /NO_PROXY/ } });

    await node1.nodenet(['snapshot', '/tmp/refused.json.gz'], { credentials: true });
    const snapshot = gunzipSync(readFileSync(`${node1.root}/tmp/refused.json.gz`)).toString();
    t.notMatch(snapshot + JSON.stringify(finding), SECRET);
    t.match((await node1.check(['--only', 'witness.pod-start', '--from', '/tmp/refused.json.gz'])).findings, [
      { id: finding.id },
    ]);
  });

  await t.test('a CNI version that is newer than the plugins', async (t) => {
    await failsUnder(t, 'too-new', { cniVersion: '1.1.0' });
    t.match(await found(node1, 'witness.pod-start', /incompatible CNI versions/), {
      remedy: { text: /lower cniVersion/ },
    });
  });

  await t.test('the real kube-proxy, with no inotify instance left', async (t) => {
    for (const credentials of [true, false]) {
      t.match(await found(node2, 'witness.agent-crash', /too many open files/, credentials), {
        summary: /kube-proxy keeps crashing/,
        remedy: { text: /fs.inotify.max_user_instances/ },
      });
    }
  });
});
