import { defineCheck, partly } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Evidence, Problem } from '../finding.ts';
import { type Failure, isOptional } from '../flows/flow.ts';
import { describeBlockage } from '../flows/impact.ts';
import { tracedFlows } from '../flows/traced.ts';
import { kubeletPresence } from '../node/installation.ts';
import { advise, atBoot, type Change, override } from '../node/sysctl/change.ts';
import { interfacePath } from '../node/sysctl/key.ts';
import { liveSysctls } from '../node/sysctl/live.ts';
import { sysctlName } from '../packet/trace/branch.ts';
import { reversePathDrops, unroutedCiliumLinks } from './facts/pod-traffic.ts';
import { failuresBy } from './failures.ts';

const pathFor = (device: string): string => interfacePath(device, 'rp_filter');
const arrivalOf = ({ lost }: Failure): string => lost.packet.in ?? 'lo';
const dropsWhenLoose = ({ lost: { decidedBy } }: Failure): boolean =>
  decidedBy.kind === 'sysctl' && decidedBy.needed === '0';

/** The changes that turn the filter off for an interface. The higher of `all` and its own value counts. */
async function turnOff(facts: Facts, device: string, why: string): Promise<Change[]> {
  const live = await facts.get(liveSysctls);
  const paths = [...new Set(['all', device])].map(pathFor);
  const changes = await Promise.all(paths.map(async (path) => ({ path, live: await live(path), needed: '0', why })));
  return changes.filter((change) => Number(change.live) > 0);
}

const distinct = (lists: Change[][]): Change[] => [
  ...new Map(lists.flat().map((change) => [change.path, change])).values(),
];

async function dropEvidence(facts: Facts): Promise<Evidence[]> {
  const drops = await facts.ifKnown(reversePathDrops);
  if (!drops) return [];
  return [
    { source: '/proc/net/netstat', text: `IPReversePathFilter ${drops.total}, up ${drops.rise} since the last sample` },
  ];
}

/** Loose mode on the one interface is enough to outweigh a strict `all`. Where that drops too, the filter must go. */
async function relax(facts: Facts, device: string, failures: Failure[]): Promise<Change[]> {
  if (failures.some((it) => arrivalOf(it) === device && dropsWhenLoose(it)))
    return turnOff(facts, device, `even loose mode finds no way back for what arrives on ${device}`);
  const path = pathFor(device);
  const why = `the way back to what arrives on ${device} is another interface, and the higher of this and all counts`;
  return [{ path, live: await (await facts.get(liveSysctls))(path), needed: '2', why }];
}

/** `path` holds the value that counts, and may be that of `all`. */
async function droppedFlows(facts: Facts, path: string, failures: Failure[]): Promise<Problem> {
  const devices = [...new Set(failures.map(arrivalOf))];
  const changes = distinct(await Promise.all(devices.map((device) => relax(facts, device, failures))));
  const { evidence, remedy } = await advise(facts, changes);
  if (!changes.some((change) => change.path === path)) {
    evidence.push(
      { source: `/proc/sys/${path}`, text: `${sysctlName(path)} = 1` },
      ...(await atBoot(facts, path)).evidence,
    );
  }
  const { harm, ...traced } = describeBlockage(failures);
  return {
    ...traced,
    subject: sysctlName(path),
    summary: `The reverse path filter on ${devices.join(', ')} stops ${harm}`,
    evidence: [...evidence, ...(await dropEvidence(facts))],
    remedy: { ...remedy, text: 'Relax the filter on that interface, unless the route back is what is wrong.' },
    explainedBy: [{ check: 'route.flannel-peers' }, { check: 'route.blocked-flow' }, { check: 'route.pod-overlap' }],
  };
}

async function onCilium(facts: Facts): Promise<Problem[]> {
  const why = 'Cilium routes to its pods by cilium_host, so no route leads back by their own links';
  const each = await Promise.all((await facts.get(unroutedCiliumLinks)).map((device) => turnOff(facts, device, why)));
  const filtered = each.filter((changes) => changes.length > 0);
  const changes = distinct(filtered);
  if (changes.length === 0) return [];
  const { evidence } = await advise(facts, changes.slice(0, 2));
  const all = await advise(
    facts,
    changes.filter(({ path }) => path === pathFor('all')),
  );
  const patterns = ['lxc*', 'cilium_*'].map(pathFor);
  const files = patterns.map((pattern) => `/proc/sys/${pattern}`).join(' ');
  return [
    {
      subject: sysctlName(pathFor('lxc*')),
      // With Cilium's own host routing, most packets never meet the filter.
      severity: (await facts.ifKnown(reversePathDrops))?.rise ? 'critical' : 'warning',
      summary: `The reverse path filter is on for ${filtered.length} of Cilium's pod links, and drops what those pods send`,
      impact: ["those pods' connections to the node and beyond it time out"],
      evidence: [...evidence, ...(await dropEvidence(facts))],
      remedy: {
        text: "Turn it off for Cilium's links. systemd applies sysctl.d to each new link, so the next pods need the file.",
        commands: [...all.remedy.commands, `for file in ${files}; do echo 0 >"$file"; done`],
        persist: [...all.remedy.persist, ...patterns.map((pattern) => override(pattern, '0'))],
      },
    },
  ];
}

export const rpFilter = defineCheck({
  id: 'sysctl.rp-filter',
  title: 'The reverse path filter lets pod traffic through',
  about:
    'No one value of `rp_filter` suits every network, so the check judges by effect. It reports traced flows that ' +
    'the filter drops, as strict mode does on a node with several interfaces. It also reports any filter on ' +
    "Cilium's pod links, where the loose mode that systemd sets by a wildcard is as harmful as the strict one.",
  quietOn: [
    '1 on a node with one interface',
    '1 with several, where routing rules answer by the interface that a packet came in on',
    '2 with Calico',
    'Cilium with a route for each pod, or with its override in place',
  ],
  symptoms: ['martian source', 'IPReversePathFilter', 'rp_filter'],
  async run(facts) {
    await facts.get(kubeletPresence);
    const cilium = await onCilium(facts);
    if (cilium.length > 0) return cilium;
    const traced = await facts.get(tracedFlows);
    const byPath = failuresBy(traced, /\/rp_filter$/);
    // The finding for an interface's own setting also fixes `all`, where that waits behind it.
    const stopped = [...byPath].filter(
      ([path, failures]) => path !== pathFor('all') || failures.some((it) => !byPath.has(pathFor(arrivalOf(it)))),
    );
    // The same step of the kernel drops these, and no setting is the cure.
    const clashes = [...failuresBy(traced, /\/accept_local$/)]
      .filter(([, failures]) => !failures.every(({ flow }) => isOptional(flow)))
      .map(([path]) => `${sysctlName(path)} stops a flow whose source is one of this node's own addresses`);
    return partly(await Promise.all(stopped.map(([path, failures]) => droppedFlows(facts, path, failures))), clashes);
  },
});
