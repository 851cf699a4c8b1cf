import type { Host } from './host.ts';

export type Interceptor = (method: string, args: unknown[]) => Promise<unknown>;

/* eslint-disable @typescript-eslint/consistent-type-assertions -- the one place that treats all Host methods alike */

/** A Host whose every method is answered by `answer`. */
export function hostFrom(answer: Interceptor): Host {
  const method = (_: object, name: string | symbol): unknown =>
    name === 'then' || typeof name === 'symbol' ? undefined : (...args: unknown[]) => answer(name, args);
  return new Proxy({}, { get: method }) as Host;
}

export async function callHost(host: Host, method: string, args: unknown[]): Promise<unknown> {
  return (host[method as keyof Host] as (...args: unknown[]) => Promise<unknown>)(...args);
}
