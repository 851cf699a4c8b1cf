import { basename } from 'node:path/posix';
import { addressOf, bitsOf, canonical, familyOf, isCidr, networkOf, prefixOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Problem } from '../finding.ts';
import type { CniPlugin } from '../host/cni/config.ts';
import { mayBeStarting, signsOf } from '../node/cni/agents.ts';
import { agentOf, configChoice } from '../node/cni/config-in-use.ts';
import { cniConfigs, type ConfigFile, type Configs } from '../node/cni/configs.ts';
import { kubeletPresence } from '../node/installation.ts';
import { moveAway, NODE_NOT_READY, PODS_STUCK } from './wording.ts';

/** Only these are known to give the keys the types that the Host expects. */
const strictPlugins = ['bridge', 'ptp', 'macvlan', 'ipvlan', 'flannel', 'calico'];

const NO_SUBNET = 'gives host-local no subnet';

const hasHostBits = (cidr: string): boolean => canonical(addressOf(cidr)) !== addressOf(networkOf(cidr));

function pluginFault(plugin: CniPlugin): string | undefined {
  const { type, ipam, flannel } = plugin;
  if (!strictPlugins.includes(type)) return undefined;
  const badKey = plugin.badKey ?? flannel?.delegate.badKey;
  if (badKey) return `gives the ${type} plugin an unusable "${badKey}"`;
  if (flannel || ipam?.type !== 'host-local') return undefined;
  const hostRoute = ipam.routes.find(hasHostBits);
  if (hostRoute) return `gives pods a route to ${hostRoute}, which has host bits set: write ${networkOf(hostRoute)}`;
  if (ipam.rangeSets.length === 0) return NO_SUBNET;
  const subnets = ipam.rangeSets
    .flat()
    .map(({ subnet }) => subnet)
    .filter(isCidr);
  const tiny = subnets.find((subnet) => prefixOf(subnet) > bitsOf(familyOf(subnet)) - 2);
  if (tiny) return `gives host-local the subnet ${tiny}, which is too small to hold a pod`;
  const skewed = subnets.find(hasHostBits);
  return skewed && `gives host-local the subnet ${skewed}, which has host bits set: write ${networkOf(skewed)}`;
}

/** What the runtime loads without complaint, and then fails on for each pod. */
function lateFault({ config, pods }: ConfigFile, isFirst: boolean): string | undefined {
  if (!config) return undefined;
  if (isFirst && !pods) return 'has no plugin that gives pods an interface';
  const maker = isFirst ? pods?.plugin : undefined;
  if (maker && ['bridge', 'ptp'].includes(maker.type) && maker.ipam?.type === undefined)
    return `gives the ${maker.type} plugin no "ipam" with a "type", so pods get no address`;
  if (!/^[a-z0-9][\w.-]*$/i.test(config.name))
    return config.name ? 'has a "name" with characters that CNI does not allow' : 'has no "name"';
  return (pods ?? config).plugins.map(pluginFault).find(Boolean);
}

function unusable(file: ConfigFile, fault: string, configs: Configs, next: ConfigFile | undefined): Problem {
  const { runtime } = configs.settings;
  const name = basename(file.path);
  return {
    subject: file.path,
    severity: 'critical',
    summary: `The CNI config ${name} ${fault}`,
    impact: [file.fault ? NODE_NOT_READY : PODS_STUCK],
    evidence: [
      { source: file.path, text: fault },
      ...(next ? [{ source: next.path, text: `is sound, but ${runtime} does not fall back to it` }] : []),
    ],
    remedy: next
      ? {
          text: `Correct ${name}, or move it away so that ${runtime} uses ${basename(next.path)}.`,
          ...moveAway([file.path], configs),
        }
      : { text: `Correct ${file.path}. If a CNI's pod wrote it, correct that CNI's settings and restart the pod.` },
  };
}

export const invalidConfig = defineCheck({
  id: 'cni.invalid-config',
  title: 'The runtime and the plugins can use the CNI config',
  about:
    'containerd loads the first file and tries no other when that one is broken: by bad JSON, a byte order mark, a list ' +
    'in a file not named .conflist, or a dangling link. CRI-O passes over such files, and fails only when none is left. ' +
    'A config that loads can still fail for every pod, with no name, a value of the wrong type or a bad subnet.',
  quietOn: [
    'broken files that sort after the one in use',
    'broken files that CRI-O passes over',
    'CRLF line endings, and keys in another case',
    'a list whose plugins are in a folder named after the network',
  ],
  symptoms: [
    'cni plugin not initialized',
    'cni config load failed',
    'failed to load CNI config',
    'invalid cni config',
    'error parsing configuration',
    'failed to find network info for sandbox',
    'missing network name',
    'Network has host bits set',
    'no IP ranges specified',
    'failed to load netconf',
  ],
  async run(facts) {
    await facts.get(kubeletPresence);
    const configs = await facts.get(cniConfigs);
    const { files, selected } = configs;
    const choice = await facts.ifKnown(configChoice);
    const [first] = selected;
    const unfinished = first && lateFault(first, true) === NO_SUBNET;
    // kube-router installs its config without a subnet, and adds the node's once it runs.
    if (unfinished && (await mayBeStarting(facts, first.pods?.network.agent, first.modifiedAt)))
      return skip('the CNI is still starting');
    const tried = selected.length > 0 ? selected : files.filter(({ fault }) => fault);
    // A config whose agent is not on the node is a leftover, and pods must not be moved onto it.
    const fallbacks: ConfigFile[] = [];
    for (const file of files) {
      if (!file.pods || file.pods.stock || lateFault(file, true)) continue;
      const agent = agentOf(file.pods);
      const signs = agent && (await signsOf(facts, agent));
      if (!signs || signs.present || !signs.podsKnown) fallbacks.push(file);
    }
    return tried.flatMap((file, index) => {
      const fault = file.fault ?? lateFault(file, index === 0);
      if (!fault || choice?.leftovers.some(({ config }) => config.path === file.path)) return [];
      const next = fallbacks.find((other) => other !== file);
      return [unusable(file, fault, configs, selected.length > 0 ? next : undefined)];
    });
  },
});
