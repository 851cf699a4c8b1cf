import * as z from 'zod';
import { Absent, messageOf, NotRecorded } from '../errors.ts';
import { obtain } from '../memoized.ts';
import type { Machine } from './host.ts';
import { hostFrom } from './intercept.ts';
import { callHost } from './io/call.ts';

const answer = z.object({ value: z.unknown().optional(), absent: z.string().optional(), error: z.string().optional() });
const answers = z.record(z.string(), answer);

/** What a Host returned in each round, by call: `text("/etc/resolv.conf")`. */
export const recording = z.object({ baseline: answers, main: answers });
export type Recording = z.infer<typeof recording>;

const sortedKeys = (_: string, value: unknown): unknown =>
  typeof value === 'object' && value !== null && !Array.isArray(value)
    ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
    : value;

/** The name depends neither on the order of keys nor on optional arguments that are left out. */
function callName(method: string, args: unknown[]): string {
  const given = args.slice(0, args.findLastIndex((arg) => arg !== undefined && arg !== null) + 1);
  return `${method}(${JSON.stringify(given, sortedKeys).slice(1, -1)})`;
}

/** Older releases named a call by its arguments just as they were passed. */
function renamed(call: string): string {
  const [, method = '', args = ''] = /^(\w+)\((.*)\)$/s.exec(call) ?? [];
  try {
    return callName(method, z.array(z.unknown()).parse(JSON.parse(`[${args}]`)));
  } catch {
    return call;
  }
}

/** Passes each call on to `machine` once, and writes its answer into `into`. A repeated call gets the same answer, as it will in a replay. */
export function recordingMachine(machine: Machine, into: Recording): Machine {
  return {
    open(signal, round = 'main') {
      const host = machine.open(signal, round);
      const asked = new Map<string, Promise<unknown>>();
      return hostFrom((method, args) => {
        const call = callName(method, args);
        return obtain(asked, call, async () => {
          try {
            const value = await callHost(host, method, args);
            into[round][call] = { value };
            return value;
          } catch (error) {
            into[round][call] = error instanceof Absent ? { absent: error.message } : { error: messageOf(error) };
            throw error;
          }
        });
      });
    },
  };
}

/** Answers from a recording, and touches nothing. */
export function replayMachine(from: Recording): Machine {
  return {
    open(_signal, round = 'main') {
      const held = new Map(Object.entries(from[round]).map(([call, it]) => [renamed(call), it]));
      return hostFrom((method, args) => {
        // A method may have gained optional arguments since the recording.
        const calls = [...args.keys(), args.length].reverse().map((count) => callName(method, args.slice(0, count)));
        const found = calls.map((call) => held.get(call)).find(Boolean);
        if (!found) return Promise.reject(new NotRecorded(`the snapshot does not hold ${callName(method, args)}`));
        if (found.absent !== undefined) return Promise.reject(new Absent(found.absent));
        return found.error === undefined ? Promise.resolve(found.value) : Promise.reject(new Error(found.error));
      });
    },
  };
}
