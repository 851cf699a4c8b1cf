import { contains } from '../address.ts';
import { recordedOr } from '../errors.ts';
import { defineFact, type Facts } from '../facts.ts';
import type { Link } from '../host/net/links.ts';
import type { Glance } from '../host/net/namespaces.ts';
import { byText } from '../text.ts';
import { graces, isWithin } from './age.ts';
import { clock, links } from './basics.ts';
import { attachments, liveAttachments } from './cni/address-plan.ts';
import { configInUse } from './cni/config-in-use.ts';
import { knownPods, podName } from './pods/known.ts';
import { listedPods } from './pods/local.ts';
import { podNetwork } from './pods/network.ts';

/** A pod of this node, as it should be and as it looks from outside its namespace. */
export interface PodSpace {
  /** namespace/name */
  name?: string;
  /** Those that it was given, whether or not it still has them. */
  addresses: string[];
  /** The file of the namespace that holds one of them. It is missing when none is seen to. */
  netns?: string;
  pid?: number;
  glance?: Glance;
  /** The name of the node's end of its link, where that is known. `veth` is missing if that link is gone. */
  vethName?: string;
  veth?: Link;
  /** The bridge that its veth belongs on. */
  bridge?: string;
  /** Not known to be under 30 s old, or to be going away. */
  settled: boolean;
  /** Its runtime has a network stack of its own, as gVisor and Kata do, so its namespace tells little. */
  sandboxed?: boolean;
}

/** The node's other network namespaces. Empty in a snapshot that does not hold them. */
export const namespaces = defineFact((host) => recordedOr(host.namespaces(), []));

const VETH_NAME = /^(veth|cali|eni|azv|gke|lxc)/;
const SANDBOXED = /gvisor|runsc|kata/;

/** The pods that the CNI's results describe. A result can outlive its pod, so one whose veth is gone needs a second source. */
async function fromResults(facts: Facts): Promise<PodSpace[]> {
  const [results = [], live = [], listed, config, { now, bootedAt }] = await Promise.all([
    facts.ifKnown(attachments),
    facts.ifKnown(liveAttachments),
    facts.get(listedPods),
    facts.ifKnown(configInUse),
    facts.get(clock),
  ]);
  // Some plugins list the pod's own eth0 as a link of the node, whose eth0 is a veth too if it runs in a container.
  const veths = new Map(
    live
      .filter(({ veth }) => !/^eth\d+$/.test(veth.name))
      .map(({ sandbox, network, veth }) => [`${sandbox} ${network}`, veth]),
  );
  const names = new Map(listed?.map(({ address, name }) => [address, name]));
  return results
    .toSorted((a, b) => b.modifiedAt - a.modifiedAt)
    .flatMap(({ sandbox, network, pod: name, addresses, links: made, modifiedAt }): PodSpace[] => {
      const veth = veths.get(`${sandbox} ${network}`);
      const isListed = name !== undefined && addresses.some((address) => names.get(address) === name);
      if (veth ? name === undefined && network !== config?.name : !isListed || modifiedAt < bootedAt) return [];
      const vethName = veth?.name ?? made.find((link) => VETH_NAME.test(link));
      // The bridge plugin lists its bridge ahead of the veth.
      const bridge = vethName !== undefined && made[1] === vethName ? made[0] : undefined;
      const settled = (isListed || !listed) && !isWithin(graces.newPod, now, modifiedAt);
      return [{ name, addresses, vethName, veth, bridge, settled }];
    });
}

/** Every pod here that is not in the host's network, with its namespace. It needs no API server or runtime. */
export const podSpaces = defineFact(async (_, facts): Promise<PodSpace[]> => {
  const [network, all, spaces, listed, known, { now }] = await Promise.all([
    facts.get(podNetwork),
    facts.get(links),
    facts.ifKnown(namespaces),
    facts.get(listedPods),
    facts.get(knownPods),
    facts.get(clock),
  ]);
  const byAddress = new Map<string, PodSpace>();
  const add = (pod: PodSpace): void => {
    if (!pod.addresses.some((it) => byAddress.has(it))) for (const it of pod.addresses) byAddress.set(it, pod);
  };
  (await fromResults(facts)).forEach(add);

  const linkNamed = new Map(all.map((link) => [link.name, link]));
  const routed = network.pods.filter(({ observed, device }) => observed && device !== network.bridgeName);
  const vethOf = new Map(routed.map(({ address, device, port }) => [address, linkNamed.get(port ?? device)]));
  const isInSubnet = (address: string): boolean => network.subnets.some((subnet) => contains(subnet, address));
  const found = (addresses: string[], more: Pick<PodSpace, 'name' | 'settled'>): void => {
    const veth = addresses.map((address) => vethOf.get(address)).find(Boolean);
    const bridge = !veth && addresses.some(isInSubnet) ? network.bridgeName : undefined;
    add({ addresses, vethName: veth?.name, veth, bridge, ...more });
  };
  for (const { address, name, since = 0, leaving } of listed ?? []) {
    const settled = !leaving && !isWithin(graces.newPod, now, since);
    const own = listed?.filter((it) => it.name === name).map((it) => it.address) ?? [];
    found(own, { name, settled });
    const pod = byAddress.get(address);
    if (pod) pod.settled &&= settled;
  }
  // Where pods are listed, one that is not is starting or ending.
  const isPodAddress = (address: string): boolean => vethOf.has(address) || isInSubnet(address);
  for (const { glance } of spaces ?? []) found(glance?.addresses.filter(isPodAddress) ?? [], { settled: !listed });
  for (const address of vethOf.keys()) found([address], { settled: !listed });

  for (const { path, pid, glance } of spaces ?? []) {
    for (const pod of glance?.addresses.map((address) => byAddress.get(address)) ?? [])
      if (pod && pod.netns === undefined) Object.assign(pod, { netns: path, pid, glance });
  }
  const sandboxed = new Set(known.all.filter((it) => SANDBOXED.test(it.sandbox?.runtimeHandler ?? '')).map(podName));
  const pods = [...new Set(byAddress.values())].map((pod) => ({ ...pod, sandboxed: sandboxed.has(pod.name ?? '') }));
  return pods.sort((a, b) => byText(a.addresses.join(), b.addresses.join()));
});
