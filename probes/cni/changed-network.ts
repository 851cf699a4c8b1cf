import { basename } from 'node:path/posix';
import { contains } from '../address.ts';
import { defineCheck } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { clock } from '../node/basics.ts';
import { addressPlan, leases, liveAttachments } from '../node/cni/address-plan.ts';
import { configInUse } from '../node/cni/config-in-use.ts';
import { kubeletPresence } from '../node/installation.ts';
import { sh } from '../shell.ts';
import { shortList } from '../text.ts';

/** host-local knows an address to be taken only by its file, in a folder that is named after the network. */
async function lostLeases(facts: Facts): Promise<Problem[]> {
  const [{ rangeSets, leaseFolder }, config] = await Promise.all([facts.get(addressPlan), facts.get(configInUse)]);
  const [attached, { now }, held] = await Promise.all([
    facts.get(liveAttachments),
    facts.get(clock),
    facts.get(leases),
  ]);
  // A pod that started during this cycle may have got its lease after the leases were read.
  const live = attached.filter(({ modifiedAt }) => modifiedAt < now - 1000);
  const leased = new Set(held.map(({ address }) => address));
  const isInRange = (address: string): boolean => rangeSets.flat().some(({ subnet }) => contains(subnet, address));
  const lost = live.flatMap(({ pod, addresses, ...rest }) =>
    addresses
      .filter((address) => pod !== undefined && isInRange(address) && !leased.has(address))
      .map((address) => ({ ...rest, pod, address })),
  );
  const renamed = config.multus ? undefined : lost.find(({ network }) => network !== config.name)?.network;
  if (lost.length === 0) return [];
  const fileOf = ({ address }: { address: string }): string => `${leaseFolder}/${address}`;
  return [
    {
      subject: leaseFolder,
      severity: 'warning',
      summary:
        renamed === undefined
          ? `${leaseFolder} has no lease for ${shortList(
              lost.map(({ address }) => address),
              3,
            )}, which running pods have`
          : `${basename(config.path)} now names the network ${config.name}, and the leases of running pods are kept under ${renamed}`,
      impact: ['a new pod can get the address of a running one, and then both lose connections'],
      evidence: [
        { source: config.path, text: `has host-local keep its leases in ${leaseFolder}` },
        ...lost
          .slice(0, 10)
          .map((it) => ({ source: fileOf(it), text: `does not exist, and ${it.pod ?? ''} has that address` })),
      ],
      remedy:
        renamed === undefined
          ? {
              text: 'Write the leases again. A file that has been made since this report is left as it is.',
              commands: [
                sh`mkdir -p ${leaseFolder}`,
                ...lost.map((it) => sh`[ -e ${fileOf(it)} ] || printf '%s\\r\\neth0' ${it.sandbox} > ${fileOf(it)}`),
              ],
            }
          : {
              text: `Set "name" in ${config.path} back to "${renamed}", or recreate the pods that are older than the change.`,
            },
      explainedBy: [{ check: 'cni.stale-config' }],
      // A pod that is ending gives up its lease just before its link.
      probed: true,
    },
  ];
}

/** These plugins give a pod no default route unless the config asks for one. */
async function lostDefaultRoute(facts: Facts): Promise<Problem[]> {
  const { plugin, plugins, path, name } = await facts.get(configInUse);
  const { ipam, flannel } = plugin;
  const { type, isDefaultGateway, badKey = plugin.badKey } = flannel?.delegate ?? plugin;
  if (!['bridge', 'ptp'].includes(type) || !ipam || badKey !== undefined) return [];
  // flannel hands its `ipam` on to host-local, and adds a route to the cluster's pod range.
  if (!flannel && ipam.type !== 'host-local') return [];
  if (isDefaultGateway || ipam.routes.some((dst) => dst.endsWith('/0'))) return [];
  if (plugins.some((it) => it.type.includes('route'))) return [];
  const earlier = (await facts.get(liveAttachments)).find((it) => it.network === name && it.hasDefaultRoute);
  if (!earlier) return [];
  return [
    {
      subject: path,
      severity: 'warning',
      summary: `${basename(path)} no longer gives pods a default route`,
      impact: [
        'a new pod reaches only the networks that the config lists, so most likely no Service and nothing outside',
      ],
      evidence: [
        {
          source: path,
          text: `gives pods routes to ${shortList([...(flannel ? ['other pods'] : []), ...ipam.routes]) || 'nothing'}`,
        },
        { source: '/var/lib/cni/results', text: `${earlier.pod ?? 'a running pod'} was given a default route` },
      ],
      remedy: {
        text: `Add ${flannel ? '"isDefaultGateway": true to the delegate' : '{"dst": "0.0.0.0/0"}, or "::/0" for IPv6, to the routes of the ipam'} in ${path}. Recreate the pods that started without it.`,
      },
    },
  ];
}

export const changedNetwork = defineCheck({
  id: 'cni.changed-network',
  title: 'A new pod would fit in with the pods that run',
  about:
    'An edit of the CNI config, or of the state beside it, harms no pod until the next one starts. This check compares ' +
    'them with what the running pods were given: each of those must still have its lease in the folder that is in use, ' +
    'and the config must still give a default route if they have one.',
  quietOn: [
    'IPAMs that keep no lease files',
    'a network whose pods never had a default route',
    "podman's own containers",
  ],
  symptoms: ['two pods have the same IP address'],
  async run(facts) {
    await facts.get(kubeletPresence);
    return [...(await lostLeases(facts)), ...(await lostDefaultRoute(facts))];
  },
});
