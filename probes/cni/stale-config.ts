import { basename } from 'node:path/posix';
import { defineCheck } from '../check.ts';
import type { Problem } from '../finding.ts';
import { type ConfigChoice, configChoice, type Leftover } from '../node/cni/config-in-use.ts';
import { cniConfigs, type Configs } from '../node/cni/configs.ts';
import { multusDaemon, nodenameFileOf } from '../node/cni/networks.ts';
import { moveAway, PODS_STUCK } from './wording.ts';

function impactOf({ config, agent, evidence }: Leftover): string {
  const subnets = config.plugin.ipam?.rangeSets.flat().map(({ subnet }) => subnet) ?? [];
  if (!agent)
    return `new pods get addresses from ${subnets.join(' and ') || config.name}, which other nodes cannot reach`;
  const file = nodenameFileOf(config.plugin);
  if (!evidence.some(({ source }) => source === file)) return `${PODS_STUCK}, or start with no working network`;
  return `${PODS_STUCK} with 'stat ${file}: no such file or directory: check that the calico/node container is running and has mounted /var/lib/calico/'`;
}

function outranking(winner: Leftover, { intended, leftovers, evidence }: ConfigChoice, configs: Configs): Problem {
  const { runtime } = configs.settings;
  const { path, network, stock, name } = winner.config;
  const kind = winner.agent === multusDaemon ? 'multus' : network.name;
  const paths = leftovers.map(({ config }) => config.path);
  const multus = leftovers.some(({ config, agent }) => config.multus && agent === config.network.agent);
  return {
    subject: path,
    // A hand-written config may be meant to win.
    severity: winner.agent || stock ? 'critical' : 'warning',
    summary: `The ${stock ? `stock ${name}` : `leftover ${kind}`} config ${basename(path)} wins over ${basename(intended.path)}, this node's ${intended.network.name} network`,
    impact: [impactOf(winner)],
    evidence: [
      {
        source: path,
        text: `sorts first, so ${runtime} calls the ${winner.config.plugins[0]?.type ?? kind} plugin for every pod`,
      },
      ...winner.evidence,
      { source: intended.path, text: `is a ${intended.network.name} config, and is never used` },
      ...evidence,
    ],
    remedy: {
      text:
        `Move ${paths.join(' and ')} away. ${runtime} then loads ${basename(intended.path)} by itself. ` +
        `Recreate any pod that got its address from ${basename(path)}.` +
        (multus ? ' Restart Multus on this node, so that it writes a config for the right network.' : '') +
        (winner.agent ? ` If ${winner.agent.name} should run here after all, keep the file and start it.` : ''),
      ...moveAway(paths, configs),
    },
  };
}

export const staleConfig = defineCheck({
  id: 'cni.stale-config',
  title: "The CNI config that wins belongs to the node's pod network",
  about:
    'The runtime takes the first config in name order, and removing a CNI leaves its config behind. ' +
    'A config is a leftover when its agent has no process and no pod on the node, while a later config has its agent ' +
    "or needs none. So is the stock bridge of podman, CRI-O or containerd when it comes before the cluster's config.",
  quietOn: [
    'unused configs that sort after the right one',
    'files renamed to .bak or .cilium_bak, and calico-kubeconfig',
    'Multus, Canal and chained plugins',
    'an agent that is starting or crash-looping',
    "CRI-O's own bridge as the only network, or a network that cni_default_network names",
  ],
  symptoms: [
    'stat /var/lib/calico/nodename: no such file or directory',
    'stat /var/lib/calico/nodename: no such file or directory: check that the calico/node container is running and has mounted /var/lib/calico/',
    'check that the calico/node container is running and has mounted /var/lib/calico/',
    'unable to connect to Cilium daemon',
  ],
  async run(facts) {
    const choice = await facts.get(configChoice);
    const configs = await facts.get(cniConfigs);
    return choice.leftovers.slice(0, 1).map((winner) => outranking(winner, choice, configs));
  },
});
