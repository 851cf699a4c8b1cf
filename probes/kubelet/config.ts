import { defineCheck } from '../check.ts';
import type { Problem } from '../finding.ts';
import { kubeletPresence } from '../node/installation.ts';
import { kubeletConfigFiles } from '../node/kubelet/settings.ts';

export const config = defineCheck({
  id: 'kubelet.config',
  title: 'The kubelet can load its config files',
  about:
    'The kubelet reads its config only as it starts, so a bad edit or a deleted file can lie unnoticed until the next ' +
    'restart. The check reports a file that is missing or is not YAML, and a network setting of the wrong type. It ' +
    'is a warning while the kubelet still runs, and critical when it does not.',
  quietOn: [
    'JSON, CRLF line ends, a byte order mark and comments',
    'Keys that nodenet does not know',
    'A kubelet with flags only',
  ],
  symptoms: ['failed to load kubelet config file', 'failed to merge kubelet configs'],
  async run(facts) {
    const { process } = await facts.get(kubeletPresence);
    return (await facts.get(kubeletConfigFiles)).flatMap(({ path, config }): Problem[] => {
      if (config && !('invalid' in config)) return [];
      const fault = config?.invalid ?? `${path} does not exist`;
      return [
        {
          subject: path,
          severity: process ? 'warning' : 'critical',
          summary: `The kubelet ${process ? 'will not start again' : 'cannot start'}: ${fault}`,
          impact: [`the node is NotReady and its port is closed${process ? ' after the next restart' : ''}`],
          evidence: [{ source: path, text: fault }],
          remedy: {
            text: "Correct or restore the file. On a kubeadm node, 'kubeadm upgrade node phase kubelet-config' writes it anew.",
          },
        },
      ];
    });
  },
});
