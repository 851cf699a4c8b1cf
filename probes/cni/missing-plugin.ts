import { defineCheck, skip } from '../check.ts';
import type { Problem } from '../finding.ts';
import { kubeletRuns, mayBeStarting } from '../node/cni/agents.ts';
import { agentOf, configInUse } from '../node/cni/config-in-use.ts';
import { type RuntimeSettings, runtimeSettings } from '../node/cni/runtime-settings.ts';
import { kubeletPresence } from '../node/installation.ts';
import { sh } from '../shell.ts';
import { type PluginFile, pluginFiles } from './facts/plugin-files.ts';
import { PODS_STUCK } from './wording.ts';

function notFound(missing: PluginFile[], { runtime, pluginDirs, file }: RuntimeSettings): Problem {
  const [folder = ''] = pluginDirs;
  const types = missing.map(({ type }) => type);
  const movable = missing.flatMap(({ type, elsewhere }) =>
    // The runtime refuses a type that is a path, and the link would be made outside the folder.
    elsewhere && !type.includes('/') ? [{ from: elsewhere, to: `${folder}/${type}` }] : [],
  );
  const absent = missing.filter(({ elsewhere }) => !elsewhere).map(({ type }) => type);
  const advice = [
    movable.length > 0 &&
      `Link the installed plugins into ${folder}. For good, make ${file} and the CNI's installer name the same folder, and restart ${runtime}.`,
    absent.length > 0 &&
      `Install ${absent.join(', ')} in ${folder}: the standard plugins come from the containernetworking plugins package, a CNI's own from its pod on this node.`,
  ];
  return {
    subject: folder,
    severity: 'critical',
    summary: `${runtime} looks for CNI plugins in ${pluginDirs.join(', ')}, where ${types.join(', ')} cannot be found`,
    impact: [`${PODS_STUCK} with 'failed to find plugin "${types[0] ?? ''}" in path [${pluginDirs.join(' ')}]'`],
    evidence: missing.map(({ type, neededBy, elsewhere }) => ({
      source: neededBy,
      text: `needs ${type}, which is ${elsewhere ? `installed as ${elsewhere}` : 'not installed'}`,
    })),
    remedy: {
      text: advice.filter(Boolean).join(' '),
      commands:
        movable.length > 0 ? [sh`mkdir -p ${folder}`, ...movable.map(({ from, to }) => sh`ln -sfn ${from} ${to}`)] : [],
      undo: movable.map(({ to }) => sh`rm ${to}`),
    },
  };
}

export const missingPlugin = defineCheck({
  id: 'cni.missing-plugin',
  title: 'Every plugin that the CNI config calls is where the runtime looks',
  about:
    "Each plugin, its IPAM, flannel's and Multus's delegates and containerd's loopback must be in the runtime's plugin " +
    'folders. containerd loads a config without looking, so the node stays Ready. CRI-O passes over such a config, and may fall back to its own bridge.',
  quietOn: [
    'the folders of k3s, MicroK8s, GKE and OpenShift',
    'absolute symlinks, which resolve on the node',
    'plugins that only an unused config calls',
    "a copy of a node's files that leaves out the plugins",
  ],
  symptoms: ['failed to find plugin "…" in path', 'failed to find plugin', 'Error validating CNI config'],
  async run(facts) {
    await facts.get(kubeletPresence);
    const { plugins, folderExists } = await facts.get(pluginFiles);
    const settings = await facts.get(runtimeSettings);
    const missing = plugins.filter(({ found }) => !found);
    if (missing.length === 0) return [];
    if (!missing.some(({ elsewhere }) => elsewhere)) {
      const config = await facts.get(configInUse);
      if (!folderExists && !(await facts.get(kubeletRuns)))
        return skip(`no kubelet is running, and there is no ${settings.pluginDirs.join(' or ')}`);
      const onlyItsOwn = missing.every(({ type }) => type.startsWith(config.plugin.type));
      if (onlyItsOwn && (await mayBeStarting(facts, agentOf(config), config.modifiedAt)))
        return skip('the CNI may still be installing its plugin');
    }
    return [notFound(missing, settings)];
  },
});
