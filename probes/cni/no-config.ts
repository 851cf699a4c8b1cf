import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import { isRecent } from '../node/age.ts';
import { ownNode } from '../node/cluster.ts';
import { kubeletRuns, mayBeStarting } from '../node/cni/agents.ts';
import { cniConfigs, type Configs } from '../node/cni/configs.ts';
import { networks } from '../node/cni/networks.ts';
import { networkCondition } from '../node/cni/runtime-settings.ts';
import { kubeletPresence } from '../node/installation.ts';
import { NODE_NOT_READY } from './wording.ts';

async function adviceFor(facts: Facts, { settings, elsewhere }: Configs): Promise<string> {
  const { runtime, configDir, defaultNetwork, template, file } = settings;
  if (defaultNetwork)
    return `Install the network named ${defaultNetwork}, or correct cni_default_network in ${file} and restart ${runtime}.`;
  if (elsewhere)
    return `The CNI installs its config in ${elsewhere}. Make it and ${file} name the same folder, then restart ${runtime}.`;
  if (template && (await facts.ifKnown(ownNode))?.podCidrs.length === 0) {
    return `${runtime} writes its config from ${template} once the Node has a podCIDR, and it has none. Have kube-controller-manager allocate one.`;
  }
  return `Install a CNI. If the cluster has one, see why its pod on this node has not written a config to ${configDir}.`;
}

export const noConfig = defineCheck({
  id: 'cni.no-config',
  title: 'The container runtime has a CNI config',
  about:
    "Without a config in the runtime's folder the node stays NotReady. Either no CNI is installed, its pod has not " +
    'started on this node, it writes to another folder than the runtime reads, or CRI-O waits for a network of another name.',
  quietOn: [
    "the first two minutes after a boot or an install, or while a CNI's pod starts",
    "a copy of a node's files that leaves out the CNI's folder",
  ],
  symptoms: [
    'cni plugin not initialized',
    'cni config uninitialized',
    'NetworkReady=false reason:NetworkPluginNotReady',
    'no network config found in',
    'no CNI configuration file in',
    'Has your network provider started?',
  ],
  async run(facts) {
    await facts.get(kubeletPresence);
    const configs = await facts.get(cniConfigs);
    const { settings, files, selected, folderModifiedAt, elsewhere } = configs;
    const { runtime, configDir, defaultNetwork } = settings;
    // Files that are there and cannot be used have checks of their own.
    const wanted = files.filter(({ config }) => !defaultNetwork || config?.name === defaultNetwork);
    if (selected.length > 0 || wanted.length > 0 || (await facts.ifKnown(networkCondition))?.status) return [];
    if (folderModifiedAt === undefined && !elsewhere && !(await facts.get(kubeletRuns))) {
      return skip(`no kubelet is running, and there is no ${configDir}`);
    }
    // On GKE and AKS, and with an unknown CNI, the config comes from a pod that is no agent in the table.
    if (!elsewhere && (await facts.get(kubeletRuns)) && (await isRecent(facts)))
      return skip('the node has only just started');
    for (const { agent } of elsewhere ? [] : networks) {
      if (await mayBeStarting(facts, agent, folderModifiedAt)) return skip('the CNI may still be starting');
    }
    const lack = defaultNetwork ? `no CNI config named ${defaultNetwork}` : 'no CNI config';
    return [
      {
        subject: configDir,
        severity: 'critical',
        summary: `${runtime} finds ${lack} in ${configDir}`,
        impact: [NODE_NOT_READY],
        evidence: [
          {
            source: configDir,
            text: folderModifiedAt === undefined ? 'does not exist' : `holds ${lack} (.conf, .conflist or .json)`,
          },
          ...(elsewhere
            ? [{ source: elsewhere, text: `holds a config, but ${runtime} does not read this folder` }]
            : []),
        ],
        remedy: { text: await adviceFor(facts, configs) },
        // A CNI's agent needs the API server before it writes its config.
        explainedBy: [{ check: 'kubelet.api-server' }, { check: 'proxy.untranslated' }],
      },
    ];
  },
});
