import { families, type Family, familyOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Evidence, Problem } from '../finding.ts';
import { isPublic, masquerading } from '../flows/expected.ts';
import { outsideAddress } from '../flows/surroundings.ts';
import { isAgentRestarting, isRecent } from '../node/age.ts';
import type { LocalPod } from '../node/pods/network.ts';
import type { Branch } from '../packet/trace/branch.ts';
import { trace } from '../packet/trace/trace.ts';
import { masqueradeFault } from '../path/masquerade.ts';
import { type Site, site } from '../path/space.ts';
import { shortList } from '../text.ts';

/** The CNI plugins write a rule for each pod, so one pod does not speak for all. */
const MAX_PODS = 8;

/** Returns the pod's packet to the outside, if it is certain to leave as it is. */
async function bare({ space }: Site, { address, device, port }: LocalPod): Promise<Branch | undefined> {
  const dst = outsideAddress(familyOf(address));
  const packet = { src: address, dst, protocol: 'tcp', dport: 443, in: device, inPort: port };
  const { verdict, branches, shown } = await trace(space.model, packet);
  // An egress gateway takes the packet through a tunnel, or by a table of its own, and masquerades it there.
  const isSteered =
    shown.route?.table !== 'main' || space.links.some((it) => it.name === shown.packet.out && it.tunnel);
  const isBare = branches.every(({ fate, packet: { src } }) => fate === 'left' && src === address);
  return verdict === 'accept' && isBare && !isSteered ? shown : undefined;
}

async function problemsIn(node: Site, family: Family, meant: Evidence): Promise<Problem[]> {
  const pods = (node.network?.pods ?? [])
    .filter(
      ({ address, observed, settled }) => observed && settled && familyOf(address) === family && !isPublic(address),
    )
    .slice(0, MAX_PODS);
  const branches = await Promise.all(pods.map((pod) => bare(node, pod)));
  const first = branches.find(Boolean);
  if (!first) return [];
  const { subject, summary, evidence, remedy } = await masqueradeFault(node, first, meant);
  const names = pods.filter((_, index) => branches[index]).map(({ name, address }) => name ?? address);
  const impact = [
    `pods time out on every address outside the cluster, unless a router knows their range: ${shortList(names)}`,
  ];
  return [{ subject, severity: family === 'ipv4' ? 'warning' : 'info', summary, impact, evidence, remedy }];
}

export const masquerade = defineCheck({
  id: 'pod.masquerade',
  title: "Pods' packets to the outside are masqueraded where the pod network is set to do so",
  about:
    "A pod's private address means nothing outside the cluster. Where flannel's subnet.env, the CNI config's ipMasq " +
    "or kube-router's flags say that egress is masqueraded, a traced packet must leave with another source. For IPv6 " +
    'it is only info, because those settings often cover IPv4 alone.',
  quietOn: [
    'a network that is not set to masquerade, or whose pods have the addresses of the cloud or public ones',
    'a node with no route to the outside, or whose firewall closes it',
    'the first minute of a new pod of flannel, which takes its rules away and writes them again',
    'ranges that are left out on purpose, and egress gateways',
  ],
  symptoms: [],
  async run(facts) {
    const meant = await facts.get(masquerading);
    if (!meant) return skip('nothing says that the pod network masquerades');
    if (await isRecent(facts)) return skip('the node has only just started');
    if (await isAgentRestarting(facts)) return skip("the pod network's agent has only just started");
    const node = await facts.get(site);
    return (await Promise.all(families.map((family) => problemsIn(node, family, meant)))).flat();
  },
});
