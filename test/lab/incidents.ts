// Stages well-known faults on a node of the lab's cluster. Each resolves to a function that takes the fault away again,
// along with what a remedy may have added.
import { rmSync } from 'node:fs';
import { writeTree } from './host.ts';

/** Adds iptables rules. Undoing it also deletes what else was added to their built-in chain since. */
async function addRules(node, { table = 'filter', chain, rules, iptables = 'iptables' }) {
  const tool = `${iptables} -w -t ${table}`;
  const list = async () => (await node.sh(`${tool} -S ${chain}`)).split('\n');
  const before = await list();
  await node.sh(rules.map((rule) => `${tool} ${rule}`).join('\n'));
  return async () => {
    const added = (await list()).filter((rule) => rule.startsWith('-A') && !before.includes(rule));
    await node.sh([before[0], ...added.map((rule) => rule.replace('-A', '-D'))].map((r) => `${tool} ${r}`).join('\n'));
  };
}

/** The last FORWARD rule of a stock CentOS firewall: pods get "no route to host" from the API server. */
export const rejectForwarding = (node, iptables) =>
  addRules(node, { iptables, chain: 'FORWARD', rules: ['-A FORWARD -j REJECT --reject-with icmp-host-prohibited'] });

/** `kubectl exec` and `kubectl logs` time out. */
export const closeKubeletPort = (node, iptables) =>
  addRules(node, { iptables, chain: 'INPUT', rules: ['-A INPUT -p tcp --dport 10250 -j DROP'] });

/** Only replies get in, so the node stays Ready. `loopback: false` shuts out the kubelet's own probes too. */
export const closeInput = (node, { loopback = true } = {}) =>
  addRules(node, {
    chain: 'INPUT',
    rules: [
      '-A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT',
      ...(loopback ? ['-A INPUT -i lo -j ACCEPT'] : []),
      '-P INPUT DROP',
    ],
  });

/** A documentation address, which stands for one that a node-local proxy answers. */
export const redirectedAddress = '198.51.100.7';

/** Port 80 of `redirectedAddress` is sent to a web server on 127.0.0.1:988, with route_localnet off. */
export async function redirectToLoopback(node) {
  const saved = await node.sh(`sysctl -a -r '\\.route_localnet$'`);
  await node.sh(`
    for file in /proc/sys/net/ipv4/conf/*/route_localnet; do echo 0 >"$file"; done
    mkdir -p /run/redirected; echo proxied >/run/redirected/index.html
    busybox httpd -f -p 127.0.0.1:988 -h /run/redirected >/dev/null 2>&1 & echo $! >/run/redirected/pid`);
  const rule = `-A PREROUTING -d ${redirectedAddress} -p tcp --dport 80 -j DNAT --to-destination 127.0.0.1:988`;
  const removeRule = await addRules(node, { table: 'nat', chain: 'PREROUTING', rules: [rule] });
  return async () => {
    await removeRule();
    await node.sh('kill "$(cat /run/redirected/pid)"; sysctl -qep -', { input: saved });
  };
}

const calicoError =
  'stat /var/lib/calico/nodename: no such file or directory: ' +
  'check that the calico/node container is running and has mounted /var/lib/calico/';

// A stand-in, as the lab has no Calico: it fails to add a pod in the words of the real plugin.
const calicoPlugin = {
  mode: 0o755,
  content: `#!/bin/sh\n[ "$CNI_COMMAND" = ADD ] || exit 0\necho '{"code":999,"msg":"${calicoError}"}'\nexit 1\n`,
};

const calicoConfig = {
  name: 'k8s-pod-network',
  cniVersion: '0.3.1',
  plugins: [
    {
      type: 'calico',
      datastore_type: 'kubernetes',
      ipam: { type: 'calico-ipam' },
      policy: { type: 'k8s' },
      kubernetes: { kubeconfig: '/etc/cni/net.d/calico-kubeconfig' },
    },
    { type: 'portmap', snat: true, capabilities: { portMappings: true } },
  ],
};

/** What an uninstalled Calico left a day ago sorts before the node's own config: new pods stay in ContainerCreating. */
export async function leaveCalicoConfig(node) {
  const files = {
    '/opt/cni/bin/calico': calicoPlugin,
    '/opt/cni/bin/calico-ipam': calicoPlugin,
    // Written in place: containerd 1.6 does not notice a file that is moved in.
    '/etc/cni/net.d/10-calico.conflist': JSON.stringify(calicoConfig, null, 2),
  };
  writeTree(node.root, files);
  await node.sh(`touch -d yesterday ${Object.keys(files).join(' ')}`);
  return async () => {
    for (const path of Object.keys(files)) rmSync(node.root + path, { force: true });
  };
}

/** kube-proxy is stopped and its rules are gone, so no ClusterIP answers. */
export async function removeServiceRules(node) {
  await node.kubeProxy.stop();
  await node.sh(
    node.proxyMode === 'nftables' ? 'nft delete table ip kube-proxy' : 'iptables -w -t nat -F; iptables -w -t nat -X',
  );
  return () => node.kubeProxy.start();
}
