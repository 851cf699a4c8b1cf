import { portsOf } from '../../../packet/edit.ts';
import { sh } from '../../../shell.ts';
import type { Accept } from '../openings.ts';
import { holdsGuard, rulesFrom } from './guards.ts';
import { type Method, opening, type Opening, type Owner, type Site } from './owner.ts';

// The nftables backend puts the table's name before each chain's, and the iptables backend does not.
const zoneChain = /^(?:filter_)?(?:IN|FWD|FWDI)_(?!policy_)([\w+/-]+)(?<!_(?:pre|log|deny|allow|post))$/;
const dispatchChain = /^(filter_)?(INPUT|FORWARD|OUTPUT)(_IN)?_(ZONES|POLICIES(_pre)?)$/;
const prefixOf = ({ table }: Site): string => (table.store === 'nftables' ? 'filter_' : '');

/**
 * With the iptables backend, policies' chains look like zones'. firewalld 1 calls them from `…_POLICIES_pre` and
 * `…_POLICIES_post`, and firewalld 2 calls its stock policy ahead of the zone.
 */
function zoneOf({ branch, base }: Site): string | undefined {
  return branch.steps
    .filter(({ stage, rule }) => stage === base.hook && !/_POLICIES_(pre|post)$/.test(rule?.chain ?? ''))
    .map(({ action }) => (action && 'chain' in action ? zoneChain.exec(action.chain)?.[1] : undefined))
    .findLast((zone) => zone !== undefined);
}

async function dispatchChains({ table, base }: Site): Promise<string[]> {
  return ((await table.rules(base.chain)) ?? [])
    .flatMap(({ jumps }) => jumps)
    .filter((chain) => dispatchChain.test(chain));
}

const isRequest = ({ established, translated, sport }: Accept): boolean =>
  !established && !translated && sport === undefined;

function richRule({ site, accept }: Opening, priority = ''): string {
  const { src, dst, protocol } = accept;
  const dport = portsOf(accept, '-');
  const traffic =
    dport === undefined
      ? protocol && `protocol value="${protocol === 'ipip' ? 4 : protocol}"`
      : `port port="${dport}" protocol="${protocol ?? 'tcp'}"`;
  const parts = [
    priority,
    `family="${site.family}"`,
    src && `source address="${src}"`,
    dst && `destination address="${dst}"`,
    traffic,
  ];
  return `rule ${parts.filter(Boolean).join(' ')} accept`;
}

const zoneRule: Method = {
  async place(site, accept) {
    const zone = zoneOf(site);
    if (site.base.hook !== 'input' || zone === undefined || !isRequest(accept)) return undefined;
    // A rich rule of the operator's that refuses the packet is passed only by one of a lower priority.
    const refused = /_(pre|deny)$/.test(site.rule?.chain ?? '');
    return opening(site, accept, `${prefixOf(site)}IN_${zone}_${refused ? 'pre' : 'allow'}`, refused ? 'start' : 'end');
  },
  // Each change is made twice, in the running firewall and in its files, because a reload is not harmless.
  render(openings) {
    const changes = (verb: string, ...flags: string[]): string[] => {
      const lines = openings.map((it) => {
        const rule = richRule(it, it.chain.endsWith('_pre') ? 'priority="-32768"' : '');
        return sh`firewall-cmd ${[...flags, `--zone=${zoneOf(it.site) ?? ''}`]} --${verb}-rich-rule=${rule}`;
      });
      return [...new Set(lines)];
    };
    return {
      text: "The commands add rich rules to the zone. Do not reload firewalld for it: older releases then wipe kube-proxy's and the CNI's iptables rules.",
      commands: changes('add'),
      persist: changes('add', '--permanent'),
      undo: [...changes('remove'), ...changes('remove', '--permanent')],
    };
  },
};

const policyZones: Record<string, [ingress: string, egress: string]> = {
  input: ['ANY', 'HOST'],
  forward: ['ANY', 'ANY'],
  output: ['HOST', 'ANY'],
};

const RELOAD = 'firewall-cmd --reload';

/**
 * A zone's rich rules see only what is sent to the node, so the rest takes a policy. A new policy waits for a reload,
 * and until then a rule made by `direct` stands in for it.
 */
function ownPolicy(direct: Method): Method {
  return {
    async place(site, accept) {
      const { table, base } = site;
      if (!(base.hook in policyZones) || !isRequest(accept)) return undefined;
      // Releases before 0.9 have no policies.
      const policies = `${prefixOf(site)}${base.hook.toUpperCase()}_POLICIES`;
      if (!((await table.rules(`${policies}_pre`)) ?? (await table.rules(policies)))) return undefined;
      // The policy will come first in the dispatch chains. firewalld counts the rules in those, so ours stays outside.
      const before = (await table.rules(base.chain))?.find(({ jumps }) => jumps.some((it) => dispatchChain.test(it)));
      if (!before || (await holdsGuard(site, await rulesFrom(site, before), accept))) return undefined;
      return { site, accept, chain: base.chain, before };
    },
    render(openings, tag) {
      const site = openings[0]?.site;
      const [ingress = '', egress = ''] = policyZones[site?.base.hook ?? ''] ?? [];
      const policy = sh`firewall-cmd --permanent --policy=${tag}`;
      const { commands, undo } = direct.render(openings, tag);
      // From 2.2 on, firewalld's nftables table has the flag `owner`, and the kernel lets nobody else edit it.
      const mayBeOwned = site?.table.store === 'nftables';
      const fallback =
        ' firewalld 2.2 and later refuse that rule, and are reloaded instead, which drops changes that were not made permanent.';
      return {
        text:
          'The commands add a permanent policy. A reload would bring it in, but can wipe all iptables rules, so a rule in the ' +
          `running firewall does the same until the next one.${mayBeOwned ? fallback : ''}`,
        commands: [
          sh`firewall-cmd --permanent --new-policy=${tag}`,
          `${policy} --set-priority=-32768`,
          policy + sh` --add-ingress-zone=${ingress}`,
          policy + sh` --add-egress-zone=${egress}`,
          ...openings.map((it) => policy + sh` --add-rich-rule=${richRule(it)}`),
          ...(mayBeOwned ? [`${commands.join(' && ')} || ${RELOAD}`] : commands),
        ],
        persist: [],
        undo: [
          sh`firewall-cmd --permanent --delete-policy=${tag}`,
          // Once a reload has put the policy in the rule's place, only another takes it out.
          `if ${sh`firewall-cmd --info-policy=${tag}`} >/dev/null 2>&1; then ${RELOAD}; else ${undo.join('; ')}; fi`,
        ],
      };
    },
  };
}

/** With the iptables backend, firewalld shares the base chains with everyone else. */
async function isFirewallds(site: Site): Promise<boolean> {
  const { table, rule, branch } = site;
  if (table.store === 'nftables') return table.table.startsWith('firewalld');
  const dispatches = await dispatchChains(site);
  const [first] = branch.stack;
  if (first) return first.jumps.some((chain) => dispatches.includes(chain));
  return (
    dispatches.length > 0 && rule?.target === 'REJECT' && Object.values(rule.selector).every((it) => it === undefined)
  );
}

export async function firewalld(site: Site, direct: Method): Promise<Owner | undefined> {
  if (!(await isFirewallds(site))) return undefined;
  const zone = zoneOf(site);
  const name = zone === undefined ? 'firewalld' : `firewalld (zone ${zone})`;
  return { name, evidence: { source: 'owner', text: name }, methods: [zoneRule, ownPolicy(direct), direct] };
}
