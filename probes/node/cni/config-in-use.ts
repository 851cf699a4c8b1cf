import { Absent } from '../../errors.ts';
import { defineFact, type Facts } from '../../facts.ts';
import type { Evidence } from '../../finding.ts';
import type { Host } from '../../host/host.ts';
import { links } from '../basics.ts';
import { firstExisting, kubeletPresence } from '../installation.ts';
import { mayBeStarting, signsOf } from './agents.ts';
import { cniConfigs, type PodConfig } from './configs.ts';
import { type Agent, multusDaemon, nodenameFileOf, subnetFileOf } from './networks.ts';

/** A config that comes before the network which the node really has. */
export interface Leftover {
  config: PodConfig;
  /** The agent that is gone. A stock or hand-written config needs none. */
  agent?: Agent;
  evidence: Evidence[];
}

export interface ConfigChoice {
  /** The config that pods are meant to get. The runtime uses it unless there are leftovers, or it cannot load any. */
  intended: PodConfig;
  leftovers: Leftover[];
  /** The signs that the intended network is the one that the node has. */
  evidence: Evidence[];
}

/** k3s has flannel built in, and gives it a folder of its own below its data folder. */
export function agentOf({ network: { agent }, path }: PodConfig): Agent | undefined {
  const embedded = agent && path.includes('/agent/etc/cni/net.d/');
  return embedded ? { ...agent, programs: [...agent.programs, 'k3s', 'k3s-server', 'k3s-agent'] } : agent;
}

function agentFilesOf({ network, plugin }: PodConfig): string[] {
  if (plugin.flannel) return [subnetFileOf(plugin)];
  if (plugin.calico) return plugin.calico.nodenameFileOptional ? [] : [nodenameFileOf(plugin)];
  return network.agent?.files ?? [];
}

/** What the network's agent leaves on a node: its file, or for want of one its link. Undefined where it leaves neither. */
async function traceOf(
  host: Host,
  facts: Facts,
  config: PodConfig,
): Promise<(Evidence & { found: boolean }) | undefined> {
  const files = agentFilesOf(config);
  if (files[0] !== undefined) {
    const file = await firstExisting(host, files);
    return { source: file ?? files[0], text: file ? 'exists' : 'does not exist', found: file !== undefined };
  }
  const pattern = config.network.links;
  if (!pattern || !config.network.agent || config.plugin.calico) return undefined;
  const link = (await facts.get(links)).find(({ name }) => pattern.test(name));
  return {
    source: 'links',
    text: link ? `${link.name} exists` : `none is ${config.network.name}'s`,
    found: Boolean(link),
  };
}

/** How surely a config could serve pods: its agent is there, has left a trace, or it needs none. */
interface Claim {
  strength: 'agent' | 'trace' | 'agentless';
  evidence: Evidence[];
}

async function claimOf(host: Host, facts: Facts, config: PodConfig): Promise<Claim | undefined> {
  const agent = agentOf(config);
  if (!agent) {
    const standard = ['bridge', 'ptp'].includes(config.network.name) && !config.stock;
    return standard ? { strength: 'agentless', evidence: [] } : undefined;
  }
  const [signs, trace] = await Promise.all([signsOf(facts, agent), traceOf(host, facts, config)]);
  const traces = trace?.found ? [{ source: trace.source, text: trace.text }] : [];
  if (signs.present) return { strength: 'agent', evidence: [{ source: 'processes', text: signs.text }, ...traces] };
  // A file in /run was written since the boot. Any other may be as old as the node.
  const telling = trace?.found && (!signs.podsKnown || trace.source.includes('/run/'));
  return telling ? { strength: 'trace', evidence: traces } : undefined;
}

async function asLeftover(
  host: Host,
  facts: Facts,
  config: PodConfig,
  rival: PodConfig,
  claim: Claim,
): Promise<Leftover | undefined> {
  if (config.multus?.type === 'multus-shim' && !rival.multus) {
    const { present, podsKnown, text } = await signsOf(facts, multusDaemon);
    if (!present && podsKnown) return { config, agent: multusDaemon, evidence: [{ source: 'processes', text }] };
  }
  const agent = agentOf(config);
  if (!agent) {
    const outranked = config.stock || (claim.strength === 'agent' && ['bridge', 'ptp'].includes(config.network.name));
    return outranked ? { config, evidence: [] } : undefined;
  }
  const [signs, trace] = await Promise.all([signsOf(facts, agent), traceOf(host, facts, config)]);
  if (signs.present || config.network === rival.network) return undefined;
  // An agent's files outlive it, so their presence clears it only while nothing better is known.
  const gone = signs.podsKnown || claim.strength === 'agent' || trace?.found === false;
  if (!gone || (claim.strength === 'agentless' && (await mayBeStarting(facts, agent, config.modifiedAt))))
    return undefined;
  const traces = trace?.found === false ? [{ source: trace.source, text: trace.text }] : [];
  return { config, agent, evidence: [{ source: 'processes', text: signs.text }, ...traces] };
}

/** Rejects with `Absent` where no config gives pods a network. */
export const configChoice = defineFact(async (host, facts): Promise<ConfigChoice> => {
  const { files, selected, settings } = await facts.get(cniConfigs);
  const candidates = files
    .slice(
      Math.max(
        0,
        files.findIndex((file) => file === selected[0]),
      ),
    )
    .flatMap(({ pods }) => pods ?? []);
  const [first] = candidates;
  if (!first) throw new Absent(`${settings.configDir} holds no config for a pod network`);
  // On a workstation, podman's networks are no pod network.
  if (first.stock || /^(cni-podman|nerdctl)/.test(first.plugin.bridge ?? '')) await facts.get(kubeletPresence);

  // CRI-O's named network is a choice that someone made.
  for (const [index, rival] of settings.defaultNetwork ? [] : candidates.entries()) {
    const claim = index > 0 ? await claimOf(host, facts, rival) : undefined;
    if (!claim) continue;
    const before = await Promise.all(
      candidates.slice(0, index).map((config) => asLeftover(host, facts, config, rival, claim)),
    );
    const leftovers = before.filter((leftover) => leftover !== undefined);
    if (leftovers.length === index) return { intended: rival, leftovers, evidence: claim.evidence };
  }
  return { intended: first, leftovers: [], evidence: [] };
});

export const configInUse = defineFact(async (_, facts) => (await facts.get(configChoice)).intended);

/** The config in use, or `Absent` unless it is this network's. */
export async function configOf(facts: Facts, network: 'Calico' | 'flannel'): Promise<PodConfig> {
  const config = await facts.get(configInUse);
  if (config.network.name !== network.toLowerCase()) throw new Absent(`${network} is not in use`);
  return config;
}
