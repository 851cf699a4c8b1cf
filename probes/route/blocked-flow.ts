import { contains, familyOf } from '../address.ts';
import { defineCheck } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Cause, Problem } from '../finding.ts';
import type { Blockage } from '../flows/flow.ts';
import { addressEvidence, describeBlockage } from '../flows/impact.ts';
import { lostLocalDelivery } from '../flows/remedy/local-delivery.ts';
import { diagnose, type Diagnosis, type Stuck } from '../flows/remedy/routes.ts';
import { surroundings } from '../flows/surroundings.ts';
import { blockagesOf, tracedFlows } from '../flows/traced.ts';
import { type PodNetwork, podNetwork } from '../node/pods/network.ts';
import { podRanges } from '../node/pods/ranges.ts';

function stuckOf({ pods, remotes }: PodNetwork, { cause, failures: [failure] }: Blockage): Stuck {
  const { destination: dst } = cause;
  const { flow, leg } = failure ?? {};
  const [sender, receiver] = leg === 'reply' ? [flow?.to, flow?.from] : [flow?.from, flow?.to];
  // A Service's endpoint is no end of the flow.
  const end =
    [receiver, ...pods].find((it) => it?.address === dst) ?? remotes.find(({ subnet }) => contains(subnet, dst));
  return {
    dst,
    src: sender?.address ?? dst,
    in: sender?.device,
    behind: end?.device,
    astray: cause.kind === 'wrong-interface' ? cause.device : undefined,
    ip: familyOf(dst) === 'ipv6' ? ['ip', '-6'] : ['ip'],
  };
}

const NO_WAY_OUT = "Unless pods are kept from the outside on purpose, give their packets the node's default route.";

const peerRouteChecks = ['route.flannel-peers', 'cni.calico-bgp', 'cni.calico-tunnel', 'cni.flannel-subnet'];

async function causesOf(facts: Facts, dst: string): Promise<Cause[]> {
  const range = (await facts.get(podRanges)).find((it) => contains(it, dst));
  if (range === undefined) return familyOf(dst) === 'ipv6' ? [{ check: 'sysctl.accept-ra' }] : [];
  const local = (await facts.get(podNetwork)).subnets.some((subnet) => contains(subnet, dst));
  const checks = local ? ['cni.bridge-subnet'] : peerRouteChecks;
  return [...checks.map((check) => ({ check })), { check: 'route.pod-overlap', subject: range }];
}

export const blockedFlow = defineCheck({
  id: 'route.blocked-flow',
  title: 'Routes lead every flow that the node must carry to its destination',
  about:
    'This check reports the traced flows that routing ends: there is no route; a blackhole, unreachable or ' +
    'prohibit route or rule takes them; or they leave by an interface that does not lead to their destination, as ' +
    "when a VPN's table captures the pod subnet. A command is offered only if the lookup succeeds with it applied. " +
    'It also reports a node that does not accept packets for its own address, as when the `lookup local` rule is gone.',
  quietOn: [
    "Calico's blackhole route for its own block, and its routes to addresses lent from another node's",
    'a pod with an AWS security group of its own',
    "routing rules and tables that the node's flows do not meet",
    'the `lookup local` rule at another priority, as Cilium and GKE have it',
    'pod subnets that the cloud routes, behind the default route',
  ],
  symptoms: ['connect: network is unreachable', 'connect: invalid argument', 'connect: permission denied'],
  async run(facts) {
    const families = await facts.get(surroundings);
    const deaf = (await Promise.all(families.map((around) => lostLocalDelivery(facts, around)))).flat();
    // Whatever else the flows meet follows from that.
    if (deaf.length > 0) return deaf;

    const traced = await facts.get(tracedFlows);
    const found = new Map<string, { diagnosis: Diagnosis; blockages: Blockage[] }>();
    for (const blockage of [...blockagesOf(traced, 'route'), ...blockagesOf(traced, 'wrong-interface')]) {
      const diagnosis = await diagnose(facts, stuckOf(await facts.get(podNetwork), blockage), blockage.cause);
      const known = found.get(diagnosis.subject);
      // A command for the one address that stands for the outside would fix nothing.
      if (blockage.failures[0]?.flow.to.anywhere && blockage.failures[0].leg === 'request')
        diagnosis.remedy = known?.diagnosis.remedy ?? { text: NO_WAY_OUT };
      const commands = [
        ...new Set([...(known?.diagnosis.remedy.commands ?? []), ...(diagnosis.remedy.commands ?? [])]),
      ];
      const undo = [...new Set([...(known?.diagnosis.remedy.undo ?? []), ...(diagnosis.remedy.undo ?? [])])];
      found.set(diagnosis.subject, {
        diagnosis: { ...diagnosis, remedy: { ...diagnosis.remedy, commands, undo } },
        blockages: [...(known?.blockages ?? []), blockage],
      });
    }
    const problems = [...found.values()].map(
      async ({ diagnosis: { fault, ...diagnosis }, blockages }): Promise<Problem> => {
        const failures = blockages.flatMap((blockage) => blockage.failures);
        const { harm, ...described } = describeBlockage(failures);
        const seen = new Map(blockages.map(({ cause: { source, text } }) => [text, { source, text }]));
        return {
          ...described,
          ...diagnosis,
          summary: `${fault} stops ${harm}`,
          evidence: [...seen.values(), addressEvidence(failures)],
          explainedBy: [
            { check: 'route.node-links' },
            ...(await Promise.all(blockages.map(({ cause }) => causesOf(facts, cause.destination)))).flat(),
          ],
        };
      },
    );
    return Promise.all(problems);
  },
});
