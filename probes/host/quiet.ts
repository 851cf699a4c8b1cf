// Views of a machine that send nothing: for a pass between two cycles, and for rules that are only supposed.
import { NotRecorded } from '../errors.ts';
import type { Host, Machine } from './host.ts';
import { hostFrom } from './intercept.ts';
import { callHost } from './io/call.ts';

/** What these give is the work of real traffic, and so says nothing about other rules than those it met. */
const showsTraffic = new Set<string>([
  'askKubelet',
  'lookUp',
  'knock',
  'askDns',
  'sendSizes',
  'stuckSockets',
  'trackedConnections',
  'rulePackets',
] satisfies (keyof Host)[]);

/** These objects change slowly. Pods do not, and an old list of them is worse than none. */
const lastingObjects = new Set<string>([
  'apiServiceAddress',
  'apiNode',
  'apiNodePage',
  'apiServerService',
  'apiDnsService',
] satisfies (keyof Host)[]);

/** The last answer to each call of one cycle. */
export type Answers = Map<string, Promise<unknown>>;

const keyOf = (method: string, args: unknown[]): string => JSON.stringify([method, args]);

/** `answer` takes the calls that it wants, and gives `undefined` for the others. */
export function overlaid(
  machine: Machine,
  answer: (method: string, args: unknown[], host: Host) => Promise<unknown> | undefined,
): Machine {
  return {
    open(signal, round) {
      const host = machine.open(signal, round);
      return hostFrom((method, args) => answer(method, args, host) ?? callHost(host, method, args));
    },
  };
}

/** Checks go on without probes as they do with an old snapshot that holds none. */
export function withoutTraffic(machine: Machine, why: string): Machine {
  return overlaid(machine, (method) => (showsTraffic.has(method) ? Promise.reject(new NotRecorded(why)) : undefined));
}

export function keepingAnswers(machine: Machine, into: Answers): Machine {
  return overlaid(machine, (method, args, host) => {
    const answer = callHost(host, method, args);
    into.set(keyOf(method, args), answer);
    return answer;
  });
}

/** The machine as an earlier cycle saw it, as far as that cycle looked. */
export function asAnswered(machine: Machine, answers: Answers): Machine {
  return overlaid(machine, (method, args) => answers.get(keyOf(method, args)));
}

/** Reads the node itself, sends no probe, and takes what it needs of the API server from the last cycle. */
export function betweenCycles(machine: Machine, last: Answers): Machine {
  const why = 'it is asked only once a cycle';
  return overlaid(withoutTraffic(machine, why), (method, args) => {
    if (!method.startsWith('api')) return undefined;
    const lasts = lastingObjects.has(method) || (method === 'apiEndpoints' && args[2] === false);
    return (lasts ? last.get(keyOf(method, args)) : undefined) ?? Promise.reject(new NotRecorded(why));
  });
}
