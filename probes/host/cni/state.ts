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
  /** Whether the plugins gave it a default route. */
  hasDefaultRoute?: boolean;
  /** The links on the node's side: the bridge, if any, and the veth. */
  links: string[];
  hostPorts: { port: number; protocol: string; address?: string }[];
}

/** What flanneld is told about the cluster's network. Its backend's settings can hold a key. */
export interface FlannelNetConf {
  networks: string[];
  /** The backend's type, such as `vxlan`. */
  backend?: string;
}

export function fromJson<T>(text: string, schema: z.ZodType<T>): T | undefined {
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
      routes: z.array(z.object({ dst: z.string().optional() })).nullish(),
    }),
  })
  .transform(({ containerId, networkName, cniArgs, capabilityArgs, result }): CniAttachment => {
    const { K8S_POD_NAMESPACE: namespace, K8S_POD_NAME: name } = Object.fromEntries(cniArgs ?? []);
    return {
      sandbox: containerId,
      network: networkName,
      pod: namespace && name && namespace !== name ? `${namespace}/${name}` : undefined,
      addresses: (result.ips ?? []).map(({ address }) => canonical(addressOf(address))),
      hasDefaultRoute: result.routes?.some(({ dst }) => dst?.endsWith('/0')),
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
  .object({
    Network: cidr,
    IPv6Network: cidr,
    Backend: struct({ type: z.string().max(20) })
      .optional()
      .catch(undefined),
  })
  .transform(({ Network, IPv6Network, Backend }) => ({
    networks: [Network, IPv6Network].filter((it) => it !== undefined),
    backend: Backend?.type,
  }));

export const parseFlannelNetConf = (text: string): FlannelNetConf | undefined => fromJson(text, netConf);
