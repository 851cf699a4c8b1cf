// CNI configs, read as libcni and the plugins read them, and cut down to the keys that checks use.
import * as z from 'zod';
import { isAddress, isCidr } from '../../address.ts';

export interface CniRange {
  /** A CIDR, or Calico's `usePodCidr` or `usePodCidrIPv6`. */
  subnet: string;
  start?: string;
  end?: string;
  gateway?: string;
}

export interface CniIpam {
  type?: string;
  dataDir?: string;
  /** A pod gets one address from each set. */
  rangeSets: CniRange[][];
  routes: string[];
}

export interface CniPlugin {
  type: string;
  /** A key whose value has a type or form that the well-known plugins refuse. Its other keys are then left out. */
  badKey?: string;
  mtu?: number;
  ipam?: CniIpam;
  bridge?: string;
  isGateway?: boolean;
  /** The bridge plugin gives each pod a default route, whatever the IPAM's routes are. */
  isDefaultGateway?: boolean;
  /** The file with which it calls the API server. */
  kubeconfig?: string;
  forceAddress?: boolean;
  ipMasq?: boolean;
  flannel?: { subnetFile?: string; delegate: CniPlugin };
  calico?: {
    nodename?: string;
    nodenameFile?: string;
    nodenameFileOptional?: boolean;
    requireMtuFile?: boolean;
    kubeconfig?: string;
    usesEtcd: boolean;
  };
  multus?: { delegates: CniConfig[]; clusterNetwork?: string; readinessFile?: string };
}

export interface CniConfig {
  name: string;
  /** The version of the CNI specification that the plugins are asked to speak. */
  version?: string;
  plugins: CniPlugin[];
}

/** `fault` says why libcni refuses the file, and never quotes it. */
export type CniConfigFile = CniConfig | { fault: string };

const record = z.record(z.string(), z.unknown());

/** Go fills a struct's fields from keys in any case, and takes null for a missing key. */
export function struct<Shape extends z.ZodRawShape>(
  shape: Shape,
): z.ZodPreprocess<z.ZodObject<{ -readonly [Key in keyof Shape]: z.ZodOptional<Shape[Key]> }>> {
  const names = new Map(Object.keys(shape).map((name) => [name.toLowerCase(), name]));
  const respell = (raw: Record<string, unknown>): Record<string, unknown> =>
    Object.fromEntries(
      Object.entries(raw)
        .filter(([, value]) => value !== null)
        .map(([key, value]) => [names.get(key.toLowerCase()) ?? key, value]),
    );
  return z.preprocess(
    (raw) => (record.safeParse(raw).success ? respell(record.parse(raw)) : raw),
    z.object(shape).partial(),
  );
}

const text = z.string();
const texts = z.array(text);
const address = text.refine((value) => value === '' || isAddress(value));
const rangeKeys = {
  subnet: text.refine((value) => isCidr(value) || /^usePodCidr(IPv6)?$/i.test(value)),
  rangeStart: address,
  rangeEnd: address,
  gateway: address,
};
const range = struct(rangeKeys);
const hostLocal = struct({
  ...rangeKeys,
  dataDir: text,
  ranges: z.array(z.array(range)),
  routes: z.array(struct({ dst: text.refine(isCidr) })),
});

/** The keys that libcni itself decodes. */
const header = struct({
  type: text,
  name: text,
  cniVersion: text,
  capabilities: z.record(text, z.boolean().nullable()),
  ipam: struct({ type: text }),
  dns: struct({ nameservers: texts, domain: text, search: texts, options: texts }),
});

const options = struct({
  mtu: z.int(),
  bridge: text,
  isGateway: z.boolean(),
  isDefaultGateway: z.boolean(),
  forceAddress: z.boolean(),
  ipMasq: z.boolean(),
  subnetFile: text,
  delegate: record,
  nodename: text,
  nodename_file: text,
  nodename_file_optional: z.boolean(),
  require_mtu_file: z.boolean(),
  kubernetes: struct({ kubeconfig: text }),
  kubeconfig: text,
  datastore_type: text,
  etcd_endpoints: text,
  delegates: z.array(record),
  clusterNetwork: text,
  readinessindicatorfile: text,
});

const keyOf = (error: z.ZodError): string => error.issues[0]?.path.join('.') ?? '';

function toRanges({ subnet, rangeStart, rangeEnd, gateway }: z.infer<typeof range>): CniRange[] {
  if (subnet === undefined) return [];
  return [{ subnet, start: rangeStart || undefined, end: rangeEnd || undefined, gateway: gateway || undefined }];
}

function toPlugin(type: string, raw: unknown): CniPlugin {
  const ipamType = header.safeParse(raw).data?.ipam?.type;
  const ipam: CniIpam = { type: ipamType || undefined, rangeSets: [], routes: [] };
  // flannel hands its `ipam` on to host-local, whatever it leaves out.
  if (ipamType === 'host-local' || type === 'flannel') {
    const { data, error } = struct({ ipam: hostLocal }).safeParse(raw);
    if (error) return { type, ipam, badKey: keyOf(error) };
    const { dataDir, ranges = [], routes = [], ...single } = data.ipam ?? {};
    ipam.dataDir = dataDir || undefined;
    ipam.rangeSets = [[single], ...ranges].map((set) => set.flatMap(toRanges)).filter((set) => set.length > 0);
    ipam.routes = routes.flatMap(({ dst }) => dst ?? []);
  }
  const { data, error } = options.safeParse(raw);
  if (error) return { type, ipam, badKey: keyOf(error) };
  const { delegate = {}, delegates = [] } = data;
  return {
    type,
    ipam,
    mtu: data.mtu || undefined,
    bridge: data.bridge || undefined,
    isGateway: data.isDefaultGateway || data.isGateway,
    isDefaultGateway: data.isDefaultGateway,
    kubeconfig: data.kubernetes?.kubeconfig || data.kubeconfig || undefined,
    forceAddress: data.forceAddress,
    ipMasq: data.ipMasq,
    ...(type === 'flannel' && {
      flannel: {
        subnetFile: data.subnetFile || undefined,
        delegate: toPlugin(text.catch('bridge').parse(delegate.type), { ...delegate, delegate: null, ipam: null }),
      },
    }),
    ...(type === 'calico' && {
      calico: {
        nodename: data.nodename || undefined,
        nodenameFile: data.nodename_file || undefined,
        nodenameFileOptional: data.nodename_file_optional,
        requireMtuFile: data.require_mtu_file,
        kubeconfig: data.kubernetes?.kubeconfig || undefined,
        usesEtcd: data.datastore_type ? data.datastore_type !== 'kubernetes' : Boolean(data.etcd_endpoints),
      },
    }),
    ...(type.startsWith('multus') && {
      multus: {
        delegates: delegates
          .map((inner) => ('plugins' in inner ? fromList(inner) : fromSingle(inner)))
          .filter((config) => 'plugins' in config),
        clusterNetwork: data.clusterNetwork || undefined,
        readinessFile: data.readinessindicatorfile || undefined,
      },
    }),
  };
}

const versionOf = (given: string | undefined): string | undefined => given?.slice(0, 12) || undefined;

function fromSingle(raw: unknown): CniConfigFile {
  const { data, error } = header.safeParse(raw);
  if (error)
    return {
      fault: keyOf(error) ? `has a "${String(error.issues[0]?.path[0])}" of the wrong type` : 'is not a JSON object',
    };
  if (data.type)
    return { name: data.name ?? '', version: versionOf(data.cniVersion), plugins: [toPlugin(data.type, raw)] };
  const isList = record.safeParse(raw).data?.plugins !== undefined;
  return { fault: isList ? 'holds a list of plugins, which only a .conflist file may' : 'has no "type"' };
}

const list = z.object({ name: text, cniVersion: text.optional(), plugins: z.array(z.unknown()).min(1).optional() });

/** A list may name no plugin: newer runtimes also take them from a folder named after the network. */
function fromList(raw: unknown): CniConfigFile {
  const { data, error } = list.safeParse(raw);
  if (error) return { fault: keyOf(error) ? `has no usable "${keyOf(error)}"` : 'is not a JSON object' };
  const plugins: CniPlugin[] = [];
  for (const entry of data.plugins ?? []) {
    const single = fromSingle(entry);
    if ('fault' in single) return { fault: `has a plugin (number ${plugins.length + 1}) that ${single.fault}` };
    plugins.push(...single.plugins);
  }
  return { name: data.name, version: versionOf(data.cniVersion), plugins };
}

function couldContinue(start: string): boolean {
  try {
    JSON.parse(start);
    return true;
  } catch (error) {
    return new RegExp(`^SyntaxError: (Unexpected end|.* at position ${start.length}\\b)`).test(String(error));
  }
}

/** The parser's message quotes the text and often gives no position, so the fault is found by halving. */
function syntaxFault(json: string): string {
  if (json.trim() === '') return 'is empty';
  if (json.startsWith('\uFEFF')) return 'starts with a byte order mark, which JSON does not allow';
  if (couldContinue(json)) return 'ends in the middle of its JSON';
  let [good, bad] = [0, json.length];
  while (bad - good > 1) {
    const middle = (good + bad) >> 1;
    if (couldContinue(json.slice(0, middle))) good = middle;
    else bad = middle;
  }
  return `is not valid JSON at line ${json.slice(0, good).split('\n').length}`;
}

/** Only a file named `.conflist` is read as a list. */
export function parseCniConfig(path: string, json: string): CniConfigFile {
  let raw: unknown;
  try {
    raw = JSON.parse(json);
  } catch {
    return { fault: syntaxFault(json) };
  }
  return path.endsWith('.conflist') ? fromList(raw) : fromSingle(raw);
}
