import { defineCheck, skip } from '../check.ts';
import { kubeletPresence } from '../node/installation.ts';
import { serviceProxy } from '../node/services/proxy.ts';
import { restartRemedy } from '../node/services/restart.ts';
import { firstOf } from '../text.ts';
import { ruleDamage } from './facts/rule-damage.ts';

const MAX_LISTED = 10;

export const damagedRules = defineCheck({
  id: 'proxy.damaged-rules',
  title: "kube-proxy's rules for every Service are whole",
  about:
    'kube-proxy rewrites a Service only when it changes, so a rule that something else deletes or edits can stay wrong ' +
    'for an hour. This check reads the shape of its rules, in iptables or nftables: each chain must be reached, and ' +
    'must lead to the endpoint that it was made for, and the NodePort and masquerade rules must be hooked in. It needs no ' +
    'API server. It is a warning, because the node cannot tell who uses that Service. In a table of more than 2,000 ' +
    'chains, only those that all Services share are read. A changed port that the rules hold only once is not seen.',
  quietOn: [
    'Services with no endpoints, a Local traffic policy, session affinity or source ranges',
    'old chains that kube-proxy has yet to delete',
    'IPVS mode, and the programs that replace kube-proxy',
  ],
  symptoms: ["Couldn't load target `KUBE-MARK-MASQ'"],
  async run(facts) {
    await facts.get(kubeletPresence);
    const proxy = await facts.get(serviceProxy);
    if (proxy.kind !== 'kube-proxy' || proxy.mode === 'ipvs') return skip("Services are not in kube-proxy's rules");
    const { damage, whole } = await facts.get(ruleDamage);
    const [first] = damage;
    if (!first)
      return whole ? [] : { passed: 'the rules are so many that only those that all Services share were read' };
    const impacts = damage.map(({ service, impact }) => (service === undefined ? impact : `${service}: ${impact}`));
    const remedy = await restartRemedy(facts);
    return [
      {
        subject: first.place,
        severity: 'warning',
        summary: `kube-proxy's rules${first.service === undefined ? '' : ` for ${first.service}`} are damaged: ${first.place} ${first.fault}`,
        impact: firstOf([...new Set(impacts)], MAX_LISTED),
        evidence: damage
          .slice(0, MAX_LISTED)
          .flatMap(({ place, fault, evidence = [] }) => [{ source: place, text: fault }, ...evidence]),
        remedy: { ...remedy, text: `${remedy.text} Then find what changed them.` },
        explainedBy: [{ check: 'proxy.sync' }],
        // kube-proxy may be in the middle of a sync.
        probed: true,
      },
    ];
  },
});
