import { defineFact, type Facts } from '../../facts.ts';
import type { Process } from '../../host/processes.ts';
import { graces, isRecent, isWithin } from '../age.ts';
import { clock, processes } from '../basics.ts';
import { kubeletPresence } from '../installation.ts';
import { knownPods, type Pod } from '../pods/known.ts';
import { containers, sandboxes } from '../runtime.ts';
import type { Agent } from './networks.ts';

/** False for a copy of some of a node's files, where a missing process or folder proves nothing. */
export const kubeletRuns = defineFact(
  async (_, facts) => (await facts.ifKnown(kubeletPresence))?.process !== undefined,
);

/** The pods on the host network, as every agent's is, by the API server or else the runtime. Missing when neither tells. */
const hostPods = defineFact(async (_, facts): Promise<Pod[] | undefined> => {
  const { all, byApi } = await facts.get(knownPods);
  if (!byApi && !(await facts.ifKnown(sandboxes))) return undefined;
  return all.filter(({ api, network }) => (byApi ? api : network)?.hostNetwork);
});

export interface AgentSigns {
  /** It runs, or has a pod here that may be starting or crashing. */
  present: boolean;
  running: boolean;
  pod?: Pod;
  /** The node's pods are known, so a missing pod means something. */
  podsKnown: boolean;
  /** One line of evidence. */
  text: string;
}

/** Calico's plugin has the same name as its newer agent, and hangs for minutes when it cannot reach the API server. */
const isPluginCall = ({ program, parent = '' }: Process): boolean =>
  program === 'calico' && /^(containerd|crio|cri-dockerd|multus(-daemon)?)$/.test(parent);

export async function signsOf(facts: Facts, agent: Agent): Promise<AgentSigns> {
  const process = (await facts.get(processes)).find(
    (it) => it.hostNetwork && agent.programs.includes(it.program) && !isPluginCall(it),
  );
  const pods = await facts.get(hostPods);
  const pod = pods?.find(({ name }) => agent.pods.test(name));
  const ofPod = pod ? `, but its pod ${pod.namespace}/${pod.name} is on this node` : ' and has no pod on this node';
  return {
    present: Boolean(process ?? pod),
    running: process !== undefined,
    pod,
    podsKnown: pods !== undefined,
    text: process ? `${agent.name} is running` : `${agent.name} is not running${pods ? ofPod : ''}`,
  };
}

/** Whether the runtime shows that every running container of the pod is past its start. */
async function hasLongRun(facts: Facts, { sandbox }: Pod): Promise<boolean> {
  const [all = [], { now }] = await Promise.all([facts.ifKnown(containers), facts.get(clock)]);
  const running = all.filter(({ sandboxId, state }) => sandboxId === sandbox?.id && state === 'running');
  return running.length > 0 && running.every(({ createdAt }) => !isWithin(graces.start, now, createdAt));
}

/**
 * An agent writes its config first and its other files a little later. That excuses their absence only while
 * the agent is there, or could be: a fresh change with no agent behind it, or one that has long run, is a fault at once.
 */
export async function mayBeStarting(facts: Facts, agent: Agent | undefined, modifiedAt?: number): Promise<boolean> {
  if (!agent || !(await isRecent(facts, modifiedAt))) return false;
  const { present, running, pod, podsKnown } = await signsOf(facts, agent);
  if (running && pod && (await hasLongRun(facts, pod))) return false;
  return present || (!podsKnown && (await facts.get(kubeletRuns)));
}

/** Advice that ends a remedy. `kubectl` is seldom on the node, so this is not one of its commands. */
export function logsOf({ pod }: AgentSigns, agent: string): string {
  return pod ? `kubectl -n ${pod.namespace} logs ${pod.name} --all-containers` : `the log of ${agent} on this node`;
}
