import { Facts } from '../../probes/facts.ts';
import { hostFrom } from '../../probes/host/intercept.ts';
import { callHost } from '../../probes/host/io/call.ts';
import { liveMachine } from '../../probes/host/live.ts';
import { image } from '../../probes/image/index.ts';
import { runCheck } from '../../probes/inspect.ts';
import { apiPod } from '../../probes/host/api/objects.ts';

/** Pods, as the API server would list them, that each want one image and have failed to start it. */
export const podsWanting = (names) =>
  names.map((name, index) =>
    apiPod.parse({
      metadata: { name: `pod-${index}`, namespace: 'shop', uid: `${index}` },
      spec: { containers: [{ name: 'main', image: name }] },
      status: { containerStatuses: [{ name: 'main', state: { waiting: { reason: 'CreateContainerError' } } }] },
    }),
  );

/** One live agent on a host root. Each call of what it returns is a cycle. `replaced` gives the values of Host methods. */
export function agentOn(hostRoot, replaced = {}) {
  const machine = liveMachine({ hostRoot });
  const values = { processes: [], ...replaced };
  return async (use, settings = {}) => {
    const ended = new AbortController();
    const live = machine.open(ended.signal);
    const host = hostFrom(async (method, args) => (method in values ? values[method] : callHost(live, method, args)));
    try {
      return await use(new Facts(host, { nodeName: 'node', ...settings }), host);
    } finally {
      ended.abort();
    }
  };
}

/** One line for each problem of the image checks, and for each reason that one gave. */
export async function imageVerdicts(facts) {
  const results = await Promise.all(image.checks.map((check) => runCheck(check, facts)));
  return results.flatMap(({ id, problems, undecided, passed }) => [
    ...problems.map(({ severity, subject }) => `${id} ${severity} ${subject}`),
    ...[undecided, passed].filter(Boolean).map((reason) => `${id}: ${reason}`),
  ]);
}
