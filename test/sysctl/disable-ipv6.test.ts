import { readFileSync } from 'node:fs';
import t from 'tap';
import { disableIpv6 } from '../../probes/sysctl/disable-ipv6.ts';
import { cniPlugins } from '../lab/cluster/programs.ts';
import { kubeletFiles, scratch, writeTree } from '../lab/host.ts';
import { namespace } from '../lab/namespace.ts';
import { onKernel } from './real-node.ts';
import { runRemedy } from './remedies.ts';
import { flannelNode, noBridge } from './stand-in.ts';
import { judgeCases } from './verdict.ts';

const subnets = ['10.244.1.0/24', 'fd00:244::/64'];
function node(off, network = { subnets }) {
  const values = ['default', 'cni0', 'eth0'].map((it) => [
    `net/ipv6/conf/${it}/disable_ipv6`,
    off.includes(it) ? '1' : '0',
  ]);
  return flannelNode({ sysctls: Object.fromEntries(values), network });
}

t.test('judges the link that holds the gateway', (t) =>
  judgeCases(t, disableIpv6, [
    ['off on the bridge', node(['cni0']), 'critical'],
    ['off for the links of routed pods', node(['default'], { subnets, ...noBridge, plugins: ['ptp'] }), 'critical'],
    ['the same under Calico', node(['default'], { subnets, ...noBridge, plugins: ['calico'] }), 'pass'],
    [
      'off in the kernel',
      flannelNode({ network: { subnets } }),
      { finds: { summary: /kernel runs without IPv6/, remedy: { text: /ipv6.disable=1/ } } },
    ],
    ['off for new links, and on for the bridge', node(['default']), 'pass'],
    ['off on the uplink', node(['eth0']), 'pass'],
    ['off and unused', node(['default', 'cni0'], {}), 'skipped'],
    ['macvlan pods', node(['default', 'cni0'], { subnets, dataplane: 'direct' }), 'skipped'],
  ]),
);

t.test('the real bridge plugin cannot add a pod, until the remedy', onKernel, async (t) => {
  const space = await namespace(t);
  const ipam = { type: 'host-local', ranges: subnets.map((subnet) => [{ subnet }]), dataDir: scratch(t) };
  const config = JSON.stringify({ cniVersion: '1.0.0', name: 'lab', type: 'bridge', isGateway: true, ipam });
  const root = writeTree(scratch(t), {
    ...kubeletFiles,
    '/etc/cni/net.d/10-lab.conf': config,
    '/etc/sysctl.d/60-cis.conf': 'net.ipv6.conf.all.disable_ipv6 = 1\n',
  });
  const boot = 'sysctl -qp /etc/sysctl.d/*.conf';
  await space.sh('mount -t tmpfs tmpfs /run; ip link add eth0 up type bridge');
  await runRemedy(space, root, [boot]);
  async function addPod(name) {
    await space.sh(`ip netns add ${name}`);
    const env = { CNI_COMMAND: 'ADD', CNI_CONTAINERID: name, CNI_NETNS: `/run/netns/${name}`, CNI_IFNAME: 'eth0' };
    return space.start([`${cniPlugins}/bridge`], { input: config, env: { ...env, CNI_PATH: cniPlugins } });
  }
  const findings = async () =>
    (await space.check('--host-root', root, '--only', 'sysctl.disable-ipv6,sysctl.ip-forward')).findings;

  t.match((await addPod('first')).stdout, /permission denied/);
  const [first, ...others] = await findings();
  t.match(first, { check: 'sysctl.disable-ipv6', severity: 'critical' });
  t.match(JSON.stringify(first.evidence), '60-cis.conf:1');
  t.equal(others.find(({ subject }) => subject.includes('ipv6'))?.causedBy, first.id, 'forwarding comes second');

  await runRemedy(space, root, [...first.remedy.commands, ...first.remedy.persist]);
  t.equal((await addPod('second')).exitCode, 0);
  t.same(await findings(), []);
  await runRemedy(space, root, [boot]);
  t.equal(await space.sh('cat /proc/sys/net/ipv6/conf/{default,eth0}/disable_ipv6'), '0\n1', 'also after a boot');
  t.match(readFileSync(`${root}/etc/sysctl.d/60-cis.conf`, 'utf8'), '= 1', 'and the uplink keeps IPv6 off');
});
