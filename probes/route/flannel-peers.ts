import { contains } from '../address.ts';
import { defineCheck, partly, skip } from '../check.ts';
import { defineFact, type Facts } from '../facts.ts';
import type { Evidence, Problem } from '../finding.ts';
import { isRecent } from '../node/age.ts';
import { links } from '../node/basics.ts';
import { nodePage } from '../node/cluster.ts';
import { subnetEnv } from '../node/cni/subnet-env.ts';
import { podNetwork } from '../node/pods/network.ts';
import { clusterDnsAddresses } from '../node/services/core.ts';
import { sh } from '../shell.ts';
import { flannelGaps } from './facts/flannel-gaps.ts';
import { type FlannelPaths, flannelPaths, type Gap, LINK_GONE } from './facts/flannel-paths.ts';
import { flannelRestart } from './facts/flannel-restart.ts';

const MAX_LISTED = 10;

/** A link starts with one or two. More mean that the cable or the driver has dropped since. */
const carrierChanges = defineFact(async (host, facts): Promise<Evidence[]> => {
  const uplink = (await facts.get(flannelPaths)).vxlans[0]?.link.tunnel?.device;
  const source = `/sys/class/net/${uplink ?? ''}/carrier_changes`;
  const count = uplink === undefined ? 0 : Number(await host.text(source));
  return count > 2 ? [{ source, text: String(count) }] : [];
});

/** A link that goes down loses its routes and neighbours, and keeps its FDB. */
function emptiedLinks({ vxlans, routes }: FlannelPaths): Evidence[] {
  const used = new Set(
    [...routes.values()].flatMap(({ hops: [hop] }) => (hop?.gateway === undefined ? [] : [hop.device])),
  );
  return vxlans
    .filter(({ link, fdb, neighbours }) => fdb.size > 0 && neighbours.size === 0 && !used.has(link.name))
    .map(({ link, fdb }) => {
      const remotes = [...fdb.values()].slice(0, MAX_LISTED).map(({ remote }) => remote);
      return {
        source: link.name,
        text: `no route and no neighbour entry, but its FDB lists other nodes: ${remotes.join(', ')}`,
      };
    });
}

const VXLAN_OVERHEAD = 50;

/** flanneld gives pods the MTU of its uplink less what its backend adds, so subnet.env tells which backend it has. */
async function deletedLink(facts: Facts): Promise<Evidence[]> {
  const [env, all, dns = []] = await Promise.all([
    facts.ifKnown(subnetEnv),
    facts.get(links),
    facts.ifKnown(clusterDnsAddresses),
  ]);
  if (env?.mtu === undefined || all.some(({ name }) => name.startsWith('flannel'))) return [];
  const { mtu, path, networks, subnets } = env;
  const uplink = all.find((link) => link.mtu === mtu + VXLAN_OVERHEAD && link.addresses.length > 0);
  const within = (ranges: string[], address: string): boolean => ranges.some((range) => contains(range, address));
  // The DNS Service's endpoints are the only sign of other nodes that is left.
  const remote = dns
    .flatMap(({ endpoints }) => endpoints)
    .find(({ address }) => within(networks, address) && !within(subnets, address));
  if (!uplink || !remote) return [];
  return [
    { source: 'links', text: `flannel's VXLAN link is gone, and no route leads to the pod at ${remote.address}` },
    { source: path, text: `FLANNEL_MTU=${mtu} is that of VXLAN over ${uplink.name}` },
  ];
}

/** What shows, with no API server, that every route is gone. Routes on another link are those of another backend. */
async function totalLoss(facts: Facts, paths: FlannelPaths): Promise<Evidence[]> {
  const { remotes } = await facts.get(podNetwork);
  const direct = remotes.some(({ device }) => device !== undefined && !device.startsWith('flannel'));
  return direct ? [] : [...emptiedLinks(paths), ...(await deletedLink(facts))];
}

const labelOf = ({ subnet, node }: Gap): string => (node === undefined ? subnet : `${subnet} on ${node}`);

async function remedyFor(facts: Facts, gaps: Gap[], complete: boolean): Promise<Problem['remedy']> {
  const why = 'flanneld writes these entries when it starts or a node changes, and not when the kernel drops them.';
  const prevent = "If NetworkManager or systemd-networkd did it, have it leave flannel's links and routes alone.";
  if (!complete || gaps.some(({ commands }) => commands.length === 0)) {
    return { text: `Restart flannel on this node: ${why} ${prevent}`, commands: await facts.get(flannelRestart) };
  }
  const down = (await facts.get(flannelPaths)).vxlans.filter(({ link }) => !link.up);
  return {
    text: `Put the entries back, or restart flannel on this node: ${why} ${prevent}`,
    commands: [
      ...down.map(({ link }) => sh`ip link set dev ${link.name} up`),
      ...gaps.flatMap(({ commands }) => commands),
    ],
  };
}

export const flannelPeers = defineCheck({
  id: 'route.flannel-peers',
  title: "flannel has a way to every other node's pods",
  about:
    'The kernel drops routes and neighbour entries with their link, and flanneld does not put them back. Each ' +
    "peer's pod subnet needs a route, and on VXLAN also a neighbour and an FDB entry that agree with that peer's " +
    'Node. Without the API server, the entries that are left show which are missing.',
  quietOn: [
    'a cluster of one node',
    'a peer that has just joined, is not Ready, or has been removed',
    'DirectRouting, and backends that leave routing to the cloud',
    'old FDB entries beside the current ones',
    'the idle link of a backend that is no longer in use',
  ],
  symptoms: ['failed to add vxlanRoute', 'AddFDB failed', 'AddARP failed'],
  async run(facts) {
    const paths = await facts.get(flannelPaths);
    const { gaps, unconfirmed, failures } = await facts.get(flannelGaps);
    const emptied = gaps.length > 0 || (await facts.ifKnown(nodePage)) ? [] : await totalLoss(facts, paths);
    if (gaps.length + emptied.length === 0) return partly([], failures);
    if (await isRecent(facts)) return skip('the node has only just started');

    const listed = gaps.slice(0, MAX_LISTED);
    const more = gaps.length - listed.length + unconfirmed;
    const isLinkGone =
      emptied.length > 0 ? paths.vxlans.length === 0 : gaps.some(({ faults }) => faults.includes(LINK_GONE));
    const several = gaps.length + unconfirmed !== 1;
    return [
      {
        subject: "flannel's routes",
        severity: 'critical',
        summary: `flannel has lost its routes to the pods of ${several ? 'other nodes' : (gaps[0]?.node ?? 'another node')}`,
        impact: [
          ...listed.map((gap) => `pods here and pods in ${labelOf(gap)} cannot reach each other`),
          ...(more > 0 ? [`${more} more nodes seem to be cut off too`] : []),
          ...(emptied.length > 0 ? ['pods here and pods on other nodes cannot reach each other'] : []),
        ],
        evidence: [
          ...listed.map((gap) => ({ source: labelOf(gap), text: gap.faults.join('; ') })),
          ...emptied,
          ...(isLinkGone ? [{ source: 'links', text: 'there is no flannel.1, nor such a link for another VNI' }] : []),
          ...paths.vxlans
            .filter(({ link }) => !link.up)
            .map(({ link }) => ({ source: link.name, text: 'the link is down' })),
          ...((await facts.ifKnown(carrierChanges)) ?? []),
        ],
        remedy: await remedyFor(facts, gaps, gaps.length > 0 && more === 0),
        explainedBy: [{ check: 'cni.flannel-subnet' }, { check: 'route.flannel-link' }],
        // flanneld may be between two of a peer's entries.
        probed: true,
      },
    ];
  },
});
