import t from 'tap';
import { bridgeNetfilter } from '../../probes/sysctl/bridge-netfilter.ts';
import { dial, stageNode } from '../lab/node.ts';
import { breaksAndMends, faults, onKernel } from './real-node.ts';
import { flannelNode, noBridge, upFor } from './stand-in.ts';
import { evidenceOf, judgeCases, judgeNode } from './verdict.ts';

const CALL = 'net/bridge/bridge-nf-call-iptables';
const [off, missing] = [{ [CALL]: '0' }, { [CALL]: undefined }];
const ipv6Off = { 'net/bridge/bridge-nf-call-ip6tables': '0' };

// The module belongs to the whole machine and cannot be unloaded for a test, so a stand-in Host lacks its sysctl.
t.test('judges a node on which no flow could be traced', (t) =>
  judgeCases(t, bridgeNetfilter, [
    ['0', flannelNode({ sysctls: off }), 'critical'],
    ['the module is not loaded', flannelNode({ sysctls: missing }), 'critical'],
    [
      'before the first pod makes the bridge',
      flannelNode({ sysctls: missing, network: { bridge: undefined }, ...upFor(600) }),
      'warning',
    ],
    [
      'the same just after boot',
      flannelNode({ sysctls: missing, network: { bridge: undefined }, ...upFor(30) }),
      'info',
    ],
    ['with a bridge just after boot', flannelNode({ sysctls: missing, ...upFor(30) }), 'critical'],
    ['0 for IPv6 pods', flannelNode({ sysctls: ipv6Off, network: { subnets: ['fd00:244::/64'] } }), 'critical'],
    ['0 for a family that pods lack', flannelNode({ sysctls: ipv6Off }), 'pass'],
    ['no bridge', flannelNode({ sysctls: missing, network: { ...noBridge, cni: 'calico' } }), 'skipped'],
    ['eBPF translates Services', flannelNode({ sysctls: off, network: { dataplane: 'ebpf' } }), 'skipped'],
    [
      'a nested node',
      flannelNode({ sysctls: missing, files: { '/sys/module/br_netfilter/initstate': 'live' } }),
      'skipped',
    ],
  ]),
);

t.test('loads a missing module, now and at boot', async (t) => {
  const [problem] = (await judgeNode(t, bridgeNetfilter, flannelNode({ sysctls: missing }))).problems;
  t.same(problem.remedy.commands, ['modprobe br_netfilter', 'sysctl -w net.bridge.bridge-nf-call-iptables=1']);
  t.match(problem.remedy.persist[0], '/etc/modules-load.d/');

  const files = { '/etc/modules-load.d/k8s.conf': 'overlay\r\nbr_netfilter\r\n' };
  const [listed] = (await judgeNode(t, bridgeNetfilter, flannelNode({ sysctls: missing, files }))).problems;
  t.match(evidenceOf(listed).at(-1), /^\/etc\/modules-load.d\/k8s.conf:2: .*did not load/);
});

t.test('DNS fails when its pod is on the same bridge', onKernel, async (t) => {
  const files = { '/usr/lib/sysctl.d/00-system.conf': 'net.bridge.bridge-nf-call-iptables = 0\n' };
  const lab = await stageNode(t, { dns: ['secondPod'], files });
  await lab.node.sh(`sysctl -w ${CALL}=0`);
  const expected = { check: 'sysctl.bridge-netfilter', severity: 'critical', impact: [/10.96.0.10:53/] };
  const { remedy } = await breaksAndMends(t, lab, [lab.pod, lab.ip.dnsService, 53, 'udp'], expected);
  t.match(remedy.persist, [/>> \/etc\/sysctl.d\//], "a vendor's file is overridden, not edited");

  await lab.node.sh(`${remedy.undo[0]}; ip link set cni0 type bridge nf_call_iptables 1`);
  t.equal(await dial(lab.pod, lab.ip.dnsService, 53, { protocol: 'udp' }), 'ok');
  t.same(await faults(lab), [], "the bridge's own switch does as well");
});
