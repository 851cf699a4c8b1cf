import { defineCheck, skip } from '../check.ts';
import type { Problem } from '../finding.ts';
import { describeBlockage } from '../flows/impact.ts';
import { blockagesOf, tracedFlows } from '../flows/traced.ts';
import { isRecent } from '../node/age.ts';
import { kubeletPresence } from '../node/installation.ts';
import { ipvsUse } from '../node/services/proxy.ts';
import { ipvsSourceFault } from '../path/masquerade.ts';

export const ipvsMasquerade = defineCheck({
  id: 'proxy.ipvs-masquerade',
  title: 'Connections through IPVS are masqueraded where their replies need it',
  about:
    "IPVS changes only a packet's destination. A request of the node's own starts with the Service's address as its " +
    "source, and one to a NodePort with its caller's. kube-proxy's NAT rules give both the node's address, so that the " +
    'reply comes back here. This check reports the traced flows that leave without it, because those rules are gone ' +
    'or because `net.ipv4.vs.conntrack` is 0.',
  quietOn: [
    'a real server on this node, whose replies pass here anyway',
    "pods' own requests, which need no masquerade",
    'the first two minutes after boot',
  ],
  symptoms: [],
  async run(facts) {
    await facts.get(kubeletPresence);
    if ((await facts.get(ipvsUse)) !== 'ipvs') return skip('kube-proxy does not use IPVS');
    const failures = blockagesOf(await facts.get(tracedFlows), 'ipvs-source').flatMap((it) => it.failures);
    const [first] = failures;
    if (!first) return [];
    if (await isRecent(facts)) return skip('the node has only just started');
    const { subject, summary, evidence, remedy } = await ipvsSourceFault(facts, first.request);
    const { harm, ...described } = describeBlockage(failures);
    const explainedBy = remedy.undo ? [] : [{ check: 'proxy.sync' }];
    const problem: Problem = {
      ...described,
      subject,
      evidence,
      remedy,
      explainedBy,
      summary: `${summary}, which stops ${harm}`,
    };
    return [problem];
  },
});
