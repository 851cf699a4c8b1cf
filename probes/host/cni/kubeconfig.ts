// A plugin's kubeconfig, cut down to the times of its token and the address of its server.
import * as z from 'zod';
import { fromJson } from './state.ts';

const text = z.string().nullish();

export const pluginKubeconfig = z.object({
  'current-context': text,
  contexts: z.array(z.object({ name: z.string(), context: z.object({ user: text, cluster: text }) })).nullish(),
  users: z.array(z.object({ name: z.string(), user: z.object({ token: text }).nullish() })).nullish(),
  clusters: z
    .array(z.object({ name: z.string(), cluster: z.object({ server: text, 'proxy-url': text }).nullish() }))
    .nullish(),
});
type Kubeconfig = z.infer<typeof pluginKubeconfig>;

/** A certificate, or a token of the old kind, has neither. */
export interface TokenTimes {
  expiresAt?: number;
  notBefore?: number;
}

export interface ApiServerAddress {
  host: string;
  port: number;
}

function current<T extends { name: string }>(
  config: Kubeconfig,
  kind: 'user' | 'cluster',
  entries: T[] | null | undefined,
): T | undefined {
  const wanted = config.contexts?.find(({ name }) => name === config['current-context'])?.context[kind];
  return entries?.find(({ name }) => name === wanted) ?? entries?.[0];
}

// The bound is the last second that a Date can hold.
const time = z
  .number()
  .min(0)
  .max(8.64e12)
  .transform((seconds) => seconds * 1000)
  .optional();
const claims = z.object({ exp: time, nbf: time });

export function tokenTimes(config: Kubeconfig): TokenTimes {
  const token = current(config, 'user', config.users)?.user?.token;
  const { exp, nbf } = fromJson(Buffer.from(token?.split('.')[1] ?? '', 'base64url').toString(), claims) ?? {};
  return { expiresAt: exp, notBefore: nbf };
}

/** Returns the server that is called through the proxy of the environment, so none where the file names its own proxy. */
export function proxiedServer(config: Kubeconfig): ApiServerAddress | undefined {
  const cluster = current(config, 'cluster', config.clusters)?.cluster;
  // Calico puts brackets around an IPv4 address too.
  const [, bracketed, plain, port = '443'] =
    /^https:\/\/(?:\[([\da-f.:]+)\]|([\w.-]+))(?::(\d+))?(?:\/|$)/i.exec(cluster?.server ?? '') ?? [];
  const host = bracketed ?? plain;
  return host === undefined || cluster?.['proxy-url'] ? undefined : { host: host.toLowerCase(), port: Number(port) };
}
