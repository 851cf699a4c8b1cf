import * as z from 'zod';
import { isAddress } from '../probes/address.ts';

export const PORT = 20260;

const text = z.string('must be text').min(1, 'must not be empty');
export const address = z.string('must be an IP address').refine(isAddress, 'must be an IP address');

const wholeNumber = (least: number, most: number): z.ZodType<number> => {
  const message = `must be a whole number from ${least} to ${most}`;
  const digits = z.string().regex(/^\d+$/, message).transform(Number);
  return z.union([z.number(), digits], message).pipe(z.int(message).min(least, message).max(most, message));
};
export const port = wholeNumber(1, 65535);

const toggle = z.union([z.boolean(), z.stringbool()], 'must be true or false');

/** Repeated, or separated by commas. */
const several = <T>(item: z.ZodType<T, string>): z.ZodType<T[]> =>
  z
    .union([z.string(), z.array(z.string())], 'must be text, or a list of texts')
    .transform((given) => [given].flat().flatMap((part) => part.split(',').map((word) => word.trim())))
    .pipe(z.array(item).min(1, 'must not be empty'));

/** Repeated. A file's name may hold a comma. */
const files = z.union([text.transform((file) => [file]), z.array(text)], 'must be the name of a file');

const secondsIn: Record<string, number> = { ms: 0.001, s: 1, m: 60, h: 3600 };
const DURATION = 'must be a duration from 100ms to 24h, such as 30s or 1m30s';
export const duration = z
  .string(DURATION)
  .regex(/^(\d+(\.\d+)?(ms|s|m|h))+$/, DURATION)
  .transform((given) =>
    [...given.matchAll(/([\d.]+)([a-z]+)/g)].reduce(
      (sum, [, n, unit = '']) => sum + Number(n) * (secondsIn[unit] ?? 0),
      0,
    ),
  )
  .refine((seconds) => seconds >= 0.1 && seconds <= 86_400, DURATION);

export interface Endpoint {
  host: string;
  port: number;
}

const endpoint = z.string().transform((given, context): Endpoint => {
  const [, bracketed, plain, digits] = /^(?:\[(.+)\]|([^:]*)):(\d+)$/.exec(given) ?? [];
  const host = bracketed ?? (plain === '' ? '0.0.0.0' : plain === 'localhost' ? '127.0.0.1' : plain) ?? '';
  if (!isAddress(host) || Number(digits) > 65535) {
    context.addIssue(`must be an IP address and a port, such as 127.0.0.1:${PORT} or [::1]:${PORT}`);
  }
  return { host, port: Number(digits) };
});

/** Every flag's value, by its name in camelCase. */
export const flagValues = z.object({
  hostRoot: text.default('/'),
  nodeName: text.optional(),
  nodeIp: address.optional(),
  apiServer: z.url({ protocol: /^https$/, error: 'must be an https:// URL' }).optional(),
  withoutRuntime: toggle.default(false),
  config: text.optional(),
  from: files.optional(),
  output: z.enum(['text', 'json'], 'must be text or json').default('text'),
  only: several(text).optional(),
  verbose: toggle.default(false),
  withRules: files.default([]),
  preflight: toggle.default(false),
  like: text.optional(),

  listen: several(endpoint).default([{ host: '127.0.0.1', port: PORT }]),
  listenNodeIp: toggle.default(false),
  interval: duration.default(30),
  observeOnly: toggle.default(false),
  tokenFile: text.optional(),
  tlsCertFile: text.optional(),
  tlsKeyFile: text.optional(),

  src: address.optional(),
  dst: address.optional(),
  proto: text.default('tcp'),
  sport: port.optional(),
  dport: port.optional(),
  in: text.optional(),
  out: text.optional(),
  rules: text.optional(),

  kubeconfig: text.optional(),
  context: text.optional(),
  namespace: text.optional(),
  timeout: duration.default(5),
  removeConditions: toggle.default(false),
  since: duration.optional(),
  drift: toggle.default(false),

  probe: toggle.default(false),
  agentNamespace: text.optional(),
});

export type Flags = z.infer<typeof flagValues>;
export type FlagName = keyof Flags;

/** The name of each flag's value, if it takes one, and its line of help. */
export const flagHelp: Record<FlagName, [value: string, help: string]> = {
  hostRoot: ['dir', "where the node's files are mounted (default: /)"],
  nodeName: ['name', "the Node's name (default: the kubelet's, else the host name)"],
  nodeIp: ['ip', "the node's address (default: found from the node)"],
  apiServer: ['url', 'reach the API server at this address only'],
  withoutRuntime: ['', "skip what needs the container runtime's socket"],
  config: ['file', 'a YAML file of settings, silences and flows'],
  from: ['snapshot', 'read a snapshot instead of this machine; why takes one for each node'],
  output: ['format', 'text or json (default: text)'],
  only: ['id-or-area', 'run only these checks; repeat it or use commas'],
  verbose: ['', 'list every check, with the reason for each that was skipped'],
  withRules: ['file', 'judge the node as if iptables-restore or nft -f had loaded this file; repeat it for more'],
  preflight: ['', 'judge a machine that has yet to join a cluster'],
  like: ['snapshot', 'with --preflight: the machine will be a node like this one'],

  listen: ['host:port', `where to serve; repeat it or use commas (default: 127.0.0.1:${PORT})`],
  listenNodeIp: ['', "also serve on --node-ip, at the first listener's port"],
  interval: ['duration', 'the time between cycles (default: 30s)'],
  observeOnly: ['', 'write no Node condition and no Event'],
  tokenFile: ['file', "the agents' bearer token"],
  tlsCertFile: ['file', 'serve HTTPS with this certificate'],
  tlsKeyFile: ['file', 'the key of that certificate'],

  src: ['ip', "the packet's source (required)"],
  dst: ['ip', "the packet's destination (required)"],
  proto: ['protocol', 'the protocol (default: tcp)'],
  sport: ['port', 'its source port'],
  dport: ['port', 'its destination port'],
  in: ['interface', 'where it arrives (default: the node sends it)'],
  out: ['interface', 'where it leaves, with --rules'],
  rules: ['file', 'trace in a file of rules: iptables-save, iptables -S, nftables.conf or nft -j'],

  kubeconfig: ['file', 'passed on to kubectl'],
  context: ['name', 'passed on to kubectl'],
  namespace: ['name', "with cluster: the agents' namespace; with why: that of the pods and Services"],
  timeout: ['duration', 'how long to wait for each agent (default: 5s; 15s with why)'],
  removeConditions: ['', 'delete the NodenetProblem condition from every Node, after an uninstall'],
  since: ['duration', 'show what appeared, cleared and changed in this time, such as 1h'],
  drift: ['', 'show the settings in which a few nodes differ from the rest'],

  probe: ['', 'also open one real connection from the source'],
  agentNamespace: ['name', "with why: the agents' namespace (default: found by their label)"],
};

export const repeatable: FlagName[] = ['listen', 'only', 'from', 'withRules'];

export const flagOf = (name: FlagName): string => `--${name.replace(/[A-Z]/g, '-$&').toLowerCase()}`;
export const variableOf = (name: FlagName): string => `NODENET_${name.replace(/[A-Z]/g, '_$&').toUpperCase()}`;
