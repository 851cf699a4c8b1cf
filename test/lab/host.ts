// Runs checks in the test's own process, on files in a folder and with chosen Host methods replaced.
import { chmodSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { Absent } from '../../probes/errors.ts';
import { Facts } from '../../probes/facts.ts';
import { hostFrom } from '../../probes/host/intercept.ts';
import { callHost } from '../../probes/host/io/call.ts';
import { liveMachine } from '../../probes/host/live.ts';
import { runCheck } from '../../probes/inspect.ts';

export function scratch(t) {
  const folder = mkdtempSync(join(tmpdir(), 'nodenet-'));
  t.teardown(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Writes files under a root. A value is the content, `{ link }`, `{ content, mode }`, or null for a folder. */
export function writeTree(root, files) {
  for (const [path, value] of Object.entries(files)) {
    const target = join(root, path);
    mkdirSync(value === null ? target : dirname(target), { recursive: true });
    if (value === null) continue;
    if (value.link && typeof value.link === 'string') symlinkSync(value.link, target);
    else writeFileSync(target, value.content ?? value);
    if (value.mode) chmodSync(target, value.mode);
  }
  return root;
}

/** The files that make a folder a kubeadm node. */
export const kubeletFiles = {
  '/var/lib/kubelet/config.yaml':
    'kind: KubeletConfiguration\nclusterDNS: [10.96.0.10]\nclusterDomain: cluster.local\n',
};

/** A process, as `host.processes()` gives it. */
export const running = (program, flags = {}, more = {}) => ({
  pid: 100,
  program,
  parent: 'systemd',
  flags: Array.isArray(flags) ? flags : Object.entries(flags),
  hostNetwork: true,
  inPod: false,
  ...more,
});

const notStaged = () => Promise.reject(new Error('not staged'));
const noProbe = () => Promise.reject(new Absent('not staged'));
const noApi = () => Promise.reject(new Absent('there are no credentials for the API server here'));

// The machine that runs the tests must not show through.
const bare = {
  processes: [],
  links: [],
  refusedChains: [],
  stuckSockets: [],
  trackedConnections: { entries: [], complete: true },
  rulePackets: undefined,
  namespaces: [],
  bridgeTables: [],
  neighbours: [],
  pinnedMacs: [],
  firewallTables: [],
  routes: [],
  routingRules: [],
  listeners: [],
  connections: [],
  apiServiceAddress: undefined,
  kubeProxyMode: undefined,
  kubeProxyMetrics: undefined,
  kubeProxyLive: undefined,
  askKubelet: notStaged,
  lookUp: notStaged,
  ownNamespace: undefined,
  ...Object.fromEntries(['knock', 'askDns', 'sendSizes'].map((name) => [name, noProbe])),
  ...Object.fromEntries(
    [
      'Node',
      'Pods',
      'ServerService',
      'DnsService',
      'Endpoints',
      'NodePage',
      'Peers',
      'ProbePod',
      'Verdict',
      'Heartbeat',
      'SandboxFailures',
      'ServiceAt',
    ].map((name) => [`api${name}`, noApi]),
  ),
};

/**
 * Facts of a stand-in node. `files` are really read, by the live Host.
 * `host` replaces Host methods, each with a function or with the value that it returns.
 * A fact that would dial an address belongs in a network namespace, unless the dialling method is replaced.
 */
export function stagedFacts(t, { files = {}, host = {}, settings = {}, memory = new Map() } = {}) {
  const ended = new AbortController();
  t.teardown(() => ended.abort());
  const live = liveMachine({ hostRoot: writeTree(scratch(t), files) }).open(ended.signal);
  const replaced = { ...bare, ...host };
  const staged = hostFrom(async (method, args) => {
    if (!(method in replaced)) return callHost(live, method, args);
    return typeof replaced[method] === 'function' ? replaced[method](...args) : replaced[method];
  });
  return new Facts(staged, settings, memory);
}

/** The check's `problems`, `skipped` and `undecided` on a stand-in node. */
export const judge = (t, check, node) => runCheck(check, stagedFacts(t, node));
