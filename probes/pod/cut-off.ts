import { defineCheck, partly, skip } from '../check.ts';
import type { Problem, Remedy } from '../finding.ts';
import { obtain } from '../memoized.ts';
import { podLabel } from '../path/space.ts';
import { firstOf, shortList } from '../text.ts';
import { type CutOffPod, cutOffPods } from './facts/cut-off-pods.ts';

/** More pods than this that are cut off in one way have one cause, and make one finding. */
const MAX_APART = 3;
const MAX_LISTED = 10;

function together(remedies: Remedy[]): Remedy {
  const lines = (key: 'commands' | 'undo'): string[] => [...new Set(remedies.flatMap((it) => it[key] ?? []))];
  return {
    text: [...new Set(remedies.map(({ text }) => text))].join(' '),
    commands: lines('commands'),
    undo: lines('undo'),
  };
}

function problemOf(group: CutOffPod[], everyPod: boolean): Problem[] {
  const [first] = group;
  if (!first) return [];
  const { fault, pod } = first;
  const labels = group.map((it) => podLabel(it.pod));
  const isShared = group.every((it) => it.fault.subject === fault.subject) && fault.check === 'pod.cut-off';
  const isAlone = group.length === 1;
  const named = fault.summary.includes(podLabel(pod)) ? fault.summary : `${fault.summary}: ${shortList(labels, 3)}`;
  const evidence = new Map(group.flatMap((it) => it.fault.evidence).map((it) => [`${it.source} ${it.text}`, it]));
  const routed =
    fault.check === 'route.blocked-flow'
      ? [{ check: 'route.taken-address' }, { check: fault.check, subject: fault.subject }]
      : [];
  return [
    {
      subject:
        isShared && fault.kind !== 'rule' ? fault.subject : isAlone ? podLabel(pod) : `several pods' ${fault.kind}`,
      severity: everyPod ? 'critical' : 'warning',
      summary: isAlone || isShared ? named : `${group.length} pods are cut off in the same way. ${fault.summary}`,
      impact: firstOf(
        group.map((it) => `pod ${podLabel(it.pod)} (${it.pod.addresses.join(', ')}) has no network`),
        MAX_LISTED,
      ),
      evidence: [...evidence.values()].slice(0, MAX_LISTED),
      remedy: isAlone ? fault.remedy : together(group.map((it) => it.fault.remedy)),
      explainedBy: [...routed, ...(fault.explainedBy ?? [])],
    },
  ];
}

export const cutOff = defineCheck({
  id: 'pod.cut-off',
  title: 'Each pod has its link, its address and a way out',
  about:
    "Every pod's veth must be up and on its bridge, or have its route. /proc shows each pod's addresses and default " +
    'route with no child process. The kernel is asked about ten pods in turn whether their routes or rules have changed. ' +
    'Up to eight pods that look wrong or have changed are entered, and their routes, neighbours and rules are traced. So ' +
    'is one other pod in turn, or three in a single pass. A fault is read twice. It is critical when no pod is left.',
  quietOn: [
    'pods that are under 30 s old, or are ending',
    'a CNI result that has outlived its pod',
    'gVisor, Kata and KubeVirt, which have a network stack of their own',
    "a sidecar's redirects, and a pod whose own rules still let it reach its node or the cluster DNS",
    'a pod with no default route that still has one to the Services',
  ],
  symptoms: ['connect: network is unreachable', 'Liveness probe failed: … no route to host'],
  async run(facts) {
    const { found, total, unseen, failures } = await facts.get(cutOffPods);
    if (total === 0) return skip('there is no pod with a network of its own');
    const groups = new Map<string, CutOffPod[]>();
    for (const it of found) {
      const { kind, subject, check } = it.fault;
      const isBridge = kind === 'link' && check === 'pod.cut-off' && subject === it.pod.bridge;
      const isCommon = found.filter(({ fault }) => fault.kind === kind).length > MAX_APART;
      obtain(groups, isBridge ? `bridge ${subject}` : isCommon ? kind : `pod ${podLabel(it.pod)}`, () => []).push(it);
    }
    const problems = [...groups.values()].flatMap((group) => problemOf(group, found.length === total));
    if (failures.length > 0 || unseen.length === 0) return partly(problems, failures);
    return { problems, passed: shortList(unseen, 1) };
  },
});
