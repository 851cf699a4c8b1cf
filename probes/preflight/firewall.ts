import { families, type Family, familyOf } from '../address.ts';
import { type Outcome, partly } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { confirm } from '../flows/confirm.ts';
import { topologyOf } from '../flows/flow.ts';
import { addressEvidence, describeBlockage, flowLabel } from '../flows/impact.ts';
import { judge } from '../flows/judge.ts';
import { isDecided } from '../flows/judged.ts';
import { ownerOf } from '../flows/remedy/owners/owner-of.ts';
import { type RemediedBlockage, unblock } from '../flows/remedy/unblock.ts';
import type { Host } from '../host/host.ts';
import { joinedIn } from './joined.ts';
import type { Plan } from './plan.ts';

function problemOf({ cause: { subject, source, text }, failures, fix }: RemediedBlockage): Problem {
  const { harm, severity, impact, path } = describeBlockage(failures);
  const title = fix ? `${fix.title}${fix.owner === undefined ? '' : `, from ${fix.owner},`}` : `${source} (${text})`;
  return {
    ...{ subject, severity, path },
    summary: `${title} will stop ${harm}`,
    impact: impact.map((line) => line.replace(' fails with ', ' will fail with ')),
    evidence: [{ source, text }, ...(fix ? [fix.evidence] : []), addressEvidence(failures)],
    remedy: fix?.remedy ?? { text: 'Change this before the machine joins.' },
  };
}

const noWay = (family: Family): Problem => ({
  subject: `${family} route to the control plane`,
  severity: 'critical',
  summary: `The machine has no ${family === 'ipv4' ? 'IPv4' : 'IPv6'} address with a route to the control plane`,
  impact: ['The kubelet will not be able to register'],
  evidence: [
    { source: 'routes', text: 'no route leads to the API server, or --node-ip is not an address of this machine' },
  ],
  remedy: {
    text: 'Give the machine an address and a default route. If it needs none, name its address with --node-ip.',
  },
});

export const familiesOf = ({ podRanges, apiServers }: Plan): Family[] =>
  families.filter((family) =>
    [...podRanges, ...apiServers.map(({ address }) => address)].some((it) => familyOf(it) === family),
  );

/** Walks the flows that the node will have to carry, as the firewall check does on a node. */
export async function firewall(plan: Plan, facts: Facts, host: Host): Promise<Outcome> {
  const problems: Problem[] = [];
  const doubts: string[] = [];
  let hasPods = false;
  for (const family of familiesOf(plan)) {
    const joined = await joinedIn(facts, plan, family);
    if (!joined) {
      problems.push(noWay(family));
      continue;
    }
    const { model, network, around, flows } = joined;
    const topology = topologyOf(network);
    const judged = flows.map(async (flow) => {
      const first = await judge(model, topology, [flow]);
      return (first?.failures.length ? await confirm(model, topology, [flow], first) : first) ?? [];
    });
    const judgements = (await Promise.all(judged)).flat();
    const ground = { model, topology, families: [around], ownerOf: ownerOf.bind(null, host) };
    problems.push(...(await unblock(ground, judgements.filter(isDecided))).blockages.map(problemOf));
    for (const { flow, unknown } of judgements)
      if (unknown !== undefined) doubts.push(`cannot tell whether ${flowLabel(flow)} will pass: ${unknown}`);
    hasPods ||= around.pods.length > 0;
  }
  if (familiesOf(plan).length === 0) doubts.push('the snapshot shows neither a pod range nor an API server');
  if (hasPods || doubts.length > 0) return partly(problems, doubts);
  return {
    problems,
    passed: "pods' flows are not traced, because netfilter will not carry them or their range is not known",
  };
}
