// The oracle for the firewall is a staged node: what preflight says of a bare machine must hold once it has joined.
import t from 'tap';
import { scratch, writeTree } from '../lab/host.ts';
import { connect, namespace, needsRoot, projectRoot } from '../lab/namespace.ts';
import { dial, listen, stageNode } from '../lab/node.ts';

t.setTimeout(400_000);
const skip = needsRoot('iptables-nft', 'nft');
const RESOLVER = { '/etc/resolv.conf': 'nameserver 10.77.0.1\n' };
const said = ({ findings }) => findings.map(({ severity, check, subject }) => `${severity} ${check} ${subject}`);

async function bareMachine(t) {
  const [machine, gateway] = await Promise.all([namespace(t), namespace(t)]);
  await connect(gateway, 'lan', machine, 'eth0');
  await machine.sh(`ip addr add 10.77.0.11/24 dev eth0; ip route add default via 10.77.0.1
    sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1`);
  const preflight = (args = [], files = RESOLVER) =>
    machine.check('--preflight', '--host-root', writeTree(scratch(t), files), ...args);
  return { machine, preflight };
}

t.test('with no snapshot', { skip }, async (t) => {
  const { machine, preflight } = await bareMachine(t);
  // Docker's policy is no fault, because flannel adds its own ACCEPT. Neither is a route to all of 10/8.
  await machine.sh('iptables-nft -P FORWARD DROP; ip route add 10.0.0.0/8 via 10.77.0.1');
  const ready = await preflight();
  t.match(ready, {
    status: 'ok',
    notice: /assuming kubeadm with flannel over vxlan on 8472\/udp, pods in 10.244.0.0\/16/,
  });
  t.same(said(ready), []);

  await listen(machine, 'tcp:10250');
  await machine.sh(`iptables-nft -A INPUT -j REJECT; iptables-nft -t nat -N KUBE-SERVICES
    sysctl -qw net.ipv4.ip_forward=0; ip link add cni0 type bridge; ip addr add 10.96.5.1/24 dev eth0`);
  const kernel = await machine.sh('uname -r');
  const report = await preflight([], {
    '/etc/resolv.conf': 'nameserver 127.0.0.53\n',
    '/etc/sysctl.d/hardening.conf': 'net.bridge.bridge-nf-call-iptables = 0\n',
    '/etc/cni/net.d/10-calico.conflist': JSON.stringify({ name: 'k8s', plugins: [{ type: 'calico' }] }),
    [`/lib/modules/${kernel}/kernel/net/netfilter/nf_conntrack.ko.zst`]: '',
  });
  t.same(said(report).sort(), [
    'critical preflight.firewall iptables-nft filter/INPUT: -A INPUT -j REJECT --reject-with icmp-port-unreachable',
    'critical preflight.modules vxlan',
    'critical preflight.ports 10250/tcp',
    'critical preflight.sysctls net.ipv4.ip_forward',
    'warning preflight.leftovers /etc/cni/net.d/10-calico.conflist',
    'warning preflight.leftovers A part of iptables-nft nat',
    'warning preflight.leftovers The link cni0',
    'warning preflight.ranges 10.96.5.0/24 and 10.96.0.0/12',
    'warning preflight.resolver /etc/resolv.conf',
    'warning preflight.sysctls net.bridge.bridge-nf-call-iptables',
  ]);

  await machine.sh('ip route flush all');
  t.match(said(await preflight()).join('\n'), 'critical preflight.firewall ipv4 route to the control plane');
});

t.test('like a node, whose traffic then fails and works as foretold', { skip }, async (t) => {
  const lab = await stageNode(t, { network: 'vxlan' });
  const like = `${scratch(t)}/node.json.gz`;
  await lab.node.nodenet(['snapshot', '--host-root', lab.root, like]);
  const { machine, preflight } = await bareMachine(t);
  t.match(await preflight(['--like', like]), {
    status: 'ok',
    notice: /like \S+, with bridge over vxlan on 8472\/udp, pods in 10.244.0.0\/16/,
  });

  const firewall = `nft 'table inet host {
    chain input { type filter hook input priority 0; policy drop; iif lo accept; ct state established accept; tcp dport 22 accept; }
    chain forward { type filter hook forward priority 0; policy drop; }
  }'`;
  await Promise.all([machine.sh(firewall), lab.node.sh(firewall)]);
  const { findings } = await preflight(['--like', like]);
  t.match(findings.map(({ summary }) => summary).sort(), {
    length: 2,
    0: /host\/forward.* will stop pods from reaching the API server/,
    1: /host\/input.* will stop the pod network's tunnel/,
  });
  const traffic = (wait) =>
    Promise.all([
      dial(lab.controlPlane, lab.ip.node, 10250, { wait }),
      dial(lab.pod, lab.ip.apiService, 443, { wait }),
      dial(lab.pod, lab.ip.dnsService, 53, { wait, protocol: 'udp' }),
      dial(lab.peerPod, lab.ip.pod, 8080, { wait }),
    ]);
  t.same(await traffic(1000), Array(4).fill('timeout'));
  const remedy = findings.flatMap((it) => it.remedy.commands).join('\n');
  await Promise.all([machine.sh(remedy), lab.node.sh(remedy)]);
  t.same(said(await preflight(['--like', like])), []);
  t.same(await traffic(), Array(4).fill('ok'));
});

t.test('wrong usage', { skip }, async (t) => {
  const machine = await namespace(t);
  const healthy = `${projectRoot}examples/healthy.json.gz`;
  const bare = `${scratch(t)}/bare.json.gz`;
  await machine.nodenet(['snapshot', '--host-root', scratch(t), bare]);
  for (const [args, stderr] of [
    [['--like', healthy], /--like needs --preflight/],
    [['--preflight', '--from', healthy], /neither --from nor --only/],
    [['--preflight', '--like', bare], /does not show a working node: this machine is not a Kubernetes node/],
  ])
    t.match(await machine.nodenet(['check', ...args]), { exitCode: 2, stderr });
});
