import { contains, familyOf } from '../address.ts';
import type { Facts } from '../facts.ts';
import type { Evidence, Remedy } from '../finding.ts';
import { packetModel } from '../node/packet-model.ts';
import { restartRemedy } from '../node/services/restart.ts';
import { advise } from '../node/sysctl/change.ts';
import { IPVS_CONNTRACK } from '../packet/ipvs.ts';
import { nftFamilyOf, toolOf } from '../packet/rule.ts';
import { type Branch, sysctlName } from '../packet/trace/branch.ts';
import { sh } from '../shell.ts';
import type { Site } from './space.ts';
import type { Fault } from './way.ts';

async function remedyOf({ space, network }: Site, { packet: { src, out = '' } }: Branch): Promise<Remedy> {
  const family = familyOf(src);
  const subnet = network?.subnets.find((it) => contains(it, src));
  const cluster = network?.clusterRanges.find((it) => contains(it, src));
  const text =
    "Restart the pod network's agent on this node, which writes the rule, or recreate the pods if the CNI plugin does.";
  // The rule must leave out what goes to other nodes' pods, which a tunnel does by itself.
  const tunnelled = network?.remotes.every(({ device }) => network.tunnels.some(({ link }) => link.name === device));
  if (subnet === undefined || (cluster === undefined && !tunnelled)) return { text };
  const nat = (await space.model.tables(family)).find(({ table, store }) => table === 'nat' && store !== 'nftables');
  const tool = toolOf(nat ?? { store: 'iptables', family: nftFamilyOf(family) });
  const rule = ['POSTROUTING', '-s', subnet, ...(cluster ? ['!', '-d', cluster] : []), '-o', out, '-j', 'MASQUERADE'];
  return {
    text: `${text} Until then, the command masquerades this node's pods.`,
    commands: [sh`${tool} -w -t nat -A ${rule}`],
    undo: [sh`${tool} -w -t nat -D ${rule}`],
  };
}

/** For a pod's packet that leaves the cluster as it is. `meant` is what shows that it should not. */
export async function masqueradeFault(node: Site, branch: Branch, meant: Evidence): Promise<Fault> {
  const { src, out = '' } = branch.packet;
  // A rule that ends the NAT chain would keep a new one from being reached too.
  const skip = branch.steps.find(
    ({ stage, rule, action, depth }) =>
      stage === 'postrouting' &&
      rule?.table === 'nat' &&
      (action?.kind === 'accept' || (action?.kind === 'return' && depth === 0)),
  );
  const untracked = branch.steps.find(({ rule }) => !branch.connection && rule?.untracks);
  const culprit = skip ?? untracked;
  const family = familyOf(src) === 'ipv4' ? 'IPv4' : 'IPv6';
  return {
    ...{ kind: 'masquerade', check: 'pod.masquerade', subject: `${family} egress` },
    summary: `Pods' ${family} packets leave the cluster without being masqueraded, so nothing outside can answer them`,
    evidence: [
      { source: 'NAT', text: `a packet leaves by ${out} with the pod's own address ${src}` },
      ...(culprit ? [{ source: culprit.source, text: culprit.text }] : []),
      meant,
    ],
    remedy: culprit
      ? { text: `${culprit.source} keeps the packet from being masqueraded. Have it leave out pods' packets.` }
      : await remedyOf(node, branch),
  };
}

/** The fault of a request that IPVS passes on with a source from which no reply comes back to this node. */
export async function ipvsSourceFault(facts: Facts, { packet, connection }: Branch): Promise<Fault> {
  const found = { kind: 'masquerade', check: 'proxy.ipvs-masquerade' } as const;
  const left = { source: 'NAT', text: `a packet leaves for ${packet.dst} with the source ${packet.src}` };
  if (connection || (await (await facts.get(packetModel)).sysctl(IPVS_CONNTRACK)) !== '0') {
    return {
      ...{ ...found, subject: 'masquerade rules', evidence: [left] },
      summary: "kube-proxy's masquerade rules for IPVS are gone or passed by",
      remedy: await restartRemedy(facts),
    };
  }
  const why = 'without it, no NAT rule sees the packets that IPVS passes on';
  const { evidence, remedy } = await advise(facts, [{ path: IPVS_CONNTRACK, live: '0', needed: '1', why }]);
  return {
    ...{ ...found, subject: sysctlName(IPVS_CONNTRACK), evidence: [...evidence, left] },
    summary: `${sysctlName(IPVS_CONNTRACK)} is 0, so connections through IPVS are not masqueraded`,
    remedy: { text: 'Turn it on. kube-proxy does so only when it starts.', ...remedy },
  };
}
