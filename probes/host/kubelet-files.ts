import { parseAllDocuments } from 'yaml';
import * as z from 'zod';
import { messageOf } from '../errors.ts';
import { recalled } from '../memoized.ts';
import { decodeText } from '../text.ts';
import type { Disk } from './io/disk.ts';
import type { Process } from './processes.ts';
import { keptFlags } from './processes.ts';
import { kubeletFlags } from './programs.ts';
import type { Cycle } from './source.ts';

const optional = <T>(schema: z.ZodType<T>): z.ZodType<T | undefined> =>
  schema.nullish().transform((value) => value ?? undefined);

const kubeletConfig = z
  .object({
    address: optional(z.string()),
    port: optional(z.int()),
    clusterDNS: optional(z.array(z.string())),
    clusterDomain: optional(z.string()),
    resolvConf: optional(z.string()),
    containerRuntimeEndpoint: optional(z.string()),
    imageServiceEndpoint: optional(z.string()),
    tlsCertFile: optional(z.string()),
    serverTLSBootstrap: optional(z.boolean()),
    maxPods: optional(z.int()),
  })
  .partial();

export type KubeletConfig = z.infer<typeof kubeletConfig>;

const kubeconfig = z.object({
  'current-context': optional(z.string()).optional(),
  contexts: z.array(z.object({ name: z.string(), context: z.object({ cluster: z.string() }) })).nullish(),
  clusters: z.array(z.object({ name: z.string(), cluster: z.object({ server: z.string() }) })).nullish(),
});

/** Each method gives `undefined` for a file that does not exist. */
export interface KubeletFileSource {
  /** `invalid` says why the kubelet could not load it either. */
  kubeletConfig(path: string): Promise<KubeletConfig | { invalid: string } | undefined>;
  /** A file with a flag on each line, as MicroK8s keeps, or one that sets variables to flags, as systemd reads. */
  kubeletFlagFile(path: string): Promise<Process['flags'] | undefined>;
  /** The URL of a kubeconfig's API server, and nothing else of it. */
  kubeconfigServer(path: string): Promise<string | undefined>;
}

/** Kubernetes reads only the first. */
const firstDocument = recalled(8, (text: string): unknown => {
  const [first] = parseAllDocuments(text, { uniqueKeys: false, logLevel: 'error', version: '1.1' });
  if (first?.errors[0]) throw first.errors[0];
  return first?.toJS();
});

/** Parses YAML or JSON that may hold secrets: the parser's own message would quote the text. */
export function parseYamlFile<T>(path: string, text: string, schema: z.ZodType<T>): T {
  let document: unknown;
  try {
    document = firstDocument(text);
  } catch (cause) {
    const line = z.object({ linePos: z.array(z.object({ line: z.number() })) }).safeParse(cause).data?.linePos[0]?.line;
    throw new Error(`${path} is not valid YAML${line === undefined ? '' : ` at line ${line}`}`, { cause });
  }
  const { data, error } = schema.safeParse(document ?? {});
  if (error) throw new Error(`${path} has an unexpected value for ${error.issues[0]?.path.join('.') || 'its content'}`);
  return data;
}

/** Go's YAML reader also takes UTF-16, which PowerShell writes, and a lone CR as a line end. */
export async function readYamlText(disk: Disk, path: string): Promise<string | undefined> {
  const bytes = await disk.read(path);
  return bytes && decodeText(bytes).replace(/\r\n?/g, '\n');
}

export function kubeletFileSource({ disk }: Cycle): KubeletFileSource {
  return {
    async kubeletConfig(path) {
      const text = await readYamlText(disk, path);
      try {
        return text === undefined ? undefined : parseYamlFile(path, text, kubeletConfig);
      } catch (error) {
        return { invalid: messageOf(error) };
      }
    },
    async kubeletFlagFile(path) {
      const text = (await disk.text(path))?.replace(/^[ \t]*([#;].*|\w+[ \t]*=)|["']|\\$/gm, '');
      return text === undefined ? undefined : keptFlags(text.split(/\s+/).filter(Boolean), kubeletFlags);
    },
    async kubeconfigServer(path) {
      const config = parseYamlFile(path, (await readYamlText(disk, path)) ?? '', kubeconfig);
      const current = config.contexts?.find(({ name }) => name === config['current-context'])?.context.cluster;
      const cluster = config.clusters?.find(({ name }) => name === current) ?? config.clusters?.[0];
      // A URL can carry a password.
      return cluster?.cluster.server.replace(/\/\/[^/]*@/, '//');
    },
  };
}
