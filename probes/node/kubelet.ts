import { dirname, resolve } from 'node:path/posix';
import { Absent } from '../errors.ts';
import { defineFact } from '../facts.ts';
import type { Host } from '../host/host.ts';
import type { KubeletConfig } from '../host/kubelet-files.ts';
import type { Process } from '../host/processes.ts';
import { hostProcesses } from './basics.ts';
import { defaultDistribution, type Distribution, distributions } from './distributions.ts';

export const NOT_A_NODE = 'this machine is not a Kubernetes node: no kubelet process or config was found';

export async function firstExisting(host: Host, paths: string[]): Promise<string | undefined> {
  for (const path of paths) if (await host.status(path)) return path;
  return undefined;
}

/** The distribution that is running, else the one that is installed, else kubeadm. */
export const distribution = defineFact(async (host, facts): Promise<Distribution> => {
  const running = await facts.get(hostProcesses);
  const byProcess = distributions.find(({ programs }) => running.some(({ program }) => programs.includes(program)));
  if (byProcess) return byProcess;
  // The files of a distribution that was removed must not outweigh a kubelet that is running without it.
  const kubeletRuns = running.some(({ program }) => program === 'kubelet');
  for (const candidate of distributions.filter(({ programs }) => !kubeletRuns || programs.length === 0)) {
    if (await firstExisting(host, candidate.markers)) return candidate;
  }
  return defaultDistribution;
});

const embedsKubelet = ['k3s', 'k3s-server', 'k3s-agent', 'kubelite'];

/** Rejects with `Absent` on a machine that is not a node. Whatever dials anything asks for this first. */
export const kubeletPresence = defineFact(async (host, facts): Promise<{ process: Process | undefined }> => {
  const running = await facts.get(hostProcesses);
  const process =
    running.find(({ program }) => program === 'kubelet') ??
    running.find(({ program }) => embedsKubelet.includes(program));
  if (process) return { process };
  const { markers, kubeletConfigs, kubeconfigs } = await facts.get(distribution);
  if (await firstExisting(host, [...markers, ...kubeletConfigs, ...kubeconfigs])) return { process };
  throw new Absent(NOT_A_NODE);
});

/** A setting in effect, and the flag or file that it comes from. */
export interface Setting<T> {
  value: T;
  /** `--flag`, a file's path, or `default`. */
  source: string;
}

export interface Kubelet {
  /** Missing when the kubelet is installed but not running. */
  process: Process | undefined;
  /** Its flags or config were seen. k3s before 1.32 shows neither, so its settings here are only defaults. */
  settingsKnown: boolean;
  address: Setting<string>;
  port: Setting<number>;
  clusterDns: Setting<string[]>;
  clusterDomain: Setting<string>;
  resolvConf: Setting<string>;
  tlsCertFile: Setting<string | undefined>;
  serverTlsBootstrap: Setting<boolean>;
  maxPods: Setting<number>;
  runtimeSocket: string | undefined;
  imageSocket: string | undefined;
  certDir: string;
  nodeIps: string[];
  hostnameOverride: string | undefined;
  /** The API server's URL in its kubeconfig. */
  server: string | undefined;
}

/** The main file and then its drop-ins, each overriding those before it. */
async function readConfigs(
  host: Host,
  main?: string,
  folder?: string,
): Promise<{ path: string; config: KubeletConfig }[]> {
  const dropIns =
    folder === undefined ? [] : ((await host.directory(folder)) ?? []).map(({ name }) => `${folder}/${name}`);
  const paths = [...(main === undefined ? [] : [main]), ...dropIns.filter((path) => path.endsWith('.conf'))];
  const configs = await Promise.all(paths.map(async (path) => ({ path, config: await host.kubeletConfig(path) })));
  return configs.flatMap(({ path, config }) => (config ? [{ path, config }] : []));
}

// MicroK8s writes its flags with the snap's variables.
const expandSnap = (value: string): string =>
  value
    .replace(/\$\{?SNAP_DATA\}?/, '/var/snap/microk8s/current')
    .replace(/\$\{?SNAP_COMMON\}?/, '/var/snap/microk8s/common');

const commaList = (value: string): string[] => value.split(',').filter(Boolean);

/** The kubelet's settings in effect: flags, then drop-ins, then the config file, then defaults. */
export const kubeletSettings = defineFact(async (host, facts): Promise<Kubelet> => {
  const { process } = await facts.get(kubeletPresence);
  const defaults = await facts.get(distribution);
  const fromFile = defaults.kubeletFlagFile === undefined ? [] : await host.kubeletFlagFile(defaults.kubeletFlagFile);
  const flags = [...(fromFile ?? []), ...(process?.flags ?? [])];
  const values = (name: string): string[] =>
    flags.filter(([key]) => key === name).map(([, value]) => expandSnap(value));
  const flag = (name: string): string | undefined => values(name).at(-1);

  // A kubelet whose flags can be seen reads no file that they do not name.
  const visible = flags.length > 0;
  const configs = await readConfigs(
    host,
    visible ? flag('config') : await firstExisting(host, defaults.kubeletConfigs),
    visible ? flag('config-dir') : defaults.kubeletConfigDir,
  );
  function setting<T>(
    name: string,
    parse: (text: string) => T,
    key: (config: KubeletConfig) => T | undefined,
    fallback: T,
  ): Setting<T> {
    const given = flag(name);
    if (given !== undefined) return { value: parse(given), source: `--${name}` };
    const file = configs.findLast(({ config }) => key(config) !== undefined);
    return { value: (file && key(file.config)) ?? fallback, source: file?.path ?? 'default' };
  }
  const socket = (name: string, key: (config: KubeletConfig) => string | undefined): string | undefined =>
    setting(name, String, key, '').value.replace(/^unix:\/\//, '') || undefined;

  const certificate = setting('tls-cert-file', String, (config) => config.tlsCertFile, defaults.servingCertificate);
  const kubeconfig = flag('kubeconfig') ?? (await firstExisting(host, defaults.kubeconfigs));
  return {
    process,
    settingsKnown: visible || configs.length > 0,
    address: setting('address', String, (config) => config.address || undefined, '0.0.0.0'),
    port: setting('port', Number, (config) => config.port || undefined, 10250),
    // The flag may be repeated, and each use may be a list.
    clusterDns: setting(
      'cluster-dns',
      () => values('cluster-dns').flatMap(commaList),
      (config) => config.clusterDNS,
      [],
    ),
    clusterDomain: setting('cluster-domain', String, (config) => config.clusterDomain, ''),
    resolvConf: setting('resolv-conf', String, (config) => config.resolvConf, '/etc/resolv.conf'),
    // A relative path in a config file is relative to that file.
    tlsCertFile: {
      ...certificate,
      value: certificate.value ? resolve('/', dirname(certificate.source), certificate.value) : undefined,
    },
    serverTlsBootstrap: setting(
      'rotate-server-certificates',
      (text) => text === 'true',
      (config) => config.serverTLSBootstrap,
      false,
    ),
    maxPods: setting('max-pods', Number, (config) => config.maxPods || undefined, 110),
    runtimeSocket: socket('container-runtime-endpoint', (config) => config.containerRuntimeEndpoint),
    imageSocket: socket('image-service-endpoint', (config) => config.imageServiceEndpoint),
    certDir: flag('cert-dir') ?? defaults.kubeletCertDir,
    nodeIps: commaList(flag('node-ip') ?? ''),
    hostnameOverride: flag('hostname-override') || undefined,
    // It is only a fallback, so an unreadable kubeconfig must not cost the other settings.
    server: kubeconfig === undefined ? undefined : await host.kubeconfigServer(kubeconfig).catch(() => undefined),
  };
});
