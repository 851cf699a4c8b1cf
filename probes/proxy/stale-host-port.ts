import { withPort } from '../address.ts';
import { defineCheck } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { deleteCommand, restoreCommands, ruleEvidence } from '../flows/remedy/rule-commands.ts';
import { listeners } from '../node/basics.ts';
import { ownPods } from '../node/cluster.ts';
import { observedPods } from '../node/pods/local.ts';
import { sh } from '../shell.ts';
import { sandboxRuns } from './facts/host-port-pods.ts';
import { clash, hostPortRules, type Mapping } from './facts/host-port-rules.ts';

/** No answer where nothing on the node tells. */
async function isLive(facts: Facts, { sandbox, target }: Mapping): Promise<boolean | undefined> {
  const runs = sandbox === undefined ? undefined : (await facts.get(sandboxRuns))(sandbox);
  if (runs !== undefined) return runs;
  const pods = await facts.ifKnown(ownPods);
  if (pods) return pods.some(({ ips, phase }) => ips.includes(target.address) && /Running|Pending/.test(phase));
  const seen = (await facts.ifKnown(observedPods)) ?? [];
  const pod = seen.find(({ address }) => address === target.address);
  // A lease or a neighbour entry outlives its pod, and a veth does not.
  if (pod) return pod.port !== undefined || pod.name !== undefined ? true : undefined;
  return seen.length > 0 ? false : undefined;
}

const targetOf = ({ target, port }: Mapping): string => withPort(target.address, target.port ?? port);

async function problemOf(facts: Facts, first: Mapping, rivals: Mapping[]): Promise<Problem[]> {
  const states = await Promise.all([first, ...rivals].map((mapping) => isLive(facts, mapping)));
  if (states[0] === true) return [];
  const certain = states[0] === false;
  // The plugin appends, so with no better sign the last is the newest.
  const live =
    rivals.find((_, index) => states[index + 1] === true) ?? rivals.findLast((_, index) => states[index + 1] !== false);
  const listens =
    certain && (await facts.ifKnown(listeners))?.some(({ port, protocol }) => clash(first, { port, protocol }));
  if (live ? targetOf(live) === targetOf(first) : !listens) return [];

  const stale = [first, ...rivals.slice(0, live && rivals.indexOf(live))];
  const rules = [...new Set(stale.map(({ rule }) => rule))];
  const port = `${first.port}/${first.protocol}`;
  // UDP flows keep their old target for as long as they send.
  const forget = sh`conntrack -D -f ${first.family} -p udp --orig-port-dst ${first.port} --reply-src ${first.target.address} || true`;
  return [
    {
      subject: `hostPort ${first.address === undefined ? '' : `${first.address} `}${port} over ${first.family}`,
      severity: certain ? 'critical' : 'warning',
      summary: `A rule left by an earlier pod takes hostPort ${port} to ${targetOf(first)}${certain ? ', which is gone' : ''}`,
      impact: [
        `connections to port ${port} never reach ${live ? `the pod at ${targetOf(live)}` : 'the process that listens on the node'}`,
      ],
      evidence: [...rules, ...(live ? [live.rule] : [])].map(ruleEvidence),
      remedy: {
        text: certain
          ? 'Delete the stale rule. The plugin was never called to remove it when its sandbox ended.'
          : `Confirm that no pod has the address ${first.target.address}, then delete the first rule: ${rules.map(deleteCommand).join('; ')}`,
        // The rule may be a live pod's.
        ...(certain && {
          commands: [...rules.map(deleteCommand), ...(first.protocol === 'udp' ? [forget] : [])],
          undo: restoreCommands(rules),
        }),
      },
      probed: true,
    },
  ];
}

export const staleHostPort = defineCheck({
  id: 'proxy.stale-host-port',
  title: "No dead pod's hostPort rule comes before a live one",
  about:
    "When a sandbox ends without the CNI plugin being called, its hostPort rule stays, and matches before the new pod's. " +
    'This check finds the first rule for each port, and reports it when its sandbox or target is gone and it hides a ' +
    'later rule or a process that listens on the node. It is a warning where nothing tells which pod is alive.',
  quietOn: [
    'the same port on another protocol or host address',
    'two live pods during a rollout',
    'a stale rule that hides nothing',
  ],
  symptoms: ['hostPort … no route to host', 'CNI-HOSTPORT-DNAT'],
  async run(facts) {
    // A map holds each port once, so its elements hide no other.
    const mappings = (await facts.get(hostPortRules)).filter(({ element }) => !element);
    const rivalry = (a: Mapping, b: Mapping): boolean => a.family === b.family && clash(a, b);
    const firsts = mappings.filter((mapping) => mappings.find((other) => rivalry(mapping, other)) === mapping);
    const problems = firsts.map((first) =>
      problemOf(
        facts,
        first,
        mappings.filter((other) => other !== first && rivalry(first, other)),
      ),
    );
    // One sandbox's rule can hold several ports, and is deleted once.
    const merged = new Map<string, Problem>();
    for (const problem of (await Promise.all(problems)).flat()) {
      const key = problem.evidence[0]?.source ?? problem.subject;
      const known = merged.get(key);
      if (known) known.impact.push(...problem.impact);
      else merged.set(key, problem);
    }
    return [...merged.values()];
  },
});
