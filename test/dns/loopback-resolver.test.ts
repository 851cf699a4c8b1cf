import { readFileSync } from 'node:fs';
import t from 'tap';
import { loopbackResolver } from '../../probes/dns/loopback-resolver.ts';
import { kubeletFiles, running, scratch, writeTree } from '../lab/host.ts';
import { namespace, needsRoot } from '../lab/namespace.ts';
import { runRemedy } from '../sysctl/remedies.ts';
import { configWith, evidenceOf, judgeCases, judgeNode, KUBELET_CONFIG, verdict } from '../sysctl/verdict.ts';

const RESOLVED = '/run/systemd/resolve/resolv.conf';
const listing = (...addresses) => ({ '/etc/resolv.conf': addresses.map((it) => `nameserver ${it}\n`).join('') });
const ubuntu = {
  '/etc/resolv.conf': { link: '/run/systemd/resolve/stub-resolv.conf' },
  '/run/systemd/resolve/stub-resolv.conf': '# stub\r\n  nameserver\t127.0.0.53 # resolved\r\n',
  [RESOLVED]: 'nameserver 10.0.0.2\n',
};
const kubespray = listing('10.96.0.10', '10.0.0.2');
const other = { ...ubuntu, ...configWith(`resolvConf: ${RESOLVED}`) };
const byFlag = (path) => ({ processes: [running('kubelet', { config: KUBELET_CONFIG, 'resolv-conf': path })] });
const coreDns = (container, phase = 'Running') => ({
  apiPods: [{ labels: { 'k8s-app': 'kube-dns' }, dnsPolicy: 'Default', phase, containers: [container] }],
});

t.test('judges the file that the kubelet really reads', (t) =>
  judgeCases(t, loopbackResolver, [
    ["systemd-resolved's stub", { files: ubuntu }, 'warning'],
    ['IPv6 loopback beside a real server', { files: listing('10.0.0.2', '::1') }, 'warning'],
    ['the cluster DNS', { files: listing('10.96.0.10') }, 'warning'],
    ['a flag that beats a good config', { files: other, host: byFlag('/etc/resolv.conf') }, 'warning'],
    ['CoreDNS crashes here', { files: ubuntu, host: coreDns({ ready: false, lastExitCode: 1 }) }, 'critical'],
    ['CoreDNS starts after a reboot', { files: kubespray, host: coreDns({ restarts: 1, lastExitCode: 255 }) }, 'info'],
    [
      'a CoreDNS pod that has ended',
      { files: kubespray, host: coreDns({ restarts: 1, lastExitCode: 1 }, 'Failed') },
      'info',
    ],
    ['CoreDNS runs here regardless', { files: ubuntu, host: coreDns({ ready: true }) }, 'info'],
    ['the cluster DNS before real servers', { files: kubespray }, 'info'],
    ['the kubelet reads another file', { files: other }, 'pass'],
    ['a flag that beats the default', { files: ubuntu, host: byFlag(RESOLVED) }, 'pass'],
    ['a comment', { files: { '/etc/resolv.conf': '# nameserver 127.0.0.1\n' } }, 'pass'],
    [
      'a byte order mark, which hides the line',
      { files: { '/etc/resolv.conf': '\uFEFFnameserver 127.0.0.1\n' } },
      'pass',
    ],
    ['a fourth server', { files: listing('10.0.0.2', '10.0.0.3', '10.0.0.4', '127.0.0.1') }, 'pass'],
    ['not an address', { files: listing('localhost') }, 'pass'],
    [
      "GKE's Cloud DNS",
      { files: { ...listing('169.254.169.254'), ...configWith('clusterDNS: [169.254.169.254]') } },
      'pass',
    ],
    ['k3s', { files: ubuntu, host: { processes: [running('k3s-server')] } }, 'skipped'],
  ]),
);

t.test('names the line, and the flag where that is what must change', async (t) => {
  const [problem] = (await judgeNode(t, loopbackResolver, { files: ubuntu, host: byFlag('/etc/resolv.conf') }))
    .problems;
  t.same(evidenceOf(problem), [
    "the kubelet's flags: --resolv-conf=/etc/resolv.conf",
    '/etc/resolv.conf:2: nameserver 127.0.0.53',
  ]);
  t.match(problem.remedy, { text: `--resolv-conf=${RESOLVED} `, commands: undefined });
});

t.test('the remedy clears it, and its undo restores the file', { skip: needsRoot() }, async (t) => {
  const space = await namespace(t);
  for (const config of [kubeletFiles, configWith('resolvConf: /etc/resolv.conf')]) {
    const root = writeTree(scratch(t), config);
    const edited = () => ({ [KUBELET_CONFIG]: readFileSync(root + KUBELET_CONFIG, 'utf8') });
    const [{ remedy }] = (await judgeNode(t, loopbackResolver, { files: { ...ubuntu, ...config } })).problems;
    await runRemedy(space, root, remedy.commands);
    t.equal(verdict(await judgeNode(t, loopbackResolver, { files: { ...ubuntu, ...edited() } })), 'pass');
    await runRemedy(space, root, remedy.undo);
    t.same(edited(), config);
  }
});
