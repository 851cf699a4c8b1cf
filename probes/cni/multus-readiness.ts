import { defineCheck, skip } from '../check.ts';
import { defineFact } from '../facts.ts';
import { mayBeStarting } from '../node/cni/agents.ts';
import { agentOf, configInUse } from '../node/cni/config-in-use.ts';
import { withoutHostMount } from '../node/cni/configs.ts';
import { multusDaemon } from '../node/cni/networks.ts';
import { firstExisting } from '../node/installation.ts';
import { PODS_STUCK } from './wording.ts';

const awaitedFile = defineFact(async (host, facts) => {
  const path = (await facts.get(configInUse)).multus?.multus?.readinessFile;
  return path === undefined || (await firstExisting(host, [path, withoutHostMount(path)]))
    ? undefined
    : withoutHostMount(path);
});

export const multusReadiness = defineCheck({
  id: 'cni.multus-readiness',
  title: 'The file that Multus waits for exists',
  about:
    "With readinessindicatorfile set, Multus holds every pod back until the default network's agent has written that file.",
  quietOn: [
    'Multus without a readinessindicatorfile',
    "a path as the daemon's container sees it, under /host",
    'an agent that is starting',
  ],
  symptoms: ['still waiting for readinessindicatorfile', 'have you checked that your default network is ready?'],
  async run(facts) {
    const config = await facts.get(configInUse);
    if (!config.multus) return skip('Multus is not in use');
    const path = await facts.get(awaitedFile);
    if (path === undefined) return [];
    // A default network whose config is in /run is not known until it has started.
    if (await mayBeStarting(facts, agentOf(config) ?? multusDaemon, config.modifiedAt))
      return skip('the default network is still starting');
    return [
      {
        subject: path,
        severity: 'critical',
        summary: `Multus waits for ${path}, which does not exist`,
        impact: [`${PODS_STUCK} with 'still waiting for readinessindicatorfile'`],
        evidence: [{ source: config.path, text: `"readinessindicatorfile": "${path}"` }],
        remedy: {
          text: "Get the default network's agent running on this node, or correct readinessindicatorfile in Multus's settings.",
        },
        explainedBy: [{ check: 'cni.agent' }, { check: 'cni.flannel-subnet' }, { check: 'cni.calico-nodename' }],
      },
    ];
  },
});
