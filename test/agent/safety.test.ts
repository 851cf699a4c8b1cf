import { copyFileSync, readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import t from 'tap';
import { startAgent } from '../lab/agent.ts';
import { selfSigned } from '../lab/certificate.ts';
import { kubeletFiles, scratch, writeTree } from '../lab/host.ts';
import { rejectForwarding } from '../lab/incidents.ts';
import { eventually, needsRoot, nodenetCommand } from '../lab/namespace.ts';
import { stageNode } from '../lab/node.ts';

const options = { skip: needsRoot('iptables', 'nft', 'ipset', 'setpriv'), timeout: 300_000 };
t.setTimeout(900_000);

// Listing a legacy table creates it, so only those that exist are saved.
const stateOf = (node, root) =>
  node.sh(`cat /proc/net/ip{,6}_tables_names; iptables-legacy-save | grep -v '^#' | sed 's/\\[.*\\]//' || true
    nft -s list ruleset 2>/dev/null; ipset save; ip route show table all; ip rule; ip -6 rule; ip -o address
    sysctl -a -r '^net\\.(ipv[46]|bridge)\\.'; find ${root} -printf '%p %s %m %T@\\n' | sort`);

for (const proxy of ['none', 'iptables-legacy', 'iptables-nft', 'nftables']) {
  t.test(
    `a cycle changes no rule, table, route, sysctl or file, with kube-proxy in mode ${proxy}`,
    options,
    async (t) => {
      const { node, root, check, iptables } = await stageNode(t, { proxy });
      if (proxy !== 'none') await rejectForwarding(node, iptables);
      await eventually(
        'addresses to settle',
        async () => (await node.sh('ip -6 address show scope link | grep -c inet6')) === '4',
      );
      const before = await stateOf(node, root);
      t.equal((await check()).status, proxy === 'none' ? 'warning' : 'critical');
      t.equal((await node.nodenet(['snapshot', '/dev/null', '--host-root', root])).exitCode, 0);
      t.equal(await stateOf(node, root), before);
    },
  );
}

t.test('planted secrets reach no output and no snapshot', options, async (t) => {
  const SECRET = 'PLANTED0SECRET0';
  const folder = scratch(t);
  const { key, cert } = await selfSigned(folder, 'kubelet');
  const token = ['e30', Buffer.from('{"exp":1000,"sub":"PLANTED0SECRET0"}').toString('base64url'), SECRET].join('.');
  const kubeconfig = `current-context: c\nclusters: [{name: c, cluster: {server: 'https://me:${SECRET}@10.77.0.1:6443'}}]\nusers: [{name: u, user: {token: ${token}, client-key-data: ${SECRET}}}]\n`;
  const calico = {
    type: 'calico',
    etcd_password: SECRET,
    policy: { k8s_auth_token: SECRET },
    kubernetes: { kubeconfig: '/etc/cni/net.d/calico-kubeconfig' },
  };
  const { node, root } = await stageNode(t, {
    files: {
      '/var/lib/kubelet/config.yaml': `${kubeletFiles['/var/lib/kubelet/config.yaml']}staticPodURLHeader: {Authorization: [${SECRET}]}\n`,
      '/var/lib/kubelet/kubeadm-flags.env': `KUBELET_KUBEADM_ARGS="--manifest-url-header=a:${SECRET}"\n`,
      '/var/lib/kubelet/pki/kubelet.crt': `${cert}${key}`,
      '/var/lib/kubelet/pki/kubelet-client-current.pem': `${cert}${key}`,
      '/etc/kubernetes/kubelet.conf': kubeconfig,
      '/etc/cni/net.d/05-calico.conflist': JSON.stringify({ name: 'k8s', cniVersion: '0.3.1', plugins: [calico] }),
      '/etc/cni/net.d/20-broken.conf': `{"type": "calico", "token": ${SECRET}}`,
      '/etc/cni/net.d/calico-kubeconfig': kubeconfig,
      '/var/lib/calico/nodename': `other\n# ${SECRET}`,
      '/var/lib/calico/mtu': `1450 # ${SECRET}`,
      '/run/flannel/subnet.env': `FLANNEL_MTU=1450 # ${SECRET}\nETCD_PASSWORD=${SECRET}\n`,
      '/etc/resolv.conf': `# ${SECRET}\nnameserver 10.77.0.1 # ${SECRET}\n`,
      '/etc/os-release': `PRETTY_NAME=Linux\n# ${SECRET}\nTOKEN=${SECRET}\n`,
      '/etc/default/kubelet': `# ${SECRET}\nHTTPS_PROXY=http://me:${SECRET}@proxy\n`,
      '/etc/sysctl.conf': `# ${SECRET}\nnet.ipv6.conf.all.stable_secret = ${SECRET}\n`,
      '/etc/sysctl.d/10-a.conf': `net.ipv4.tcp_fastopen_key=${SECRET}\nnet.ipv4.ip_forward = 0 # ${SECRET}\n`,
      '/etc/modules': `# ${SECRET}\nwifi key=${SECRET}\n`,
      '/etc/systemd/system/multi-user.target.wants/nftables.service': '',
      '/etc/systemd/system/nftables.service': `Environment=KEY=${SECRET}\nExecStart=/sbin/nft -f /etc/nftables.conf\n`,
      '/etc/nftables.conf': `# https://me:${SECRET}@wiki\nflush ruleset # ${SECRET}\ndefine key = ${SECRET}\n`,
      '/etc/iptables/rules.v4': `# ${SECRET}\n*filter\n-A INPUT -m comment --comment ${SECRET} -j DROP\nCOMMIT\n`,
      '/var/lib/cni/results/k8s-a-eth0': JSON.stringify({
        kind: 'cniCacheV1',
        config: btoa(SECRET),
        cniArgs: [['TOKEN', SECRET]],
      }),
      '/etc/containerd/config.toml': `version = 2\n[plugins."io.containerd.grpc.v1.cri".registry.configs.r.auth]\npassword = "${SECRET}"\n`,
    },
  });
  const programs = ['kubelet', 'kube-proxy', 'flanneld', 'dnsmasq', 'containerd'];
  for (const name of programs) {
    copyFileSync('/bin/bash', `${folder}/${name}`);
    const flags =
      name === 'kubelet' ? ['--config=/var/lib/kubelet/config.yaml', '--kubeconfig=/etc/kubernetes/kubelet.conf'] : [];
    node.start([`${folder}/${name}`, '-c', 'read', SECRET, ...flags, `--token=${SECRET}`, '--password', SECRET], {
      env: { KEY: SECRET },
    });
  }
  await eventually('the programs', async () => (await node.sh(`pgrep -cx '${programs.join('|')}'`)) === '5');
  writeTree(folder, { '/token': SECRET });
  // Faults make the checks look for the files that would explain them.
  await node.sh('iptables-nft -t nat -F; iptables-nft -I INPUT -p tcp --dport 10250 -j DROP');

  const run = async (...args) => (await node.nodenet([...args, '--host-root', root], { all: true })).all;
  const outputs = [
    await run('check', '--verbose'),
    await run('check', '-o', 'json'),
    await run('snapshot', `${folder}/s`),
  ];
  const snapshot = gunzipSync(readFileSync(`${folder}/s`)).toString();
  const { url, log, logged } = await startAgent(t, ['--host-root', root, '--token-file', `${folder}/token`], {
    run: node.nodenet,
  });
  await logged('finding appeared');
  outputs.push(
    snapshot,
    await node.sh(`curl -sf --oauth2-bearer ${SECRET} ${url}/{,findings,metrics}`),
    JSON.stringify(log),
  );

  const files = ['calico-kubeconfig', '20-broken.conf', 'kubelet.conf', 'kubelet.crt', '10-a.conf', 'rules.v4'];
  for (const read of [...files, 'flanneld', 'flush ruleset', 'nameserver 10.77.0.1'])
    t.ok(snapshot.includes(read), `${read} was read`);
  const secrets = [SECRET, btoa(SECRET), token.split('.')[1], String(key).split('\n')[1]];
  for (const output of outputs)
    t.same(
      secrets.filter((secret) => output.includes(secret)),
      [],
    );
});

t.test('without the right to read the firewall, only the checks that need it err', options, async (t) => {
  const { node, root } = await stageNode(t, { kubelet: 'https' });
  const powerless = ['setpriv', '--bounding-set=-net_admin,-net_raw', ...nodenetCommand];
  const { stdout, exitCode } = await node.start([...powerless, 'check', '-o', 'json', '--host-root', root]);
  const { status, checks } = JSON.parse(stdout);
  t.same([exitCode, status], [2, 'unknown']);
  t.match(
    checks.find(({ id }) => id === 'firewall.blocked-flow'),
    { status: 'error', reason: /not permitted|denied/i },
  );
  t.match(
    checks.find(({ id }) => id === 'cni.bridge-subnet'),
    { status: 'pass' },
  );
});
