import { dirname, resolve } from 'node:path/posix';
import { canonical, isAddress, isUnspecified } from '../../address.ts';
import { defineFact } from '../../facts.ts';
import type { Host } from '../../host/host.ts';
import type { KubeletConfig } from '../../host/kubelet-files.ts';
import type { Process } from '../../host/processes.ts';
import { distribution, firstExisting, kubeletPresence } from '../installation.ts';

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
  /** Its main config file. */
  configFile: string | undefined;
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
  /** From `--node-ip`. */
  nodeIps: string[];
  hostnameOverride: string | undefined;
  kubeconfig: string | undefined;
  /** The API server's URL in its kubeconfig. */
  server: string | undefined;
}

// What kubeadm's and the packages' units put on the command line.
const environmentFiles = ['/var/lib/kubelet/kubeadm-flags.env', '/etc/default/kubelet', '/etc/sysconfig/kubelet'];

// MicroK8s writes its flags with the snap's variables.
const expandSnap = (value: string): string =>
  value
    .replace(/\$\{?SNAP_DATA\}?/, '/var/snap/microk8s/current')
    .replace(/\$\{?SNAP_COMMON\}?/, '/var/snap/microk8s/common');

interface Flags {
  /** These are all of its flags, so it reads no file that they do not name. */
  complete: boolean;
  values: (name: string) => string[];
}

/** The running kubelet's flags, else those that it would start with. */
const kubeletFlags = defineFact(async (host, facts): Promise<Flags> => {
  const { process } = await facts.get(kubeletPresence);
  const { kubeletFlagFile, programs } = await facts.get(distribution);
  const fromFile = kubeletFlagFile === undefined ? undefined : await host.kubeletFlagFile(kubeletFlagFile);
  const flags = [...(fromFile ?? []), ...(process?.flags ?? [])];
  const complete = flags.length > 0;
  if (!process && programs.length === 0) {
    for (const path of environmentFiles) flags.push(...((await host.kubeletFlagFile(path)) ?? []));
  }
  return { complete, values: (name) => flags.filter(([key]) => key === name).map(([, value]) => expandSnap(value)) };
});

/** The kubelet walks its drop-in folder in name order, subfolders included. */
async function dropIns(host: Host, folder: string): Promise<string[]> {
  const found = ((await host.directory(folder)) ?? []).map(async ({ name, kind }) => {
    const path = `${folder}/${name}`;
    if (kind === 'directory') return dropIns(host, path);
    return name.endsWith('.conf') ? [path] : [];
  });
  return (await Promise.all(found)).flat();
}

/** The main config file and its drop-ins, each overriding those before it. A flag can name one that is gone. */
export const kubeletConfigFiles = defineFact(async (host, facts) => {
  const { complete, values } = await facts.get(kubeletFlags);
  const defaults = await facts.get(distribution);
  const main = values('config').at(-1) ?? (complete ? undefined : await firstExisting(host, defaults.kubeletConfigs));
  const folder = values('config-dir').at(-1) ?? (complete ? undefined : defaults.kubeletConfigDir);
  const paths = [...(main ? [main] : []), ...(folder ? await dropIns(host, resolve('/', folder)) : [])];
  return Promise.all(
    paths.map(async (path) => ({ path, main: path === main, config: await host.kubeletConfig(path) })),
  );
});

const commaList = (value: string): string[] => value.split(',').filter(Boolean);

/** The kubelet's settings in effect: flags, then drop-ins, then the config file, then defaults. */
export const kubeletSettings = defineFact(async (host, facts): Promise<Kubelet> => {
  const { process } = await facts.get(kubeletPresence);
  const defaults = await facts.get(distribution);
  const { complete, values } = await facts.get(kubeletFlags);
  const flag = (name: string): string | undefined => values(name).at(-1);
  const files = await facts.get(kubeletConfigFiles);
  const configs = files.flatMap(({ path, config }) => {
    if (config && 'invalid' in config) throw new Error(config.invalid);
    return config ? [{ path, config }] : [];
  });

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
  // A relative path in a config file is relative to that file.
  function pathSetting(
    name: string,
    key: (config: KubeletConfig) => string | undefined,
    fallback = '',
  ): Setting<string> {
    const { value, source } = setting(name, String, key, fallback);
    return { value: value && resolve('/', dirname(source), value), source };
  }
  const socket = (name: string, key: (config: KubeletConfig) => string | undefined): string | undefined =>
    setting(name, String, key, '').value.replace(/^unix:\/\//, '') || undefined;

  const certificate = pathSetting('tls-cert-file', (config) => config.tlsCertFile, defaults.servingCertificate);
  const kubeconfig = flag('kubeconfig') ?? (await firstExisting(host, defaults.kubeconfigs));
  return {
    process,
    settingsKnown: (complete || configs.length > 0) && configs.length === files.length,
    configFile: files.find(({ main }) => main)?.path,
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
    resolvConf: pathSetting('resolv-conf', (config) => config.resolvConf, '/etc/resolv.conf'),
    tlsCertFile: { ...certificate, value: certificate.value || undefined },
    serverTlsBootstrap: setting(
      'rotate-server-certificates',
      (text) => /^(1|t|true)$/i.test(text),
      (config) => config.serverTLSBootstrap,
      false,
    ),
    maxPods: setting('max-pods', Number, (config) => config.maxPods || undefined, 110),
    runtimeSocket: socket('container-runtime-endpoint', (config) => config.containerRuntimeEndpoint),
    imageSocket: socket('image-service-endpoint', (config) => config.imageServiceEndpoint),
    certDir: flag('cert-dir') ?? defaults.kubeletCertDir,
    // 0.0.0.0 and :: only choose a family.
    nodeIps: commaList(flag('node-ip') ?? '')
      .filter((address) => isAddress(address) && !isUnspecified(address))
      .map(canonical),
    hostnameOverride: flag('hostname-override') || undefined,
    kubeconfig,
    // It is only a fallback, so an unreadable kubeconfig must not cost the other settings.
    server: kubeconfig === undefined ? undefined : await host.kubeconfigServer(kubeconfig).catch(() => undefined),
  };
});
