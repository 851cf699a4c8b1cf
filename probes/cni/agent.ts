import { defineCheck, skip } from '../check.ts';
import type { Problem } from '../finding.ts';
import { isAgentRestarting } from '../node/age.ts';
import { type AgentSigns, kubeletRuns, logsOf, mayBeStarting, signsOf } from '../node/cni/agents.ts';
import { configInUse } from '../node/cni/config-in-use.ts';
import { type Agent, multusDaemon } from '../node/cni/networks.ts';
import { sandboxes } from '../node/runtime.ts';
import { calicoNodenameFile } from './facts/calico.ts';
import { PODS_STUCK } from './wording.ts';

function notRunning({ name }: Agent, signs: AgentSigns, path: string): Problem {
  return {
    subject: name,
    severity: 'critical',
    summary: `${name} is not running, and the CNI config in use depends on it`,
    impact: [`${PODS_STUCK}, or start with no working network`],
    evidence: [
      { source: path, text: 'is the config in use' },
      { source: 'processes', text: signs.text },
    ],
    remedy: {
      text: signs.pod
        ? `See why it stops: ${logsOf(signs, name)}`
        : `See why its DaemonSet has no pod on this node. If that CNI was removed, move ${path} away and install another.`,
    },
    explainedBy: [{ check: 'cni.calico-address' }, { check: 'kubelet.api-server' }, { check: 'proxy.untranslated' }],
    // It is gone for a moment in every upgrade.
    probed: true,
  };
}

export const agent = defineCheck({
  id: 'cni.agent',
  title: "The pod network's agent runs on this node",
  about:
    "The plugins of Cilium, Weave, Antrea, OVN, AWS and thick Multus only pass each request to a daemon, and Calico's " +
    'pods get no policy or routes without calico-node. This check looks for the daemon of the config in use.',
  quietOn: [
    'networks that need no agent, and unknown ones',
    'the first two minutes after a boot or an install',
    'the first minute of a new pod of the agent, as in an upgrade',
    'a leftover config, which has its own check',
  ],
  symptoms: [
    'unable to connect to Cilium daemon',
    'dial unix /var/run/cilium/cilium.sock: connect',
    'dial tcp 127.0.0.1:6784: connect: connection refused',
    'dial tcp 127.0.0.1:50051: connect: connection refused',
    'dial unix /run/multus/multus.sock: connect',
  ],
  async run(facts) {
    const { network, multus, path, modifiedAt, plugin } = await facts.get(configInUse);
    if (!(await facts.get(kubeletRuns))) return skip('no kubelet is running');
    // A missing nodename file is the more exact finding.
    const reported =
      plugin.calico && !plugin.calico.nodenameFileOptional && (await facts.get(calicoNodenameFile)) === undefined;
    const needed = [
      ...(multus?.type === 'multus-shim' ? [multusDaemon] : []),
      ...(network.agent?.essential && !reported ? [network.agent] : []),
    ];
    const problems: Problem[] = [];
    for (const daemon of needed) {
      const signs = await signsOf(facts, daemon);
      if (signs.running || (signs.pod && (await isAgentRestarting(facts)))) continue;
      // The judgement needs the node's pods. This says why they are not known.
      if (!signs.podsKnown) await facts.get(sandboxes);
      if (!(await mayBeStarting(facts, daemon, modifiedAt))) problems.push(notRunning(daemon, signs, path));
    }
    return problems;
  },
});
