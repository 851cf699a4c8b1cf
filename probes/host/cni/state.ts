// What the runtime and the plugins leave on disk, cut down: a cached result embeds the whole config.
import * as z from 'zod';
import { addressOf, canonical, isCidr } from '../../address.ts';
import { struct } from './config.ts';

/** A sandbox's place on a network, from libcni's cache of results. */
export interface CniAttachment {
  sandbox: string;
  network: string;
  /** namespace/name. podman's and nerdctl's containers have no namespace. */
  pod?: string;
  addresses: string[];
  /** The links on the node's side: the bridge, if any, and the veth. */
  links: string[];
  hostPorts: { port: number; protocol: string; address?: string }[];
}

/** What flanneld is told about the cluster's network. Its backend's settings can hold a key. */
export interface FlannelNetConf {
  networks: string[];
}

function fromJson<T>(text: string, schema: z.ZodType<T>): T | undefined {
  try {
    return schema.safeParse(JSON.parse(text)).data;
  } catch {
    return undefined;
  }
}

const portMapping = struct({ hostPort: z.int(), protocol: z.string(), hostIP: z.string() });

const attachment = z
  .object({
    containerId: z.string(),
    networkName: z.string(),
    cniArgs: z.array(z.tuple([z.string(), z.string()])).nullish(),
    capabilityArgs: z.object({ portMappings: z.array(portMapping).nullish() }).nullish(),
    result: z.object({
      interfaces: z.array(z.object({ name: z.string(), sandbox: z.string().optional() })).nullish(),
      ips: z.array(z.object({ address: z.string().refine(isCidr) })).nullish(),
    }),
  })
  .transform(({ containerId, networkName, cniArgs, capabilityArgs, result }): CniAttachment => {
    const { K8S_POD_NAMESPACE: namespace, K8S_POD_NAME: name } = Object.fromEntries(cniArgs ?? []);
    return {
      sandbox: containerId,
      network: networkName,
      pod: namespace && name && namespace !== name ? `${namespace}/${name}` : undefined,
      addresses: (result.ips ?? []).map(({ address }) => canonical(addressOf(address))),
      hostPorts: (capabilityArgs?.portMappings ?? []).flatMap(({ hostPort, protocol = 'tcp', hostIP }) =>
        hostPort ? [{ port: hostPort, protocol: protocol.toLowerCase(), address: hostIP || undefined }] : [],
      ),
      links: (result.interfaces ?? []).filter(({ sandbox }) => !sandbox).map(({ name: link }) => link),
    };
  });

/** A file that is half written, or of another format, gives nothing. */
export const parseAttachment = (text: string): CniAttachment | undefined => fromJson(text, attachment);

const cidr = z.string().refine(isCidr).optional();
const netConf = z
  .object({ Network: cidr, IPv6Network: cidr })
  .transform(({ Network, IPv6Network }) => ({ networks: [Network, IPv6Network].filter((it) => it !== undefined) }));

export const parseFlannelNetConf = (text: string): FlannelNetConf | undefined => fromJson(text, netConf);

export const kubeconfigTokens = z.object({
  'current-context': z.string().nullish(),
  contexts: z.array(z.object({ name: z.string(), context: z.object({ user: z.string().nullish() }) })).nullish(),
  users: z.array(z.object({ name: z.string(), user: z.object({ token: z.string().nullish() }).nullish() })).nullish(),
});

// The bound is the last second that a Date can hold.
const claims = z.object({ exp: z.number().min(0).max(8.64e12) });

/** The `exp` claim of the current user's token. A certificate, or a token of the old kind, has none. */
export function tokenExpiry(config: z.infer<typeof kubeconfigTokens>): number | undefined {
  const current = config.contexts?.find(({ name }) => name === config['current-context'])?.context.user;
  const user = config.users?.find(({ name }) => name === current) ?? config.users?.[0];
  const payload = Buffer.from(user?.user?.token?.split('.')[1] ?? '', 'base64url').toString();
  const seconds = fromJson(payload, claims)?.exp;
  return seconds === undefined ? undefined : seconds * 1000;
}
