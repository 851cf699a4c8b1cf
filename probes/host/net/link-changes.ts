import type { NativeSocket } from '../native-socket.ts';
import { subscribe } from './netlink.ts';

/** Links, and the addresses of IPv4 and of IPv6. */
const GROUPS = [1, 5, 9];

/**
 * Returns a function whose result changes whenever the kernel has told of a change to a link or an address of the
 * agent's own namespace. It tells of some changes to a link that is down only when that comes up.
 * A hash of the links would not do, because it would hold their counters and timers.
 */
export function linkVersion(): () => Promise<string> {
  let socket: NativeSocket | undefined;
  let version = 0;
  return async () => {
    // Nothing ever waits on this socket, so it does not keep the process from ending.
    const opened = socket ?? (await subscribe('route', GROUPS, { signal: new AbortController().signal }));
    if (opened !== (socket ??= opened)) opened.close();
    if (socket.discard()) version++;
    return String(version);
  };
}
