import { defineCheck, skip } from '../check.ts';
import { cniConfigs } from '../node/cni/configs.ts';
import { networkCondition } from '../node/cni/runtime-settings.ts';
import { sh } from '../shell.ts';
import { NODE_NOT_READY } from './wording.ts';

export const notLoaded = defineCheck({
  id: 'cni.not-loaded',
  title: 'The runtime has loaded the CNI config',
  about:
    'containerd reloads its folder when a file is written, renamed or removed, but not when one is linked or moved in ' +
    "from elsewhere. This check compares a sound config on disk with the runtime's own NetworkReady condition.",
  quietOn: ['a missing or broken config, which other checks report', 'a node with no runtime to ask'],
  symptoms: ['cni plugin not initialized', 'container runtime network not ready', 'NetworkPluginNotReady'],
  async run(facts) {
    const condition = await facts.get(networkCondition);
    if (!condition || condition.status) return [];
    const { settings, selected } = await facts.get(cniConfigs);
    const [file] = selected;
    if (!file || selected.some(({ fault }) => fault)) return skip('there is no sound config to load');
    const nudge = `${settings.configDir}/.reload`;
    return [
      {
        subject: file.path,
        severity: 'critical',
        summary: `${settings.runtime} reports its network as not ready, although ${file.path} is sound`,
        impact: [NODE_NOT_READY],
        evidence: [{ source: `${settings.runtime} status`, text: `NetworkReady=false: ${condition.message}` }],
        remedy: {
          text: `Make ${settings.runtime} read the folder again. If that does not help, its log says why it refuses the config.`,
          commands: [sh`echo > ${nudge} && rm ${nudge}`],
        },
        explainedBy: [{ check: 'cni.agent' }, { check: 'cni.missing-plugin' }],
        probed: true,
      },
    ];
  },
});
