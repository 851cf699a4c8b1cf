// The checks that judge traced flows, on a node where kube-proxy and the CNI have not started yet.
import t from 'tap';
import { runCheck } from '../../probes/inspect.ts';
import { checks } from '../../probes/registry.ts';
import { stageNode } from '../lab/node.ts';
import { inspector } from '../proxy/inspector.ts';
import { onKernel } from './scenario.ts';

await t.test('a node that has just booted', onKernel(), async (t) => {
  const lab = await stageNode(t, { proxy: 'none' });
  const node = inspector(lab.node, lab.root);
  async function faultsAfter(seconds) {
    const now = Date.now();
    const facts = node.facts({ host: { clock: { now, bootedAt: now - seconds * 1000 } } });
    const judged = checks.filter(({ id }) => /^(firewall|route|sysctl)\./.test(id));
    const results = await Promise.all(judged.map((check) => runCheck(check, facts)));
    return results
      .filter(({ problems, undecided }) => undecided ?? problems.some(({ severity }) => severity !== 'info'))
      .map(({ id, undecided }) => undecided ?? id)
      .sort();
  }

  // Docker's policy, a restored redirect and the kernel's defaults: flannel, kube-proxy and the plugin mend them all.
  await lab.node.sh(`iptables-nft -P FORWARD DROP
    iptables-nft -t nat -A PREROUTING -d 198.51.100.7 -p tcp --dport 80 -j DNAT --to-destination 127.0.0.1:988
    sysctl -w net.ipv4.ip_forward=0 net.bridge.bridge-nf-call-iptables=0`);
  const all = ['firewall.blocked-flow', 'sysctl.bridge-netfilter', 'sysctl.ip-forward', 'sysctl.route-localnet'];
  t.same(await faultsAfter(10), all, 'once it has pods, they are harmed');

  await lab.node.sh('ip link del veth0a; ip link del veth0b; ip link del cni0');
  t.same(await faultsAfter(10), [], 'before the first pod, nothing is');
  t.same(await faultsAfter(600), all, 'but the wait has an end');

  await lab.node.sh('iptables-nft -A INPUT -p tcp --dport 10250 -j DROP');
  t.same(await faultsAfter(10), ['firewall.blocked-flow'], "the kubelet's port waits for nothing");
});
