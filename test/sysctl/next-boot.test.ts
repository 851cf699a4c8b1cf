import t from 'tap';
import { nextBoot } from '../../probes/sysctl/next-boot.ts';
import { running } from '../lab/host.ts';
import { stageNode } from '../lab/node.ts';
import { onKernel } from './real-node.ts';
import { runRemedy } from './remedies.ts';
import { flannelNode } from './stand-in.ts';
import { evidenceOf, judgeCases, judgeNode } from './verdict.ts';

const good = { '/etc/sysctl.d/50-k8s.conf': 'net.ipv4.ip_forward = 1\n' };
const later = (line) => ({ ...good, '/etc/sysctl.d/60-cis.conf': `${line}\n` });
const hardened = later('net.ipv4.ip_forward = 0');
const asModule = { ...good, '/sys/module/br_netfilter/initstate': 'live\n' };
const k3s = [running('k3s-agent')];
const globbed = { 'net/ipv4/conf/all/forwarding': '1' };

t.test('judges what the next boot will do to the values that are right now', (t) =>
  judgeCases(t, nextBoot, [
    ['a later file turns forwarding off', flannelNode({ files: hardened }), 'warning'],
    ['by its other name', flannelNode({ files: later('net/ipv4/conf/all/forwarding=0') }), 'warning'],
    [
      'by a glob, which is one cause',
      flannelNode({ files: later('net.ipv4.conf.*.forwarding=0'), sysctls: globbed }),
      'warning',
    ],
    ['on the uplink', flannelNode({ files: later('net.ipv4.conf.eth0.forwarding=0') }), 'warning'],
    ['the bridge sysctl', flannelNode({ files: later('net.bridge.bridge-nf-call-iptables=0') }), 'warning'],
    ['k3s will turn it on again', flannelNode({ files: hardened, processes: k3s }), 'info'],
    ['ptp turns it on for each pod', flannelNode({ files: hardened, network: { plugins: ['ptp'] } }), 'info'],
    ['no file sets it', flannelNode(), 'info'],
    ['no file loads the module', flannelNode({ files: asModule }), 'info'],
    ['a file loads it', flannelNode({ files: { ...asModule, '/etc/modules': 'br_netfilter\n' } }), 'pass'],
    ['no file, and k3s sets it', flannelNode({ processes: k3s }), 'pass'],
    [
      'an earlier file is overridden',
      flannelNode({ files: { ...good, '/etc/sysctl.d/10-a.conf': 'net.ipv4.ip_forward=0' } }),
      'pass',
    ],
    ['IPv6, which pods do not use', flannelNode({ files: later('net.ipv6.conf.all.forwarding=0') }), 'pass'],
    ['an unrelated interface', flannelNode({ files: later('net.ipv4.conf.eth1.forwarding=0') }), 'pass'],
    ['macvlan pods', flannelNode({ files: hardened, network: { dataplane: 'direct' } }), 'pass'],
    [
      'off already, which is another finding',
      flannelNode({ files: hardened, sysctls: { 'net/ipv4/ip_forward': '0' } }),
      'pass',
    ],
  ]),
);

t.test('names a line that is meant to set it and does not', async (t) => {
  const cases = {
    'a byte order mark spoils the key': { '/etc/sysctl.d/k8s.conf': '\uFEFFnet.ipv4.ip_forward=1' },
    'systemd does not read it': { '/etc/sysctl.conf': 'net.ipv4.ip_forward=1', '/usr/lib/systemd/systemd-sysctl': '' },
  };
  for (const [why, files] of Object.entries(cases)) {
    t.match(evidenceOf((await judgeNode(t, nextBoot, flannelNode({ files }))).problems[0]).at(-1), why);
  }
});

t.test('the remedy corrects the winning line, behind a symlink', onKernel, async (t) => {
  const files = {
    ...good,
    '/etc/sysctl.d/99-sysctl.conf': { link: '../sysctl.conf' },
    '/etc/sysctl.conf': '\r\nnet.ipv4.ip_forward=0\r\n',
  };
  const lab = await stageNode(t, { files });
  const [finding] = (await lab.check('--only', 'sysctl')).findings;
  t.match(finding, {
    severity: 'info',
    summary:
      '/etc/sysctl.conf:2 will undo net.ipv4.ip_forward = 1 at the next boot, until the bridge plugin sets it again',
    impact: [/^a reboot does no harm/],
  });
  await runRemedy(lab.node, lab.root, finding.remedy.commands);
  t.same((await lab.check('--only', 'sysctl')).findings, []);
});

t.test('a file whose lines end in CR is overridden, because sed would take it for one line', async (t) => {
  const files = {
    ...later('# CIS\rnet.ipv4.ip_forward = 0\rvm.swappiness = 1'),
    '/usr/lib/systemd/systemd-sysctl': '',
  };
  t.match((await judgeNode(t, nextBoot, flannelNode({ files }))).problems, [
    { summary: '60-cis.conf:2 will undo', remedy: { commands: [/^echo .* >> .*zz-kubernetes-network.conf$/] } },
  ]);
});
