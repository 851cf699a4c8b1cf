import { addressOf, contains, families, type Family, familyOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Evidence, Problem } from '../finding.ts';
import type { Link } from '../host/net/links.ts';
import { links } from '../node/basics.ts';
import { ownNode } from '../node/cluster.ts';
import { configOf } from '../node/cni/config-in-use.ts';
import { podNetwork } from '../node/pods/network.ts';
import { otherNodes } from '../node/pods/remotes.ts';
import { annotated, calicoTwins } from './facts/calico.ts';
import { uplinkTo } from './facts/uplink.ts';

const keys: Record<Family, string> = { ipv4: 'IPv4Address', ipv6: 'IPv6Address' };
const tunnels: Record<Family, string> = { ipv4: 'vxlan.calico', ipv6: 'vxlan-v6.calico' };

/** Bridges that Docker, podman, nerdctl, libvirt and LXD make for their own guests. */
const privateBridges = /^(docker\w+|br-[0-9a-f]{12}|(cni-)?podman\d+|nerdctl\d+|virbr\d+|lx[cd]br\d+|incusbr\d+)$/;

interface Fault {
  text: string;
  /** It cannot work, rather than being unlikely to. */
  certain: boolean;
}

async function faultOf(
  facts: Facts,
  address: string,
  link: Link | undefined,
  peers: string[],
): Promise<Fault | undefined> {
  const twin = (await facts.get(calicoTwins)).get(keys[familyOf(address)]);
  if (twin) return { text: `which ${twin} uses too`, certain: true };
  const node = await facts.ifKnown(ownNode);
  if (node && [...node.internalIps, ...node.externalIps].includes(address)) return undefined;
  if (!link) return { text: 'which no interface of this node has', certain: false };
  // A network that the peers share is a choice, whatever its link is called.
  if (peers.some((peer) => link.addresses.some(({ cidr }) => contains(cidr, peer)))) return undefined;
  if (privateBridges.test(link.name)) return { text: `which belongs to the local bridge ${link.name}`, certain: true };
  const ways = await Promise.all(peers.slice(0, 3).map(async (peer) => (await uplinkTo(facts, peer))?.name));
  if (ways[0] === undefined || ways.includes(link.name) || link.name === 'lo') return undefined;
  return { text: `which is on ${link.name}, while other nodes are reached through ${ways[0]}`, certain: false };
}

async function judge(facts: Facts, family: Family, address: string, seenIn: Evidence): Promise<Problem[]> {
  const [others, { remotes }, all, node] = await Promise.all([
    otherNodes(facts),
    facts.get(podNetwork),
    facts.get(links),
    facts.ifKnown(ownNode),
  ]);
  const peers = [...others.map((other) => annotated(other, keys[family])), ...remotes.map((remote) => remote.node)]
    .filter((peer) => peer !== undefined)
    .filter((peer) => familyOf(peer) === family && peer !== address);
  const link = all.find(({ addresses }) => addresses.some(({ cidr }) => addressOf(cidr) === address));
  const fault = await faultOf(facts, address, link, peers);
  if (!fault) return [];
  const variable = family === 'ipv4' ? 'IP_AUTODETECTION_METHOD' : 'IP6_AUTODETECTION_METHOD';
  return [
    {
      subject: address,
      severity: fault.certain && others.length + peers.length > 0 ? 'critical' : 'warning',
      summary: `Calico took ${address} as this node's address, ${fault.text}`,
      impact: ["other nodes send BGP and tunnel traffic for this node's pods to an address that does not lead here"],
      evidence: [
        seenIn,
        ...(node ? [{ source: `Node ${node.name}`, text: `InternalIP ${node.internalIps.join(', ')}` }] : []),
      ],
      remedy: {
        text: `Set ${variable}=kubernetes-internal-ip on the calico-node DaemonSet (with the operator, nodeAddressAutodetection in the Installation), or choose by cidr= or interface=.`,
      },
      explainedBy: [{ check: 'kubelet.node-ip' }, { check: 'cni.calico-nodename' }],
    },
  ];
}

export const calicoAddress = defineCheck({
  id: 'cni.calico-address',
  title: 'Calico uses an address that other nodes can reach',
  about:
    "By default calico-node takes the first address that it finds, which may be a Docker bridge's, a VPN's, or a NAT address " +
    "that every VM shares. The address comes from the Node's annotation, or without the API server from the VXLAN link.",
  quietOn: [
    "the Node's own InternalIP",
    'a separate data network that the peers share',
    'an address on loopback, as in routed fabrics',
    'Canal',
  ],
  symptoms: [
    'Calico node … is already using the IPv4 address',
    'is already using the IPv4 address',
    'BIRD is not ready: BGP not established',
  ],
  async run(facts) {
    await configOf(facts, 'Calico');
    if ((await facts.get(podNetwork)).cni === 'canal') return skip("Canal uses flannel's address");
    const [node, all] = await Promise.all([facts.ifKnown(ownNode), facts.get(links)]);
    const judged = families.flatMap((family) => {
      const noted = annotated(node, keys[family]);
      if (noted)
        return judge(facts, family, noted, { source: `annotation projectcalico.org/${keys[family]}`, text: noted });
      const local = all.find(({ name }) => name === tunnels[family])?.tunnel?.local;
      return local ? judge(facts, family, local, { source: `link ${tunnels[family]}`, text: `local ${local}` }) : [];
    });
    if (judged.length > 0) return (await Promise.all(judged)).flat();
    return skip(`Calico has noted no address on the Node ${(await facts.get(ownNode)).name}`);
  },
});
