import type { Host } from './host.ts';
import type { NetworkSource } from './net/source.ts';

export type Interceptor = (method: string, args: unknown[]) => Promise<unknown>;

/* eslint-disable @typescript-eslint/consistent-type-assertions -- the one place that treats all Host methods alike */

/** A Host whose every method is answered by `answer`. */
export function hostFrom(answer: Interceptor): Host {
  const method = (_: object, name: string | symbol): unknown =>
    name === 'then' || typeof name === 'symbol' ? undefined : (...args: unknown[]) => answer(name, args);
  return new Proxy({}, { get: method }) as Host;
}

/** The network of another namespace, such as a pod's. `netns` is the path of its file on the node. */
export function namespaceOf(host: Host, netns: string): NetworkSource {
  return hostFrom((method, args) => host.inNamespace(netns, method, ...args));
}
