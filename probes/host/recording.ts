import * as z from 'zod';
import { Absent, messageOf } from '../errors.ts';
import type { Machine } from './host.ts';
import { callHost, hostFrom } from './intercept.ts';

const answer = z.object({ value: z.unknown().optional(), absent: z.string().optional(), error: z.string().optional() });
const answers = z.record(z.string(), answer);

/** What a Host returned in each round, by call: `text("/etc/resolv.conf")`. */
export const recording = z.object({ baseline: answers, main: answers });
export type Recording = z.infer<typeof recording>;

function callName(method: string, args: unknown[]): string {
  return `${method}(${JSON.stringify(args).slice(1, -1)})`;
}

/** Passes every call on to `machine`, and writes its answer into `into`. */
export function recordingMachine(machine: Machine, into: Recording): Machine {
  return {
    open(signal, round = 'main') {
      const host = machine.open(signal, round);
      return hostFrom(async (method, args) => {
        const call = callName(method, args);
        try {
          const value = await callHost(host, method, args);
          into[round][call] = { value };
          return value;
        } catch (error) {
          into[round][call] = error instanceof Absent ? { absent: error.message } : { error: messageOf(error) };
          throw error;
        }
      });
    },
  };
}

/** Answers from a recording, and touches nothing. */
export function replayMachine(from: Recording): Machine {
  return {
    open: (_signal, round = 'main') =>
      hostFrom((method, args) => {
        const call = callName(method, args);
        const { value, absent, error } = from[round][call] ?? { error: `the snapshot does not hold ${call}` };
        if (absent !== undefined) return Promise.reject(new Absent(absent));
        return error === undefined ? Promise.resolve(value) : Promise.reject(new Error(error));
      }),
  };
}
