import { defineCheck, skip } from '../check.ts';
import type { Problem } from '../finding.ts';
import { settingEvidence } from '../node/kubelet/reconfigure.ts';
import { kubeletSettings } from '../node/kubelet/settings.ts';
import { kubeletResolvFile } from '../node/resolv-conf.ts';
import { sh } from '../shell.ts';
import { useOtherFile } from './other-file.ts';

export const resolvConf = defineCheck({
  id: 'dns.resolv-conf',
  title: 'The kubelet can read its resolv.conf',
  about:
    "The kubelet reads the file that `resolvConf` names before it starts any pod, whatever the pod's DNS policy. " +
    'When the file is missing, as after systemd-resolved is turned off, or has a `nameserver` line with no address, ' +
    'no new pod starts.',
  quietOn: ['An empty file', 'An empty `resolvConf` setting', 'CRLF line ends, comments and odd spacing'],
  symptoms: [
    'Failed to create pod sandbox: open …resolv.conf: no such file or directory',
    'resolv.conf: no such file or directory',
    'nameserver list is empty',
  ],
  async run(facts) {
    const file = await facts.get(kubeletResolvFile);
    const kubelet = await facts.get(kubeletSettings);
    const { value: path, source } = kubelet.resolvConf;
    const problem = (fault: string, error: string): Omit<Problem, 'evidence' | 'remedy'> => ({
      subject: path,
      severity: 'critical',
      summary: `No new pod can start, because the kubelet's ${path} ${fault}`,
      impact: [`new pods stay in ContainerCreating with '${error}'`],
    });

    if (!file) {
      // A copy of a node's files need not have it.
      if (source === 'default' && !kubelet.process)
        return skip(`there is no ${path}, and no running kubelet to read it`);
      return [
        {
          ...problem('does not exist', `open ${path}: no such file or directory`),
          evidence: [settingEvidence(kubelet, 'resolvConf'), { source: path, text: 'no such file' }],
          remedy: await useOtherFile(facts, 'Or start the service that writes the file, such as systemd-resolved.'),
        },
      ];
    }
    const bare = file.nameservers.filter(({ address }) => !address);
    if (bare.length === 0) return [];
    return [
      {
        ...problem('has a nameserver line with no address', 'nameserver list is empty'),
        evidence: bare.map(({ line }) => ({ source: `${path}:${line}`, text: 'nameserver' })),
        remedy: {
          text: 'Delete the line, and correct whatever wrote it. The kubelet needs no restart.',
          commands: [sh`sed -i --follow-symlinks ${'/^\\s*nameserver\\s*$/d'} ${path}`],
        },
      },
    ];
  },
});
