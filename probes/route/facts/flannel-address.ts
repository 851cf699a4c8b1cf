// flanneld picks one of the node's addresses for its tunnel. These are the ways in which that choice can be wrong.
import { addressOf, families } from '../../address.ts';
import { recordedOr } from '../../errors.ts';
import { defineFact, type Facts } from '../../facts.ts';
import type { Evidence, Problem } from '../../finding.ts';
import type { ApiNode } from '../../host/api/objects.ts';
import { links } from '../../node/basics.ts';
import { flannelAddress } from '../../node/cni/flannel-notes.ts';
import { packetModel } from '../../node/packet-model.ts';
import { otherNodes } from '../../node/pods/remotes.ts';
import { routeTo } from '../../packet/route/query.ts';
import { type FlannelPaths, flannelPaths, type Vxlan } from './flannel-paths.ts';
import { takenAddresses } from './taken-addresses.ts';

export type Fault = Pick<Problem, 'subject' | 'summary' | 'evidence' | 'remedy'> & Partial<Problem>;

const BY_DEFAULT = "flanneld takes the address of the default route's interface";
const giveIt = (iface: string): string =>
  `Give it the interface that joins the nodes, with ${iface} (on k3s, --flannel-iface), and restart it on every node.`;

/** The first peer that has published an address of this node as its own. The page of nodes is old, so it is asked again. */
const namesake = defineFact(async (host, facts): Promise<(Evidence & { address: string }) | undefined> => {
  const { local } = await facts.get(flannelPaths);
  const shared = (node: ApiNode | undefined): string | undefined =>
    families.map((family) => flannelAddress(node, family)).find((it) => node?.ready && local.has(it ?? ''));
  const listed = (await otherNodes(facts)).find(shared);
  const address = listed && shared(await recordedOr(host.apiNode(listed.name), listed));
  if (!listed || address === undefined) return undefined;
  return { address, source: `Node ${listed.name}`, text: `flannel's public address there is ${address}` };
});

/** An old FDB entry does no harm, so only those count that a neighbour entry leads to. */
function entriesToSelf({ vxlans, local }: FlannelPaths): (Evidence & { address: string })[] {
  return vxlans.flatMap(({ link, neighbours, fdb }) =>
    [...neighbours.values()].flatMap(({ address: gateway, mac = '' }) => {
      const address = fdb.get(mac)?.remote;
      if (address === undefined || !local.has(address)) return [];
      return [{ address, source: `FDB of ${link.name}`, text: `packets by way of ${gateway} are sent to ${address}` }];
    }),
  );
}

export async function sharedAddress(facts: Facts, paths: FlannelPaths, node: ApiNode | undefined): Promise<Fault[]> {
  // Where the Nodes are known and agree, a wrong entry is the kernel's alone, and route.flannel-peers puts it right.
  const published = await facts.get(namesake);
  const entries = published || !node ? entriesToSelf(paths).slice(0, 1) : [];
  const signs = [...(published ? [published] : []), ...entries];
  const address = signs[0]?.address;
  if (address === undefined) return [];
  // That is no NAT adapter's address, but the peer's real one, which route.taken-address reports.
  if ((await facts.get(takenAddresses)).some(({ cidr, owner }) => owner.kind === 'node' && addressOf(cidr) === address))
    return [];
  const all = await facts.get(links);
  const holderOf = (wanted: string | undefined): string | undefined =>
    all.find(({ addresses }) => addresses.some(({ cidr }) => addressOf(cidr) === wanted))?.name;
  const [holder = 'this node', nodeLink] = [holderOf(address), holderOf(node?.internalIps[0])];
  const iface = nodeLink === undefined || nodeLink === holder ? '--iface' : `--iface=${nodeLink}`;
  return [
    {
      subject: `flannel's address ${address}`,
      summary: `flannel sends the packets for another node's pods to ${address}, which is this node's own address on ${holder}`,
      evidence: [
        ...signs.map(({ source, text }) => ({ source, text })),
        { source: `link ${holder}`, text: `has ${address}` },
      ],
      remedy: {
        text: `${BY_DEFAULT}, which is the same on every VM behind a NAT adapter. ${giveIt(iface)}`,
      },
    },
  ];
}

const PEERS_ASKED = 3;

/** The peers send to the address that the tunnel has on one link, and they are this node's neighbours on another. */
export async function wrongUplink(facts: Facts, { link, fdb }: Vxlan, node: ApiNode | undefined): Promise<Fault[]> {
  const { local, device } = link.tunnel ?? {};
  if (local === undefined || device === undefined || node?.internalIps.includes(local)) return [];
  const model = await facts.get(packetModel);
  const peers = [...fdb.values()].slice(0, PEERS_ASKED);
  const ways = await Promise.all(peers.map(({ remote }) => routeTo(model, { dst: remote, src: local })));
  const [way] = ways;
  const isElsewhere = ways.every((it) => it.type === 'unicast' && it.gateway === undefined && it.device !== device);
  // A route that leads a peer's address astray is no reason to move the tunnel.
  if (!way?.device || !isElsewhere || way.route?.protocol !== 'kernel') return [];
  const holds = (await facts.get(links)).find(({ name }) => name === way.device)?.addresses ?? [];
  if (node && !holds.some(({ cidr }) => node.internalIps.includes(addressOf(cidr)))) return [];
  return [
    {
      subject: `${link.name} uplink`,
      // A router may join the two networks.
      severity: 'warning',
      summary: `flannel took ${local} on ${device} as this node's address, while the other nodes are on the network of ${way.device}`,
      evidence: [
        { source: `link ${link.name}`, text: `sends from ${local} by ${device}` },
        { source: 'route', text: way.text },
      ],
      remedy: { text: `${BY_DEFAULT}. ${giveIt(`--iface=${way.device}`)}` },
    },
  ];
}
