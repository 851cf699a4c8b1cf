import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { Absent, codeOf, messageOf } from '../errors.ts';

/** The calls of native/sockets.c. A negative result is an errno. */
export interface Native {
  /** `netns` is the descriptor of a network namespace, or -1. */
  open(family: number, type: number, protocol: number, netns: number): number;
  bind(fd: number, address: Buffer): number;
  connect(fd: number, address: Buffer): number;
  name(fd: number, address: Buffer): number;
  setOption(fd: number, level: number, name: number, value: Buffer): number;
  getOption(fd: number, level: number, name: number, value: Buffer): number;
  send(fd: number, data: Buffer, to?: Buffer): number;
  receive(fd: number, data: Buffer, from: Buffer): number;
  watch(fd: number, onReady: () => void): object | number;
  arm(watcher: object, events: number): number;
  close(watcher: object): number;
}

let loaded: Native | undefined;

/** Throws `Absent` in an install that lacks the module. */
export function native(): Native {
  if (loaded) return loaded;
  // The package's own name resolves from the source and from the build alike.
  const require = createRequire(import.meta.url);
  const load: (path: string) => Native = require;
  try {
    return (loaded = load(join(dirname(require.resolve('nodenet/package.json')), 'native/sockets.node')));
  } catch (cause) {
    const why =
      codeOf(cause) === 'MODULE_NOT_FOUND'
        ? "is not built (install nodenet again with a C compiler and Node's headers)"
        : `cannot be loaded (${messageOf(cause)})`;
    throw new Absent(`nodenet's native module ${why}`, { cause });
  }
}
