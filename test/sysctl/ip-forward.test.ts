import { readFileSync } from 'node:fs';
import t from 'tap';
import { ipForward } from '../../probes/sysctl/ip-forward.ts';
import { dial, stageNode } from '../lab/node.ts';
import { breaksAndMends, faults, onKernel } from './real-node.ts';
import { flannelNode, noBridge, upFor } from './stand-in.ts';
import { evidenceOf, judgeCases, judgeNode } from './verdict.ts';

const CIS = '/etc/sysctl.d/60-cis.conf';
const off = { 'net/ipv4/ip_forward': '0', 'net/ipv4/conf/cni0/forwarding': '0', 'net/ipv4/conf/eth0/forwarding': '0' };
const ipv6Off = { 'net/ipv6/conf/all/forwarding': '0' };
const noPods = { ...noBridge, cni: 'calico', subnets: [] };
const dualStack = { subnets: ['10.244.1.0/24', 'fd00:244::/64'] };

t.test('judges a node on which no flow could be traced', (t) =>
  judgeCases(t, ipForward, [
    ['off', flannelNode({ sysctls: off }), 'critical'],
    ['off before the first pod', flannelNode({ sysctls: off, network: noPods, ...upFor(600) }), 'warning'],
    ['the same just after boot', flannelNode({ sysctls: off, network: noPods, ...upFor(30) }), 'info'],
    ['off with pods just after boot', flannelNode({ sysctls: off, ...upFor(30) }), 'critical'],
    ['off on the uplink', flannelNode({ sysctls: { 'net/ipv4/conf/eth0/forwarding': '0' } }), 'warning'],
    ['IPv6 off for dual-stack pods', flannelNode({ sysctls: ipv6Off, network: dualStack }), 'critical'],
    ['IPv6 off for IPv4 pods', flannelNode({ sysctls: ipv6Off }), 'pass'],
    ['off on an unrelated interface', flannelNode({ sysctls: { 'net/ipv4/conf/eth1/forwarding': '0' } }), 'pass'],
    ['off, but on for each interface', flannelNode({ sysctls: { 'net/ipv4/ip_forward': '0' } }), 'pass'],
    ['macvlan pods', flannelNode({ sysctls: off, network: { dataplane: 'direct' } }), 'skipped'],
    ['an unknown CNI with no pod', flannelNode({ sysctls: off, network: { ...noBridge, cni: 'acme' } }), 'skipped'],
  ]),
);

t.test('turning IPv6 forwarding on keeps a default route that a router advertised', async (t) => {
  const routes = [{ dst: '::/0', table: 'main', protocol: 'ra', hops: [{ device: 'eth0' }] }];
  const node = flannelNode({
    sysctls: { ...ipv6Off, 'net/ipv6/conf/eth0/accept_ra': '1' },
    network: dualStack,
    routes,
  });
  t.same((await judgeNode(t, ipForward, node)).problems[0].remedy.commands, [
    'sysctl -w net.ipv6.conf.eth0.accept_ra=2',
    'sysctl -w net.ipv6.conf.all.forwarding=1',
  ]);
});

t.test('an unreadable sysctl.d does not hide the fault', async (t) => {
  const node = flannelNode({ sysctls: off, directory: () => Promise.reject(new Error('permission denied')) });
  t.match(evidenceOf((await judgeNode(t, ipForward, node)).problems[0])[1], /unknown: permission denied/);
});

t.test('hardening turns it off', onKernel, async (t) => {
  const lab = await stageNode(t, { files: { [CIS]: '# CIS 3.2.2\nnet.ipv4.ip_forward = 0\n' } });
  await lab.node.sh('sysctl -w net.ipv4.ip_forward=0');
  const expected = {
    check: 'sysctl.ip-forward',
    subject: 'net.ipv4.ip_forward',
    severity: 'critical',
    summary: /API server/,
  };
  const finding = await breaksAndMends(t, lab, [lab.pod, lab.ip.apiService, 443], expected);
  t.same(evidenceOf(finding), [
    "/proc/sys/net/ipv4/ip_forward: net.ipv4.ip_forward = 0; needed: 1, because the node routes its pods' traffic",
    `${CIS}:2: net.ipv4.ip_forward = 0`,
  ]);
  t.equal(readFileSync(lab.root + CIS, 'utf8'), '# CIS 3.2.2\nnet.ipv4.ip_forward = 1\n');
});

t.test('it is off on the tunnel alone', onKernel, async (t) => {
  const lab = await stageNode(t, { network: 'vxlan' });
  await lab.node.sh('sysctl -w net/ipv4/conf/flannel.1/forwarding=0');
  const expected = { subject: 'net.ipv4.conf.flannel/1.forwarding', severity: 'critical' };
  await breaksAndMends(t, lab, [lab.pod, lab.ip.peerPod, 8080], expected);
});

t.test('it is off for IPv6', onKernel, async (t) => {
  const lab = await stageNode(t, { family: 'ipv6', network: 'routed' });
  await lab.node.sh('sysctl -w net.ipv6.conf.all.forwarding=0');
  const expected = { subject: 'net.ipv6.conf.all.forwarding', severity: 'critical' };
  await breaksAndMends(t, lab, [lab.pod, lab.ip.apiService, 443], expected);
});

t.test('it is on only where it is needed', onKernel, async (t) => {
  const lab = await stageNode(t);
  await lab.node.sh(
    'sysctl -w net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0 net.ipv4.conf.{cni0,eth0}.forwarding=1',
  );
  t.equal(await dial(lab.pod, lab.ip.apiService, 443), 'ok');
  t.same(await faults(lab), []);
});
