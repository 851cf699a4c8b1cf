import { basename, dirname, resolve } from 'node:path/posix';
import { defineFact, type Facts } from '../../facts.ts';
import type { CniSettings } from '../../host/cni/runtime-config.ts';
import type { RuntimeStatus } from '../../host/cri/objects.ts';
import type { Host } from '../../host/host.ts';
import type { Process } from '../../host/processes.ts';
import { hostProcesses } from '../basics.ts';
import { ownNode } from '../cluster.ts';
import { defaultDistribution } from '../distributions.ts';
import { distribution, firstExisting } from '../installation.ts';
import { kubeletSettings } from '../kubelet/settings.ts';
import { runtimeStatus } from '../runtime.ts';

const MAX_IMPORTS = 100;

export type RuntimeName = 'containerd' | 'CRI-O' | 'cri-dockerd';

/** Where the container runtime looks for CNI configs and plugins. */
export interface RuntimeSettings extends CniSettings {
  runtime: RuntimeName;
  configDir: string;
  pluginDirs: string[];
  /** The file that holds, or would hold, these settings. */
  file: string;
}

type Found = CniSettings & { file: string };

const programOf = { 'CRI-O': 'crio', 'cri-dockerd': 'cri-dockerd', containerd: 'containerd' } as const;
// Docker runs a containerd of its own, so containerd comes last.
const runtimes = ['CRI-O', 'cri-dockerd', 'containerd'] as const;

const valuesOf = (process: Process | undefined, ...names: string[]): string[] =>
  (process?.flags ?? []).filter(([name]) => names.includes(name)).map(([, value]) => value);

function overlay(base: Found, over: CniSettings, file: string): Found {
  const set = Object.entries(over).filter(([, value]) => value !== undefined);
  return set.length === 0 ? base : { ...base, ...Object.fromEntries(set), file };
}

async function identify(host: Host, facts: Facts): Promise<RuntimeName> {
  const bySocket = (socket = ''): RuntimeName | undefined => runtimes.find((name) => socket.includes(programOf[name]));
  const running = await facts.get(hostProcesses);
  const { runtimeSockets, containerdConfig } = await facts.get(distribution);
  const traces = [...runtimeSockets, containerdConfig, '/etc/crio/crio.conf', '/etc/crio/crio.conf.d'];
  return (
    bySocket((await facts.ifKnown(kubeletSettings))?.runtimeSocket) ??
    runtimes.find((name) => running.some(({ program }) => program === programOf[name])) ??
    bySocket((await firstExisting(host, traces)) ?? runtimeSockets[0]) ??
    'containerd'
  );
}

async function expand(host: Host, pattern: string): Promise<string[]> {
  if (!pattern.includes('*')) return [pattern];
  const { default: picomatch } = await import('picomatch');
  const matches = picomatch(basename(pattern), { dot: true });
  const paths: string[] = [];
  for (const folder of await expand(host, dirname(pattern))) {
    const entries = (await host.directory(folder)) ?? [];
    paths.push(...entries.filter(({ name }) => matches(name)).map(({ name }) => `${folder}/${name}`));
  }
  return paths;
}

async function fromContainerd(host: Host, file: string, release = ''): Promise<Found> {
  const main = await host.containerdCniSettings(file);
  if (!main) return { file };
  const builtIn = {
    file,
    configDir: defaultDistribution.cniConfigDirs[0],
    pluginDirs: defaultDistribution.cniPluginDirs,
  };
  // Before 2.0, an import that has the CRI plugin's section replaces all of it. 2.x also reads the older formats.
  const merges = main.version >= 3 || /^containerd:\/\/v?(?![01]\.)\d/.test(release);
  let settings: Found = builtIn;
  const files = new Set([file]);
  for (const path of files) {
    const config = path === file ? main : await host.containerdCniSettings(path);
    if (config?.cni) settings = overlay(merges ? settings : builtIn, config.cni, path);
    for (const pattern of config?.imports ?? []) {
      for (const found of await expand(host, resolve(dirname(path), pattern))) files.add(found);
    }
    if (files.size > MAX_IMPORTS) throw new Error(`${file} imports more than ${MAX_IMPORTS} files`);
  }
  return settings;
}

function fromStatus(cni: NonNullable<RuntimeStatus['cni']>, file: string): Found {
  return {
    file,
    configDir: cni.confDir,
    pluginDirs: cni.binDirs.length > 0 ? cni.binDirs : undefined,
    maxConfigs: cni.maxConfNum,
    template: cni.confTemplate,
    internalLoopback: cni.useInternalLoopback,
  };
}

async function fromCrio(host: Host, process: Process | undefined): Promise<Found> {
  const main = valuesOf(process, 'config', 'c').at(-1) ?? '/etc/crio/crio.conf';
  const folder = valuesOf(process, 'config-dir', 'd').at(-1) ?? '/etc/crio/crio.conf.d';
  const dropIns = ((await host.directory(folder)) ?? []).filter(({ kind }) => kind !== 'directory');
  let settings: Found = { file: main };
  for (const path of [main, ...dropIns.map(({ name }) => `${folder}/${name}`)]) {
    settings = overlay(settings, (await host.crioCniSettings(path)) ?? {}, path);
  }
  return settings;
}

function fromFlags(process: Process | undefined): CniSettings {
  const pluginDirs = valuesOf(process, 'cni-plugin-dir', 'cni-bin-dir').flatMap((list) => list.split(','));
  return {
    configDir: valuesOf(process, 'cni-config-dir', 'cni-conf-dir').at(-1),
    pluginDirs: pluginDirs.length > 0 ? pluginDirs : undefined,
    defaultNetwork: valuesOf(process, 'cni-default-network').at(-1),
  };
}

export async function processOf(facts: Facts, runtime: RuntimeName): Promise<Process | undefined> {
  const running = await facts.get(hostProcesses);
  return running.find(({ program, parent }) => program === programOf[runtime] && parent !== 'dockerd');
}

/** What the runtime says of itself, else its flags and files, else the distribution's defaults. */
export const runtimeSettings = defineFact(async (host, facts): Promise<RuntimeSettings> => {
  const runtime = await identify(host, facts);
  const defaults = await facts.get(distribution);
  const process = await processOf(facts, runtime);
  let found: Found = { file: `the flags of ${runtime}` };
  if (runtime === 'CRI-O') found = await fromCrio(host, process);
  if (runtime === 'containerd') {
    const file = resolve('/', valuesOf(process, 'config', 'c').at(-1) ?? defaults.containerdConfig);
    const loaded = (await facts.ifKnown(runtimeStatus))?.cni;
    found = loaded
      ? fromStatus(loaded, file)
      : await fromContainerd(host, file, (await facts.ifKnown(ownNode))?.containerRuntimeVersion);
  }
  found = overlay(found, fromFlags(process), `the flags of ${runtime}`);

  const usual = async (paths: string[]): Promise<string> => (await firstExisting(host, paths)) ?? paths.at(-1) ?? '/';
  return {
    ...found,
    runtime,
    configDir: resolve('/', found.configDir ?? (await usual(defaults.cniConfigDirs))),
    pluginDirs: (found.pluginDirs ?? [await usual(defaults.cniPluginDirs)]).map((folder) => resolve('/', folder)),
  };
});

export const networkCondition = defineFact(async (_, facts) =>
  (await facts.get(runtimeStatus)).conditions.find(({ type }) => type === 'NetworkReady'),
);
