import { families } from '../address.ts';
import { defineCheck, type Gauge, skip } from '../check.ts';
import type { Evidence, Problem, Remedy, Severity } from '../finding.ts';
import { clock } from '../node/basics.ts';
import { addressPlan } from '../node/cni/address-plan.ts';
import { sh } from '../shell.ts';
import { shortList } from '../text.ts';
import { type LeaseUse, leaseUse, maxPods } from './facts/lease-use.ts';
import { PODS_STUCK } from './wording.ts';

const NEARLY_FULL = 0.8;
const WORTH_TELLING = 0.1;

function severityOf({ capacity, leases }: LeaseUse, leaked: number): Severity | undefined {
  if (leases.length >= capacity) return 'critical';
  if (leaked < capacity * WORTH_TELLING) return undefined;
  return leases.length >= capacity * NEARLY_FULL ? 'warning' : 'info';
}

function remedyFor({ orphans, capacity }: LeaseUse, folder: string): Remedy {
  const never = 'Never empty the folder while pods run: their addresses would be handed out twice.';
  if (!orphans) return { text: `Remove each file in ${folder} whose first line is not in 'crictl pods -q'. ${never}` };
  if (orphans.length === 0)
    return {
      text: `Every lease belongs to a pod. Lower the kubelet's maxPods to ${capacity}, or give the node a larger pod subnet.`,
    };
  // An address that has been leased again since this report is newer, and stays.
  const newest = orphans.reduce((latest, { modifiedAt }) => Math.max(latest, modifiedAt), 0);
  const cutoff = `@${((newest + 1) / 1000).toFixed(3)}`;
  return {
    text: `Remove the leases whose sandboxes are gone. ${never} If reboots leak them, empty it at boot, before the runtime starts.`,
    commands: [sh`(cd ${folder} && find ${orphans.map(({ name }) => name)} ! -newermt ${cutoff} -delete)`],
  };
}

function filling(use: LeaseUse, severity: Severity, leaked: number, folder: string, beforeBoot: number): Problem {
  const { subnets, capacity, leases, orphans } = use;
  const range = subnets.join(', ');
  const evidence: Evidence[] = [
    {
      source: folder,
      text: `${leases.length} leases for ${capacity} addresses, ${beforeBoot} of them from before the last boot`,
    },
  ];
  if (orphans?.length)
    evidence.push({
      source: 'the runtime',
      text: `knows no sandbox for ${shortList(orphans.map(({ address }) => address))}`,
    });
  const failure = `${PODS_STUCK} with 'no IP addresses available in range set'`;
  const why =
    leaked > 0
      ? `${orphans ? '' : 'at least '}${leaked} of its ${capacity} addresses are leased to pods that are gone`
      : `all ${capacity} addresses are leased`;
  return {
    subject: `${folder} ${range}`,
    severity,
    summary: `The pod range ${range} is ${severity === 'critical' ? 'full' : 'filling up'}: ${why}`,
    impact: [severity === 'critical' ? failure : `after ${capacity - leases.length} more, ${failure}`],
    evidence,
    remedy: remedyFor(use, folder),
  };
}

export const leases = defineCheck({
  id: 'cni.leases',
  title: "The node's pod range has addresses left",
  about:
    'host-local keeps a file for each address, and a reboot or a failed teardown leaves it behind. A full range is critical. ' +
    'One that has lost a tenth to leaks is info, and a warning once it is four fifths full. Only leases that the runtime does not know are offered for removal.',
  quietOn: [
    'lock and last_reserved_ip files',
    'a sandbox that is being created, or has stopped and awaits cleanup',
    'the folders of networks no longer in use, and leases outside the range',
    'a nearly full range whose pods all exist',
    'calico-ipam, Cilium and other IPAMs that keep no such files',
  ],
  symptoms: [
    'no IP addresses available in range set',
    'no IP addresses available in network',
    'failed to allocate for range',
  ],
  async run(facts) {
    const uses = await facts.get(leaseUse);
    if (uses.length === 0) return skip('host-local does not hand out the addresses here, or its range is not known');
    const [{ leaseFolder }, { bootedAt }, limit] = await Promise.all([
      facts.get(addressPlan),
      facts.get(clock),
      facts.get(maxPods),
    ]);
    return uses.flatMap((use) => {
      // File times alone prove no leak: a clock that was set after the boot makes every lease look old.
      const leaked = use.orphans?.length ?? Math.max(0, use.leases.length - limit);
      const severity = severityOf(use, leaked);
      const beforeBoot = use.leases.filter(({ modifiedAt }) => modifiedAt < bootedAt).length;
      return severity ? [filling(use, severity, leaked, leaseFolder, beforeBoot)] : [];
    });
  },
});

/** Of several sets in one family, the one with the least room decides whether a pod starts. */
function gauge(name: Gauge['name'], help: string, pick: (use: LeaseUse) => number | undefined): Gauge {
  return {
    name,
    help,
    labels: ['family'],
    async read(facts) {
      const uses = (await facts.get(leaseUse)).toSorted(
        (a, b) => a.capacity - a.leases.length - (b.capacity - b.leases.length),
      );
      return families.flatMap((family) => {
        const use = uses.find((candidate) => candidate.family === family);
        const value = use && pick(use);
        return value === undefined ? [] : [{ labels: { family }, value }];
      });
    },
  };
}

export const leaseGauges = [
  gauge('nodenet_pod_addresses', "Addresses leased from this node's pod range.", (use) => use.leases.length),
  gauge('nodenet_pod_addresses_limit', "Addresses in this node's pod range.", (use) => use.capacity),
  gauge(
    'nodenet_pod_addresses_leaked',
    'Leases of sandboxes that the runtime no longer knows.',
    (use) => use.orphans?.length,
  ),
];
