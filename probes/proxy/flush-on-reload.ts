import { defineCheck } from '../check.ts';
import type { Problem } from '../finding.ts';
import { kubeletPresence } from '../node/installation.ts';
import { serviceRules } from '../node/services/rules.ts';
import { hostPortRules } from './facts/host-port-rules.ts';
import { ruleFlushers } from './facts/rule-flushers.ts';

export const flushOnReload = defineCheck({
  id: 'proxy.flush-on-reload',
  title: "A reload of the host's firewall spares Kubernetes' rules",
  about:
    'The stock configuration of nftables.service starts with `flush ruleset`, which also removes all that ' +
    'iptables-nft and kube-proxy wrote. kube-proxy writes its rules again after a while, but the rules of a hostPort ' +
    'are written only when its pod starts. It is a warning where the node has such rules, and otherwise info.',
  quietOn: ['the stock file while the unit is disabled or masked', 'a node whose rules are all in iptables-legacy'],
  symptoms: ['flush ruleset'],
  async run(facts) {
    await facts.get(kubeletPresence);
    const flushers = (await facts.get(ruleFlushers)).filter(({ service }) => service === 'nftables.service');
    if (flushers.length === 0) return [];
    const [{ live }, mappings] = await Promise.all([facts.get(serviceRules), facts.get(hostPortRules)]);
    const exposed = mappings.filter(({ rule }) => rule.store !== 'iptables-legacy');
    if (live?.store === 'iptables-legacy' && exposed.length === 0) return [];
    const ports = [...new Set(exposed.map(({ port, protocol }) => `${port}/${protocol}`))];
    return flushers.map(({ service, path, evidence, advice }): Problem => ({
      subject: path,
      severity: ports.length > 0 ? 'warning' : 'info',
      summary: `The next reload of ${service} will wipe Kubernetes' rules`,
      impact: [
        'Services will fail until kube-proxy writes its rules again',
        ...ports.map((port) => `hostPort ${port} will stay dead until its pod is recreated`),
      ],
      evidence: [evidence],
      remedy: { text: advice },
    }));
  },
});
