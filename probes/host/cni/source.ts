import type { Stats } from 'node:fs';
import pLimit from 'p-limit';
import { canonical, isAddress } from '../../address.ts';
import { obtain } from '../../memoized.ts';
import { type Format, HEAD_BYTES, readFormat } from '../images/format.ts';
import type { Disk } from '../io/disk.ts';
import { Unchanged } from '../io/unchanged.ts';
import { parseYamlFile } from '../kubelet-files.ts';
import type { Cycle } from '../source.ts';
import { type CniConfigFile, parseCniConfig } from './config.ts';
import { type ApiServerAddress, pluginKubeconfig, proxiedServer, type TokenTimes, tokenTimes } from './kubeconfig.ts';
import { newestSpecOf } from './plugin-spec.ts';
import {
  type CniSettings,
  type ContainerdConfig,
  containerdConfig,
  crioConfig,
  parseTomlFile,
} from './runtime-config.ts';
import { type CniAttachment, type FlannelNetConf, parseAttachment, parseFlannelNetConf } from './state.ts';

const OPEN_FILES = 16;
const MAX_FOLDER_FILES = 100_000;
/** A file is written just after it is made, and making it changes its folder. */
const SETTLED_FOLDER_MS = 5000;

/** An address that host-local has handed out. */
export interface Lease {
  address: string;
  /** The file's name. */
  name: string;
  /** Empty where the file lost its content in a power cut. */
  sandbox: string;
}

export type Dated<T> = T & { modifiedAt: number };

/** Each method gives `undefined`, or an empty list, for a path that does not exist. */
export interface CniFileSource {
  cniConfig(path: string): Promise<CniConfigFile | undefined>;
  containerdCniSettings(path: string): Promise<ContainerdConfig | undefined>;
  crioCniSettings(path: string): Promise<CniSettings | undefined>;
  /** What the kernel would make of a plugin, by its first page. */
  cniPluginFormat(path: string): Promise<Format | undefined>;
  cniLeases(folder: string): Promise<Dated<Lease>[]>;
  cniAttachments(folder: string): Promise<Dated<CniAttachment>[]>;
  flannelNetConf(path: string): Promise<FlannelNetConf | undefined>;
  /** From when and until when a kubeconfig's token is good, and nothing else of it. */
  kubeconfigTokenExpiry(path: string): Promise<TokenTimes | undefined>;
  pluginApiServer(path: string): Promise<ApiServerAddress | undefined>;
  /** The newest version of the CNI specification that a plugin can speak, where its file shows a limit. */
  cniPluginSpec(path: string): Promise<string | undefined>;
  /** Whether the kernel of this release has a module, built in or on disk. `undefined` where no kernel's modules are in sight. */
  hasKernelModule(release: string, name: string): Promise<boolean | undefined>;
}

const versionOf = ({ ino, ctimeMs, size }: Stats): string => `${ino} ${ctimeMs} ${size}`;

/** Reads folders of small files, one for each pod. A file is opened again only when it and its folder have changed. */
function folderReader<T>(
  wanted: (name: string) => boolean,
  parse: (text: string, name: string) => T | undefined,
): (disk: Disk, folder: string) => Promise<Dated<T>[]> {
  type Entry = { version: string; value: Dated<T> | undefined };
  const folders = new Map<string, Map<string, Entry>>();
  const listings = new Map<string, Unchanged>();
  async function list(disk: Disk, folder: string): Promise<Dated<T>[]> {
    const files = (await disk.list(folder)) ?? [];
    if (files.length > MAX_FOLDER_FILES) throw new Error(`${folder} holds more than ${MAX_FOLDER_FILES} files`);
    const names = files.filter((file) => file.isFile() && wanted(file.name)).map(({ name }) => name);
    const [before, now] = [folders.get(folder), new Map<string, Entry>()];
    const read = async (name: string): Promise<Dated<T> | undefined> => {
      const stats = (await disk.locate(`${folder}/${name}`))?.stats;
      if (!stats) return undefined;
      const version = versionOf(stats);
      let entry = before?.get(name);
      if (entry?.version !== version) {
        const text = await disk.text(`${folder}/${name}`);
        const value = text === undefined ? undefined : parse(text, name);
        entry = { version, value: value ? { ...value, modifiedAt: Math.round(stats.mtimeMs) } : undefined };
      }
      now.set(name, entry);
      return entry.value;
    };
    const limit = pLimit(OPEN_FILES);
    const values = await Promise.all(names.sort().map((name) => limit(read, name)));
    folders.set(folder, now);
    return values.filter((value) => value !== undefined);
  }
  return async (disk, folder) => {
    const stats = (await disk.locate(folder))?.stats;
    if (!stats || Date.now() - stats.ctimeMs < SETTLED_FOLDER_MS) return list(disk, folder);
    const keep = obtain(listings, folder, () => new Unchanged()).reading(() => Promise.resolve(versionOf(stats)));
    return keep('', () => list(disk, folder));
  };
}

export function cniFileSource(): (cycle: Cycle) => CniFileSource {
  const leases = folderReader(isAddress, (text, name): Lease => {
    const sandbox = /^[\w.-]{0,128}/.exec(text.trim())?.[0] ?? '';
    return { address: canonical(name), name, sandbox };
  });
  const attachments = folderReader((name) => !name.endsWith('-lo'), parseAttachment);

  const specs = new Map<string, { version: string; spec: string | undefined }>();

  return ({ disk, signal }) => {
    async function read<T>(path: string, parse: (text: string) => T | Promise<T>): Promise<T | undefined> {
      const text = await disk.text(path);
      return text === undefined ? undefined : parse(text);
    }
    return {
      cniConfig: (path) => read(path, (text) => parseCniConfig(path, text)),
      containerdCniSettings: (path) => read(path, (text) => parseTomlFile(path, text, containerdConfig)),
      crioCniSettings: (path) => read(path, (text) => parseTomlFile(path, text, crioConfig)),
      async cniPluginFormat(path) {
        const [found, head] = await Promise.all([disk.locate(path), disk.head(path, HEAD_BYTES)]);
        if (!found || !head) return undefined;
        return readFormat(
          (offset, length) => Promise.resolve(head.subarray(offset, offset + length)),
          found.stats.size,
        );
      },
      cniLeases: (folder) => leases(disk, folder),
      cniAttachments: (folder) => attachments(disk, folder),
      flannelNetConf: (path) => read(path, parseFlannelNetConf),
      kubeconfigTokenExpiry: (path) => read(path, (text) => tokenTimes(parseYamlFile(path, text, pluginKubeconfig))),
      pluginApiServer: (path) => read(path, (text) => proxiedServer(parseYamlFile(path, text, pluginKubeconfig))),
      async cniPluginSpec(path) {
        const found = await disk.locate(path);
        if (!found?.stats.isFile()) return undefined;
        const version = versionOf(found.stats);
        const known = specs.get(path);
        const spec = known?.version === version ? known.spec : await newestSpecOf(found.real, signal);
        specs.set(path, { version, spec });
        return spec;
      },
      async hasKernelModule(release, name) {
        if (await disk.locate(`/sys/module/${name}`)) return true;
        if (!(await disk.list('/lib/modules'))?.length) return undefined;
        const lists = ['builtin', 'dep'].map((list) => disk.text(`/lib/modules/${release}/modules.${list}`));
        return (await Promise.all(lists)).some((text) => text?.includes(`/${name}.ko`));
      },
    };
  };
}
