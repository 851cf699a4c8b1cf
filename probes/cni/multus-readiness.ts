import { basename, dirname } from 'node:path/posix';
import { defineCheck, skip } from '../check.ts';
import { defineFact } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { mayBeStarting } from '../node/cni/agents.ts';
import { agentOf, configInUse } from '../node/cni/config-in-use.ts';
import { cniConfigs, withoutHostMount } from '../node/cni/configs.ts';
import { multusDaemon } from '../node/cni/networks.ts';
import { firstExisting } from '../node/installation.ts';
import { PODS_STUCK } from './wording.ts';

const awaitedFile = defineFact(async (host, facts) => {
  const path = (await facts.get(configInUse)).multus?.multus?.readinessFile;
  return path === undefined || (await firstExisting(host, [path, withoutHostMount(path)]))
    ? undefined
    : withoutHostMount(path);
});

/** The config of Multus's default network, where it names one by a path that the node has too, and that cannot be used. */
const lostNetwork = defineFact(async (host, facts): Promise<{ path: string; fault: string } | undefined> => {
  const [{ multus }, { files, settings }] = await Promise.all([facts.get(configInUse), facts.get(cniConfigs)]);
  const named = multus?.multus?.clusterNetwork ?? '';
  if (!/^\/.*\.(conf|conflist|json)$/.test(named) || multus?.multus?.delegates[0]) return undefined;
  // The daemon's /host/etc/cni/net.d is the runtime's folder, wherever that is.
  const beside = files.find((file) => basename(file.path) === basename(named));
  if (beside) return beside.fault === undefined ? undefined : { path: beside.path, fault: beside.fault };
  const path = withoutHostMount(named);
  if (multus?.type === 'multus-shim' && path === named && dirname(path) !== settings.configDir) return undefined;
  const config = await host.cniConfig(path);
  if (config && 'plugins' in config) return undefined;
  return { path, fault: config?.fault ?? 'does not exist' };
});

function noDefaultNetwork({ path, fault }: { path: string; fault: string }, source: string): Problem {
  return {
    subject: path,
    severity: 'critical',
    summary: `Multus hands every pod to the default network in ${path}, which ${fault}`,
    impact: [PODS_STUCK],
    evidence: [
      { source, text: 'names that file as its clusterNetwork' },
      { source: path, text: fault },
    ],
    remedy: {
      text: "Recreate the default network's pod on this node, which writes that file. If that network was replaced, recreate Multus's pod instead.",
    },
  };
}

export const multusReadiness = defineCheck({
  id: 'cni.multus-readiness',
  title: 'The files that Multus needs exist',
  about:
    "With readinessindicatorfile set, Multus holds every pod back until the default network's agent has written that file. It also reads that network's config anew for every pod, so none starts once that is gone or broken.",
  quietOn: [
    'Multus without a readinessindicatorfile',
    "a path as the daemon's container sees it, under /host",
    'an agent that is starting',
  ],
  symptoms: [
    'still waiting for readinessindicatorfile',
    'have you checked that your default network is ready?',
    'failed to get clusterNetwork',
  ],
  async run(facts) {
    const config = await facts.get(configInUse);
    if (!config.multus) return skip('Multus is not in use');
    const path = await facts.get(awaitedFile);
    const lost = path === undefined ? await facts.get(lostNetwork) : undefined;
    if (path === undefined && !lost) return [];
    // A default network whose config is in /run is not known until it has started.
    if (await mayBeStarting(facts, agentOf(config) ?? multusDaemon, config.modifiedAt))
      return skip('the default network is still starting');
    if (path === undefined) return lost ? [noDefaultNetwork(lost, config.path)] : [];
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
