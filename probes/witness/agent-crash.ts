import { defineCheck, skip } from '../check.ts';
import type { Problem } from '../finding.ts';
import { isRecent } from '../node/age.ts';
import { podName } from '../node/pods/known.ts';
import { sh } from '../shell.ts';
import { agentCrashes, type Crash } from './facts/crashes.ts';
import { aboutError } from './known-errors.ts';
import { counted, sentences } from './wording.ts';

const SUMMARY_LENGTH = 160;

function problemOf({ agent, pod, container, attempt, exitCode, lastWords }: Crash): Problem {
  const refusal = pod.api?.containers.find(({ name }) => name === container)?.refusal?.message;
  const words = refusal === undefined ? (lastWords ?? []) : [refusal];
  const { hint, explainedBy } = aboutError(words.join('\n'));
  // Without the time and the source line that a log puts first.
  const last = words
    .at(-1)
    ?.replace(/^[IWEF]\d{4} .*?\] /, '')
    .slice(-SUMMARY_LENGTH);
  const silence = lastWords ? 'it is empty' : 'it could not be read';
  return {
    subject: `${agent}, container ${container}`,
    severity: 'warning',
    summary: `On this node ${agent} keeps crashing${last === undefined ? '' : `: ${last}`}`,
    impact: [
      agent === 'kube-proxy'
        ? "this node's Service rules no longer follow the cluster, so new Services and moved pods cannot be reached"
        : `whatever ${agent} does for this node's pods is not being done`,
    ],
    evidence: [
      {
        source: `pod ${podName(pod)}, container ${container}`,
        text: `${counted(attempt, 'restart')}; the last run ended with exit code ${exitCode ?? 'unknown'}`,
      },
      ...(words.length > 0 ? words : [silence]).map((text) => ({ source: refusal ? 'the runtime' : 'its log', text })),
    ],
    remedy: {
      text: sentences(
        hint,
        `For its whole log: ${sh`kubectl -n ${pod.namespace} logs ${pod.name} -c ${container} --previous`}`,
      ),
    },
    // That the agent does not run follows from its crash, and does not explain it.
    explainedBy: explainedBy.filter(({ check }) => check !== 'cni.agent'),
    probed: true,
  };
}

export const agentCrash = defineCheck({
  id: 'witness.agent-crash',
  title: "kube-proxy and the pod network's agent stay up",
  about:
    'Reports a container of kube-proxy, the CNI agent or the node-local DNS cache that has ended with an error more ' +
    "than once, with the last errors of its log. It needs the runtime or the API server, and reads the log's file in " +
    '`/var/log/pods`. An agent that runs outside a pod is not seen.',
  quietOn: [
    'an agent that restarted once, or has run well since its crashes',
    'an init container that has done its work',
    'any other pod that crashes',
    'the first two minutes after boot, when agents wait for one another',
  ],
  symptoms: ['failed complete: too many open files', 'Back-off restarting failed container kube-proxy'],
  async run(facts) {
    const crashes = await facts.get(agentCrashes);
    if (crashes.length > 0 && (await isRecent(facts))) return skip('the node has only just started');
    return crashes.map(problemOf);
  },
});
