import type { Disk } from './io/disk.ts';

export interface LiveOptions {
  hostRoot: string;
  /** Read the firewall's tables and sets whole, as a snapshot needs them. */
  whole?: boolean;
}

/** What the live sources share during one cycle. */
export interface Cycle {
  options: LiveOptions;
  /** Aborts when the cycle ends or passes its deadline. */
  signal: AbortSignal;
  /** The file of the network namespace that is read. Without it, that is the agent's own. */
  netns?: string;
  /** The file of the user namespace that owns it, for a user who is not root. */
  userns?: string;
  /** Reads a file of that namespace below /proc/net through a process in it, which spares a child process. */
  glimpse?: (path: string) => Promise<string | undefined>;
  /** The node's files. */
  disk: Disk;
  /** The agent's own files. */
  ownDisk: Disk;
}
