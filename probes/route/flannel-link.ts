import { addressOf, bitsOf, familyOf, networkOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Evidence, Problem } from '../finding.ts';
import type { ApiNode } from '../host/api/objects.ts';
import { isRecent } from '../node/age.ts';
import { ownNode } from '../node/cluster.ts';
import { podNetwork } from '../node/pods/network.ts';
import { sh } from '../shell.ts';
import { type Fault, sharedAddress, wrongUplink } from './facts/flannel-address.ts';
import { type FlannelPaths, flannelPaths, type Vxlan } from './facts/flannel-paths.ts';
import { flannelRestart } from './facts/flannel-restart.ts';

/** The other nodes address their packets by what this node has published, and the kernel drops what does not fit the link. */
function linkFaults(
  paths: FlannelPaths,
  { link, family }: Vxlan,
  node: ApiNode | undefined,
  restart: string[],
): Fault[] {
  const { name, mac, tunnel: { id, local } = {} } = link;
  const has = (text: string): Evidence => ({ source: `link ${name}`, text });
  const published = (text: string): Evidence => ({ source: `Node ${node?.name ?? ''}`, text });
  const faults: Fault[] = [];

  const vtepMac = node?.vtepMacs[family];
  if (vtepMac !== undefined && mac !== undefined && mac !== vtepMac) {
    faults.push({
      subject: `${name} MAC address`,
      summary: `The MAC address of ${name} is not the one that flannel gave to the other nodes, so their packets are dropped`,
      evidence: [has(`has ${mac}`), published(`flannel's VtepMAC is ${vtepMac}`)],
      remedy: {
        text:
          `Restart flannel on this node, which publishes the address again. If udev changed it, add a .link file in ` +
          '/etc/systemd/network that sets MACAddressPolicy=none for OriginalName=flannel*.',
        commands: restart,
      },
    });
  }

  // flanneld names the link after its VNI.
  const vni = Number(/\d+$/.exec(name)?.[0]);
  if (id !== undefined && id !== vni) {
    faults.push({
      subject: `${name} VNI`,
      summary: `${name} has the VNI ${id}, and the other nodes use ${vni}`,
      evidence: [has(`has the VNI ${id}`)],
      remedy: { text: 'Restart flannel on this node, which makes the link anew.', commands: restart },
    });
  }

  if (local !== undefined && local !== 'any' && !paths.local.has(local)) {
    faults.push({
      subject: `${name} local address`,
      summary: `${name} sends from ${local}, an address that this node no longer has`,
      evidence: [has(`has the local address ${local}`)],
      remedy: {
        text: 'Put that address back, or restart flannel if the node has a new one for good.',
        commands: restart,
      },
    });
  }

  const subnet = paths.subnets.find((cidr) => familyOf(cidr) === family);
  const own = subnet === undefined ? undefined : addressOf(networkOf(subnet));
  // Where the CNI config has left the Node's podCIDR, the link is right and the config is not.
  const isAgreed = !node?.podCidrs.length || node.podCidrs.includes(subnet ?? '');
  if (own !== undefined && isAgreed && !link.addresses.some(({ cidr }) => addressOf(cidr) === own)) {
    const cidr = `${own}/${bitsOf(family)}`;
    faults.push({
      subject: `${name} address`,
      severity: 'warning',
      summary: `${name} lacks its address ${own}`,
      impact: [
        "the node's own packets to other nodes' pods, and those of NodePorts, get a source whose replies may be lost",
      ],
      evidence: [has(`has ${link.addresses.map((it) => it.cidr).join(', ') || 'no address'}`)],
      remedy: {
        text: 'Put the address back.',
        commands: [sh`ip address add ${cidr} dev ${name}`],
        undo: [sh`ip address del ${cidr} dev ${name}`],
      },
      explainedBy: [{ check: 'cni.flannel-subnet' }, { check: 'cni.bridge-subnet' }],
    });
  }
  return faults;
}

export const flannelLink = defineCheck({
  id: 'route.flannel-link',
  title: "This node's end of flannel is what the other nodes expect",
  about:
    "flanneld publishes its address and its link's MAC address in the Node, once. This check compares the VXLAN link " +
    "with those, with its VNI and with the node's pod subnet. It also finds a peer that has published an address of " +
    'this node, as every VM behind the same kind of NAT adapter does, and a tunnel whose address is on another ' +
    'link than the one on which its peers are.',
  quietOn: [
    'a NAT adapter that flannel does not use, or a second network that it uses on purpose',
    'a public address that the node does not hold itself',
    'MACAddressPolicy=persistent while the addresses agree',
    'a link that is left over beside routes that go another way',
  ],
  symptoms: ['Using interface with name … and address 10.0.2.15'],
  async run(facts) {
    const [paths, node] = await Promise.all([facts.get(flannelPaths), facts.ifKnown(ownNode)]);
    const restart = await facts.get(flannelRestart);
    const routed = new Set([...paths.routes.values()].map(({ hops: [hop] }) => hop?.gateway && hop.device));
    // The kernel drops a link's routes with its last address, and only the FDB still shows that it was in use.
    const { remotes } = await facts.get(podNetwork);
    const isUsed = ({ link, fdb }: Vxlan): boolean =>
      routed.has(link.name) || (fdb.size > 0 && !remotes.some(({ observed }) => observed));
    const used = paths.vxlans.filter(isUsed);
    const faults = [
      ...(await sharedAddress(facts, paths, node)),
      ...(await Promise.all(used.map((it) => wrongUplink(facts, it, node)))).flat(),
      ...used.flatMap((it) => linkFaults(paths, it, node, restart)),
    ];
    if (faults.length > 0 && (await isRecent(facts))) return skip('the node has only just started');
    return faults.map((fault): Problem => ({
      severity: 'critical',
      impact: ['pods here and pods on other nodes cannot reach each other'],
      // flanneld may be between making its link and publishing it.
      probed: true,
      ...fault,
    }));
  },
});
