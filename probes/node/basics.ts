import { defineFact } from '../facts.ts';

export const clock = defineFact((host) => host.clock());
export const identity = defineFact((host) => host.identity());
export const links = defineFact((host) => host.links());
export const neighbours = defineFact((host) => host.neighbours());
export const listeners = defineFact((host) => host.listeners());

/** Known programs anywhere on the machine, those in pods included. */
export const processes = defineFact((host) => host.processes());

/** Known programs in the node's own network namespace. */
export const hostProcesses = defineFact(async (_, facts) =>
  (await facts.get(processes)).filter((process) => process.hostNetwork),
);
