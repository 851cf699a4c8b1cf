// What can be wrong between a pod and its node. `why` and the check of each cycle both use these.
import { addressOf, contains, familyOf, prefixOf } from '../address.ts';
import type { Remedy } from '../finding.ts';
import type { Link } from '../host/net/links.ts';
import { addressPlan } from '../node/cni/address-plan.ts';
import { sh } from '../shell.ts';
import { holds, linkNamed, type Pod, podLabel, type Site } from './space.ts';
import type { Fault } from './way.ts';

export const RECREATE = 'Delete the pod, so that its replacement is given a new network.';

/** A line that runs in the pod's network namespace. */
export const inPod = ({ netns = '' }: Pod, line: string): string => `${sh`nsenter --net=${netns}`} ${line}`;

export function cutOff(pod: Pod, kind: Fault['kind'], why: string, text: string, remedy: Remedy): Fault {
  const label = podLabel(pod);
  const evidence = [{ source: pod.vethName ?? `pod ${label}`, text }];
  return { kind, check: 'pod.cut-off', subject: label, summary: `Pod ${label} is cut off: ${why}`, evidence, remedy };
}

const plugIn = (veth: string, bridge: string): string[] => [
  sh`ip link set ${veth} master ${bridge}`,
  sh`ip link set ${veth} type bridge_slave hairpin on`,
];

/** A bridge that is made anew has none of the old one's ports. */
async function lostBridge({ facts, pods }: Site, name: string, mtu: number): Promise<Fault> {
  const veths = pods.flatMap(({ bridge, veth }) => (bridge === name && veth && !veth.master ? veth.name : []));
  const plan = await facts.ifKnown(addressPlan);
  const ranges = plan?.bridge?.name === name && plan.bridge.isGateway ? plan.rangeSets.flat() : [];
  const commands = [
    sh`ip link add ${name} mtu ${mtu} type bridge`,
    ...ranges.map(({ gateway, subnet }) => sh`ip address add ${`${gateway}/${prefixOf(subnet)}`} dev ${name}`),
    sh`ip link set ${name} up`,
    ...veths.flatMap((veth) => plugIn(veth, name)),
  ];
  const cause = 'Then find what deleted the bridge.';
  return {
    ...{ kind: 'link', check: 'pod.cut-off', subject: name },
    summary: `The pods are off their bridge, because ${name} was deleted`,
    evidence: [{ source: name, text: `there is no such link, and these veths are on no bridge: ${veths.join(', ')}` }],
    remedy:
      ranges.length > 0
        ? {
            text: `Make the bridge again and put the pods back on it. ${cause}`,
            commands,
            undo: [sh`ip link del ${name}`],
          }
        : { text: `Delete this node's pods. Their replacements bring the bridge back. ${cause}` },
  };
}

/** A link loses its IPv6 addresses when it goes down, and one of them may be the pod's gateway. */
async function gatewayBack(node: Site, pod: Pod, device: string): Promise<string[]> {
  const address = pod.addresses.find((it) => familyOf(it) === 'ipv6');
  if (address === undefined) return [];
  const { inside, link } = await node.open(pod);
  const own = link?.addresses.find(({ cidr }) => addressOf(cidr) === address)?.cidr;
  const routes = (await inside?.model.routes('ipv6')) ?? [];
  const gateway = routes.find(({ dst }) => prefixOf(dst) === 0)?.hops[0]?.gateway;
  if (own === undefined || gateway === undefined || contains('fe80::/10', gateway)) return [];
  const prefix = pod.veth?.master === undefined ? 128 : prefixOf(own);
  return [sh`ip address replace ${`${gateway}/${prefix}`} dev ${device} nodad`];
}

async function bridgeDown(node: Site, pod: Pod, { name }: Link): Promise<Fault> {
  return {
    ...{ kind: 'link', check: 'pod.cut-off', subject: name },
    summary: `The pods are cut off, because their bridge ${name} is down`,
    evidence: [{ source: name, text: 'the link is down' }],
    // The kernel drops the bridge's route too, and that finding gives the same command.
    explainedBy: node.network?.subnets.map((subnet) => ({
      check: 'route.blocked-flow',
      subject: `route to ${subnet}`,
    })),
    remedy: {
      text: 'Set it up. If a network manager took it down, have it leave the pod network alone.',
      commands: [sh`ip link set ${name} up`, ...(await gatewayBack(node, pod, name))],
      undo: [sh`ip link set ${name} down`],
    },
  };
}

async function vethDown(node: Site, pod: Pod, { name, master }: Link): Promise<Fault> {
  // The kernel drops a link's routes when it goes down.
  const isRouted = master === undefined && node.network?.dataplane === 'netfilter';
  const routes = isRouted ? pod.addresses.map((address) => sh`ip route replace ${address} dev ${name}`) : [];
  return cutOff(pod, 'link', `its veth ${name} is down`, 'the link is down', {
    text: 'Set the link up. If a network manager took it down, have it leave the pod network alone.',
    commands: [sh`ip link set ${name} up`, ...(isRouted ? await gatewayBack(node, pod, name) : []), ...routes],
    undo: [sh`ip link set ${name} down`],
  });
}

async function pinnedElsewhere({ space }: Site, pod: Pod, { name, master }: Link): Promise<Fault | undefined> {
  if (!pod.link || master === undefined) return undefined;
  const entry = (await space.pinnedMacs(master)).find(({ mac, port }) => mac === pod.link?.mac && port !== name);
  if (!entry) return undefined;
  const words = [entry.mac, 'dev', entry.port, 'master'];
  const why = `an FDB entry of ${master} sends its frames to ${entry.port}, and its veth is ${name}`;
  return cutOff(pod, 'link', why, `${words.join(' ')} ${master} static sticky`, {
    text: 'Delete the entry. The bridge then learns the right port by itself.',
    commands: [sh`bridge fdb del ${words}`],
    undo: [sh`bridge fdb replace ${words} static sticky`],
  });
}

/** What the node's own links show. */
export async function linkFault(node: Site, pod: Pod): Promise<Fault | undefined> {
  const { veth, vethName, bridge: name } = pod;
  if (!veth) {
    if (vethName === undefined) return undefined;
    return cutOff(pod, 'link', `its veth ${vethName} is gone`, 'there is no such link', { text: RECREATE });
  }
  const bridge = linkNamed(node.space, name);
  if (name !== undefined && veth.master !== name && veth.master !== 'ovs-system') {
    if (!bridge) return lostBridge(node, name, veth.mtu);
    const [now, back] =
      veth.master === undefined ? ['no bridge', ['nomaster']] : [veth.master, ['master', veth.master]];
    return cutOff(pod, 'link', `its veth ${veth.name} is off its bridge ${name}`, `it is a port of ${now}`, {
      text: 'Put the link back on the bridge.',
      commands: [...plugIn(veth.name, name), ...(veth.up ? [] : [sh`ip link set ${veth.name} up`])],
      undo: [sh`ip link set ${veth.name} ${back}`],
    });
  }
  if (bridge?.bridge && !bridge.up) return bridgeDown(node, pod, bridge);
  if (!veth.up) return vethDown(node, pod, veth);
  if (!veth.carrier)
    return cutOff(pod, 'link', `the pod's own end of ${veth.name} is down`, 'the link has no carrier', {
      text: `Something in the pod took its link down, and its routes went with it. ${RECREATE}`,
    });
  const isRouted = veth.kind === 'veth' && veth.master === undefined && node.network?.dataplane === 'netfilter';
  if (
    isRouted &&
    veth.noArp &&
    !(await node.space.neighbours()).some(({ device, states }) => device === veth.name && states.includes('PERMANENT'))
  )
    return cutOff(pod, 'neighbour', `ARP is off on its veth ${veth.name}`, 'the link has the flag NOARP', {
      text: "Turn it on. Without it, the node puts the link's own MAC address on the pod's frames.",
      commands: [sh`ip link set ${veth.name} arp on`],
      undo: [sh`ip link set ${veth.name} arp off`],
    });
  const state = veth.port?.state;
  if (state !== 'disabled' && state !== 'blocking') return pinnedElsewhere(node, pod, veth);
  return cutOff(pod, 'link', `the bridge does not forward on its port ${veth.name}`, `the port is ${state}`, {
    text: 'Take the port down and up. If it stays so, look at the spanning tree of the bridge.',
    commands: [sh`ip link set ${veth.name} down`, sh`ip link set ${veth.name} up`],
  });
}

/** `address` is the one in question, where the pod has several. */
export function addressFault(pod: Pod, address?: string): Fault | undefined {
  const { inside } = pod;
  const wanted = pod.addresses.filter((it) => address === undefined || familyOf(it) === familyOf(address));
  const lost = inside && wanted.find((it) => !inside.links.some((link) => holds(link, it)));
  if (lost === undefined) return undefined;
  return cutOff(pod, 'address', `it has lost its address ${lost}`, `no link in the pod holds ${lost}`, {
    text: `Something in the pod removed it, and its routes went with it. ${RECREATE}`,
  });
}

export function hairpinFault({ space }: Site, pod: Pod): Fault | undefined {
  const { veth } = pod;
  // A promiscuous bridge also hands the frame to the node, and some kernels then route it back.
  if (veth?.port?.hairpin !== false || linkNamed(space, veth.master)?.promiscuous) return undefined;
  return {
    ...{ kind: 'hairpin', check: 'pod.hairpin', subject: veth.master ?? '' },
    summary: `Pod ${podLabel(pod)} cannot reach itself through a Service, because hairpin is off on its port ${veth.name}`,
    evidence: [{ source: veth.name, text: `hairpin is off, and ${veth.master ?? ''} is not promiscuous` }],
    remedy: {
      text: 'Turn it on. For new pods, set "hairpinMode": true for the bridge plugin in the CNI config.',
      commands: [sh`ip link set ${veth.name} type bridge_slave hairpin on`],
      undo: [sh`ip link set ${veth.name} type bridge_slave hairpin off`],
    },
  };
}

export const isOwnSubnet = ({ network }: Site, address: string): boolean =>
  network?.subnets.some((subnet) => contains(subnet, address)) ?? false;
