// The rules and routes are real, and IPVS's files in /proc are stand-ins. test/guest/ipvs.ts has the real IPVS.
import t from 'tap';
import { ipvsMasquerade } from '../../probes/proxy/ipvs-masquerade.ts';
import { writeTree } from '../lab/host.ts';
import { needsRoot } from '../lab/namespace.ts';
import { stageNode } from '../lab/node.ts';
import { inspector } from './inspector.ts';

/** 10.96.0.1:443 goes to 10.77.0.1:6443. */
const SERVERS = 'TCP  0A600001:01BB rr\n  -> 0A4D0001:192B      Masq    1      0          0\n';
const CONNTRACK = '/proc/sys/net/ipv4/vs/conntrack';

t.test("the node's own request to a Service", { skip: needsRoot('iptables'), timeout: 120_000 }, async (t) => {
  const files = { '/proc/net/ip_vs': SERVERS, [CONNTRACK]: '1' };
  const { node, root } = await stageNode(t, { proxy: 'none', files });
  const { problems, judge } = inspector(node, root);
  const host = {
    apiServiceAddress: { address: '10.96.0.1', port: 443 },
    kubeProxyMode: 'ipvs',
  };
  await node.sh('ip link add kube-ipvs0 type bridge; ip address add 10.96.0.1 dev kube-ipvs0');
  t.match(await problems(ipvsMasquerade, { host }), {
    length: 1,
    0: { subject: 'masquerade rules', severity: 'critical' },
  });

  const justBooted = { ...host, clock: { now: Date.now(), bootedAt: Date.now() } };
  t.match(await judge(ipvsMasquerade, { host: justBooted }), { problems: { length: 0 }, skipped: /just started/ });

  await node.sh('iptables -t nat -A POSTROUTING -s 10.96.0.1 -j MASQUERADE');
  const { problems: left, skipped, undecided } = await judge(ipvsMasquerade, { host });
  t.same([left, skipped, undecided], [[], undefined, undefined]);

  writeTree(root, { [CONNTRACK]: '0' });
  t.match(await problems(ipvsMasquerade, { host }), { length: 1, 0: { subject: 'net.ipv4.vs.conntrack' } });
});
