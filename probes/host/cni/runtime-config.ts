// The runtimes' TOML configs, cut down to their CNI settings: the rest can hold registry passwords.
import * as z from 'zod';

export interface CniSettings {
  configDir?: string;
  pluginDirs?: string[];
  /** containerd: how many configs it loads. 0 is all of them. */
  maxConfigs?: number;
  /** containerd writes a config from this template once the node has a pod range. */
  template?: string;
  internalLoopback?: boolean;
  /** CRI-O: the name of the one network that it will use. */
  defaultNetwork?: string;
}

export interface ContainerdConfig {
  version: number;
  imports: string[];
  /** Present whenever the file has a section for the CRI plugin, even one that says nothing of CNI. */
  cni?: CniSettings;
}

const path = z
  .string()
  .transform((value) => value || undefined)
  .optional();

const criSection = z
  .object({
    cni: z
      .object({
        conf_dir: path,
        bin_dir: path,
        bin_dirs: z.array(z.string()).optional(),
        max_conf_num: z.int().optional(),
        conf_template: path,
        use_internal_loopback: z.boolean().optional(),
      })
      .default({}),
  })
  .transform(({ cni }): CniSettings => ({
    configDir: cni.conf_dir,
    pluginDirs: cni.bin_dir === undefined ? cni.bin_dirs : [cni.bin_dir],
    maxConfigs: cni.max_conf_num,
    template: cni.conf_template,
    internalLoopback: cni.use_internal_loopback,
  }))
  .optional();

export const containerdConfig = z
  .object({
    version: z.int().default(1),
    imports: z.array(z.string()).default([]),
    plugins: z
      .object({ cri: criSection, 'io.containerd.grpc.v1.cri': criSection, 'io.containerd.cri.v1.runtime': criSection })
      .default({}),
  })
  .transform(({ version, imports, plugins }): ContainerdConfig => {
    // Each version of the format has its own name for the section, and ignores the others.
    const byVersion = [plugins.cri, plugins['io.containerd.grpc.v1.cri']];
    return {
      version,
      imports,
      cni: version >= 3 ? plugins['io.containerd.cri.v1.runtime'] : byVersion[Math.max(version, 1) - 1],
    };
  });

const crioNetwork = z.object({
  network_dir: path,
  plugin_dirs: z.array(z.string()).optional(),
  cni_default_network: z.string().optional(),
});

export const crioConfig = z
  .object({ crio: z.object({ network: crioNetwork.default({}) }).prefault({}) })
  .transform(({ crio: { network } }): CniSettings => ({
    configDir: network.network_dir,
    pluginDirs: network.plugin_dirs,
    defaultNetwork: network.cni_default_network,
  }));

export async function parseTomlFile<T>(file: string, text: string, schema: z.ZodType<T>): Promise<T> {
  const { parse, TomlError } = await import('smol-toml');
  let document: unknown;
  try {
    document = parse(text.replace(/^\uFEFF/, ''), { integersAsBigInt: 'asNeeded' });
  } catch (error) {
    // eslint-disable-next-line preserve-caught-error -- the parser's error quotes the text
    throw new Error(`${file} is not valid TOML${error instanceof TomlError ? ` at line ${error.line}` : ''}`);
  }
  const { data, error } = schema.safeParse(document);
  if (error) throw new Error(`${file} has an unexpected value for ${error.issues[0]?.path.join('.') ?? 'its content'}`);
  return data;
}
