import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Evidence, Problem } from '../finding.ts';
import type { Link } from '../host/net/links.ts';
import { links } from '../node/basics.ts';
import { configInUse } from '../node/cni/config-in-use.ts';
import { subnetEnv } from '../node/cni/subnet-env.ts';
import { type PodNetwork, podNetwork, type Tunnel } from '../node/pods/network.ts';
import { IPV6_EXTRA } from '../node/pods/tunnels.ts';
import { sh } from '../shell.ts';
import { shortList } from '../text.ts';
import { calicoMtuFile, MTU_FILE } from './facts/calico.ts';
import { defaultUplink, uplinkTo } from './facts/uplink.ts';

const DEFAULT_MTU = 1500;
/** That of WireGuard over IPv6. */
const MOST_OVERHEAD = 80;
const IPV6_MINIMUM = 1280;
const HANGS = 'small requests work, while TLS handshakes and large replies can hang';

/** The largest packet of a pod that fits one way out of the node. */
interface Way {
  mtu: number;
  evidence: Evidence;
  /** A tunnel that takes larger packets than its uplink can carry. */
  oversized?: Link;
}

async function throughTunnel(
  facts: Facts,
  { link, overhead, kind, family }: Tunnel,
  peer: string | undefined,
): Promise<Way> {
  const bound = (await facts.get(links)).find(({ name }) => name === link.tunnel?.device);
  const toPeer = bound ?? (peer === undefined ? undefined : await uplinkTo(facts, peer));
  // Calico can route the peers themselves through WireGuard, which then takes the pods' packets unwrapped.
  const { tunnels, dataplane } = await facts.get(podNetwork);
  const isOwn = tunnels.some((other) => other.link.name === toPeer?.name);
  const uplink = toPeer && !isOwn ? toPeer : await defaultUplink(facts, family);
  const room = (uplink?.mtu ?? Infinity) - overhead;
  const under = uplink ? `, over ${uplink.name} with MTU ${uplink.mtu} less ${overhead} for ${kind}` : '';
  const evidence = { source: `link ${link.name}`, text: `has MTU ${link.mtu}${under}` };
  // flannel gives pods IPv4's MTU whatever the family, and the node itself tells them of its IPv6 tunnel's.
  if (link.name.startsWith('flannel-v6.') && link.mtu <= room) return { mtu: link.mtu + IPV6_EXTRA, evidence };
  // A port of Open vSwitch, as Weave's tunnel is, has a huge MTU by design. With eBPF, Calico leaves VXLAN's at 1500.
  const isLimit = !link.master && !(dataplane === 'ebpf' && kind === 'vxlan');
  if (!isLimit) return { mtu: uplink ? room : link.mtu, evidence };
  return { mtu: Math.min(link.mtu, room), evidence, oversized: link.mtu > room ? link : undefined };
}

async function narrowestWay(facts: Facts, { tunnels, remotes }: PodNetwork): Promise<Way | undefined> {
  const tunnelled = tunnels.map((tunnel) =>
    throughTunnel(facts, tunnel, remotes.find(({ device }) => device === tunnel.link.name)?.node),
  );
  const devices = new Set(remotes.map(({ device }) => device));
  const plain = (await facts.get(links)).filter(
    ({ name }) => devices.has(name) && !tunnels.some(({ link }) => link.name === name),
  );
  // With no route to another node's pods, the network around the node carries them.
  const uplink =
    plain.length + tunnels.length === 0
      ? ((await defaultUplink(facts, 'ipv4')) ?? (await defaultUplink(facts, 'ipv6')))
      : undefined;
  const direct = [...plain, ...(uplink ? [uplink] : [])].map(({ name, mtu }) => ({
    mtu,
    evidence: { source: `link ${name}`, text: `has MTU ${mtu}` },
  }));
  return [...(await Promise.all(tunnelled)), ...direct].sort((a, b) => a.mtu - b.mtu)[0];
}

/** What the next pod will get, where the plugin is one whose rules are known. */
async function configuredMtu(facts: Facts): Promise<{ mtu: number; source: string; advice: string } | undefined> {
  const config = await facts.ifKnown(configInUse);
  if (!config || config.plugins.some(({ type, mtu }) => type === 'tuning' && mtu)) return undefined;
  const { plugin, path } = config;
  const own = (plugin.flannel?.delegate ?? plugin).mtu;
  if (plugin.calico) {
    const fromFile = own === undefined ? (await facts.get(calicoMtuFile))?.mtu : undefined;
    const advice = "Set Calico's MTU (veth_mtu in calico-config, or calicoNetwork.mtu in the Installation)";
    // Felix may not have written its file yet.
    return (own ?? fromFile)
      ? { mtu: own ?? fromFile ?? DEFAULT_MTU, source: own ? path : MTU_FILE, advice }
      : undefined;
  }
  if (plugin.flannel && own === undefined) {
    const env = await facts.get(subnetEnv);
    return env?.mtu
      ? { mtu: env.mtu, source: env.path, advice: 'Restart flanneld, which should then set FLANNEL_MTU' }
      : undefined;
  }
  const known = ['bridge', 'ptp', 'flannel'].includes(plugin.type);
  return known
    ? { mtu: own ?? DEFAULT_MTU, source: path, advice: `Set "mtu" in ${path}, or in whatever writes it,` }
    : undefined;
}

async function judge(facts: Facts, network: PodNetwork, way: Way): Promise<Problem[]> {
  const configured = await configuredMtu(facts);
  const setting = configured && configured.mtu > way.mtu ? configured : undefined;
  const podNames = new Map(
    network.pods.filter(({ observed }) => observed).map(({ port, device, name }) => [port ?? device, name]),
  );
  const veths = (await facts.get(links)).filter(
    ({ name, kind, master, mtu }) =>
      kind === 'veth' &&
      mtu > way.mtu &&
      (podNames.has(name) || (master !== undefined && master === network.bridgeName)),
  );
  const { oversized } = way;
  if (!setting && !oversized && veths.length === 0) return [];

  const largest = veths.reduce((most, { mtu }) => Math.max(most, mtu), setting?.mtu ?? oversized?.mtu ?? 0);
  // So small an MTU is the uplink's fault, and the kernel would take IPv6 off a link that is given it.
  const isUplinkWrong = way.mtu < IPV6_MINIMUM;
  const lowered = isUplinkWrong ? undefined : oversized;
  // Pods that wait while Calico is installed start before Felix has written its file. The node tells them what fits.
  const isOfInstall =
    configured?.source === MTU_FILE &&
    !setting &&
    !oversized &&
    largest === DEFAULT_MTU &&
    largest - way.mtu <= MOST_OVERHEAD;
  const advice = [
    isUplinkWrong && `First see whether a link's MTU was lowered by mistake: ${way.mtu} is very small.`,
    lowered && `Lower the MTU of ${lowered.name} to ${way.mtu}, now and in the CNI's settings.`,
    setting && `${setting.advice} to ${way.mtu}.`,
    veths.length > 0 && `Recreate the pods that have the larger MTU: it is set when a pod starts.`,
  ];
  return [
    {
      subject: 'pod MTU',
      severity: isOfInstall ? 'info' : 'warning',
      summary: `${setting || veths.length > 0 ? 'Pods' : 'The tunnel'} may send packets of ${largest} bytes, but only ${way.mtu} fit the way off this node`,
      impact: [HANGS],
      evidence: [
        way.evidence,
        ...(setting ? [{ source: setting.source, text: `gives new pods MTU ${setting.mtu}` }] : []),
        ...(veths.length > 0
          ? [
              {
                source: 'pods',
                text: shortList(veths.map(({ name, mtu }) => `${podNames.get(name) ?? name} has MTU ${mtu}`)),
              },
            ]
          : []),
      ],
      remedy: {
        text: advice.filter(Boolean).join(' '),
        commands: lowered ? [sh`ip link set dev ${lowered.name} mtu ${way.mtu}`] : [],
        undo: lowered ? [sh`ip link set dev ${lowered.name} mtu ${lowered.mtu}`] : [],
      },
    },
  ];
}

export const mtu = defineCheck({
  id: 'cni.mtu',
  title: "Pods' packets fit the way to other nodes",
  about:
    "A pod's MTU plus the tunnel's overhead (IPIP 20, VXLAN 50, WireGuard 60, and 20 more over IPv6) must fit the interface " +
    "that leads to other nodes. Running pods' veths, the MTU that new pods will get and the tunnel itself are all compared with it. A narrower hop beyond the node cannot be seen.",
  quietOn: [
    'a smaller pod MTU',
    'pods that got 1500 before Calico had written its MTU file, which is info',
    "flannel's IPv6 tunnel, which is 20 bytes narrower than its pods by design",
    "Cilium and OVN, which do not set it on the pod's link alone",
    'an idle tunl0 or vxlan.calico, as with peers in the same subnet',
  ],
  symptoms: ['TLS handshake timeout', 'Frag needed and DF set', 'message too long, mtu='],
  async run(facts) {
    const network = await facts.get(podNetwork);
    if (
      network.dataplane === 'ovs' ||
      network.dataplane === 'direct' ||
      network.plugins.includes('cilium-cni') ||
      network.cni === 'cilium'
    ) {
      return skip("the links on the node do not tell this network's MTU");
    }
    const way = await narrowestWay(facts, network);
    return way ? judge(facts, network, way) : skip('no route leads off this node');
  },
});
