import t from 'tap';
import { config } from '../../probes/kubelet/config.ts';
import { running } from '../lab/host.ts';
import { configWith, judgeCases, judgeNode, KUBELET_CONFIG } from '../sysctl/verdict.ts';

const kubelet = (flags) => ({ processes: [running('kubelet', flags)] });

t.test('judges the files that the kubelet would load', (t) =>
  judgeCases(t, config, [
    ['a tab', { files: configWith('authentication:\n\tanonymous: {}') }, 'critical'],
    [
      'a tab, since the kubelet started',
      { files: configWith('a:\n\tb: c'), host: kubelet({ config: KUBELET_CONFIG }) },
      'warning',
    ],
    ['a deleted file', { host: kubelet({ config: '/gone.yaml' }) }, 'warning'],
    ['a bad drop-in', { files: { '/d/1.conf': 'port: [' }, host: kubelet({ 'config-dir': '/d' }) }, 'warning'],
    ['keys of other kinds', { files: configWith('featureGates: {A: true}\nclusterDNS:') }, 'pass'],
    ['flags only', { files: configWith('port: ['), host: kubelet({ port: '10250' }) }, 'pass'],
    ['not a file', { host: kubelet({ config: '/var' }) }, 'error: cannot read /var: it is not a regular file'],
  ]),
);

t.test('names the key that has the wrong type', async (t) => {
  const { problems } = await judgeNode(t, config, { files: { [KUBELET_CONFIG]: 'clusterDNS: 10.96.0.10\n' } });
  t.match(problems, [
    { summary: `The kubelet cannot start: ${KUBELET_CONFIG} has an unexpected value for clusterDNS` },
  ]);
});
