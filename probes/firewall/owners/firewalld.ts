import { sh } from '../../shell.ts';
import type { Accept } from '../openings.ts';
import { type Method, opening, type Opening, type Owner, type Site } from './owner.ts';

// The nftables backend puts the table's name before each chain's, and the iptables backend does not.
const zoneJump =
  /(?:jump|goto|-j|-g) (?:filter_)?(?:IN|FWD|FWDI)_(?!policy_)([\w+/-]+?)(?<!_(?:pre|log|deny|allow|post))$/;
const dispatchChain = /^(filter_)?(INPUT|FORWARD|OUTPUT)(_IN)?_(ZONES|POLICIES(_pre)?)$/;
const prefixOf = ({ table }: Site): string => (table.store === 'nftables' ? 'filter_' : '');

/** The zone whose chain the packet went through last. With the iptables backend, policies' chains look like zones'. */
function zoneOf({ branch, base }: Site): string | undefined {
  const visited = branch.steps.filter(({ stage }) => stage === base.hook);
  return visited.map(({ text }) => zoneJump.exec(text)?.[1]).find((zone) => zone !== undefined);
}

async function dispatchChains({ table, base }: Site): Promise<string[]> {
  return ((await table.rules(base.chain)) ?? [])
    .flatMap(({ jumps }) => jumps)
    .filter((chain) => dispatchChain.test(chain));
}

const decidedByPolicy = ({ branch }: Site): boolean =>
  branch.stack.some(({ chain }) => /_POLICIES_(pre|post)$/.test(chain));
const isRequest = ({ established, sport }: Accept): boolean => !established && sport === undefined;

function richRule({ site, accept: { src, dst, protocol, dport } }: Opening, priority = ''): string {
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

/** Each change is made twice, in the running firewall and in its files, because a reload is not harmless. */
function bothWays(text: string, changes: { add: string; remove: string }[]): ReturnType<Method['render']> {
  const unique = changes.filter(({ add }, index) => changes.findIndex((it) => it.add === add) === index);
  return {
    text: `${text} Do not reload firewalld for it: older releases then wipe kube-proxy's and the CNI's iptables rules.`,
    commands: unique.map(({ add }) => `firewall-cmd ${add}`),
    persist: unique.map(({ add }) => `firewall-cmd --permanent ${add}`),
    undo: unique.flatMap(({ remove }) => [`firewall-cmd ${remove}`, `firewall-cmd --permanent ${remove}`]),
  };
}

const zoneRule: Method = {
  async place(site, accept) {
    const zone = zoneOf(site);
    if (site.base.hook !== 'input' || zone === undefined || !isRequest(accept)) return undefined;
    // A rich rule of the operator's that refuses the packet is passed only by one of a lower priority.
    const refused = /_(pre|deny)$/.test(site.rule?.chain ?? '');
    return opening(site, accept, `${prefixOf(site)}IN_${zone}_${refused ? 'pre' : 'allow'}`, refused ? 'start' : 'end');
  },
  render: (openings) =>
    bothWays(
      'with rich rules in the zone.',
      openings.map((it) => {
        const rule = richRule(it, it.chain.endsWith('_pre') ? 'priority="-32768"' : '');
        const zone = sh`--zone=${zoneOf(it.site) ?? ''}`;
        return { add: zone + sh` --add-rich-rule=${rule}`, remove: zone + sh` --remove-rich-rule=${rule}` };
      }),
    ),
};

/** A zone's rich rules do not see forwarded packets, and a new policy needs a reload. That leaves the zone `trusted`. */
const trustedSource: Method = {
  async place(site) {
    const src = site.podSource;
    const [chain] = await dispatchChains(site);
    if (site.base.hook !== 'forward' || src === undefined || chain === undefined || decidedByPolicy(site))
      return undefined;
    // firewalld tries sources before interfaces, and in the order of their zones' names.
    const before = (await site.table.rules(chain))?.find(
      ({ selector, text }) =>
        selector.src === undefined || selector.src === src || (zoneJump.exec(text)?.[1] ?? '') > 'trusted',
    );
    return { site, accept: { src }, chain, before };
  },
  render: (openings) =>
    bothWays(
      "by making the pods' range a source of the zone trusted. That also lets pods reach this node's own ports and the outside.",
      openings.map(({ site, accept: { src = '' }, before }) => ({
        add: sh`--zone=trusted --change-source=${src}`,
        remove:
          before?.selector.src === src
            ? sh`--zone=${zoneOf(site) ?? ''} --change-source=${src}`
            : sh`--zone=trusted --remove-source=${src}`,
      })),
    ),
};

const policyZones: Record<string, [ingress: string, egress: string]> = {
  input: ['ANY', 'HOST'],
  forward: ['ANY', 'ANY'],
  output: ['HOST', 'ANY'],
};

const ownPolicy: Method = {
  async place(site, accept) {
    if (!(site.base.hook in policyZones) || !isRequest(accept)) return undefined;
    const policies = `${prefixOf(site)}${site.base.hook.toUpperCase()}_POLICIES`;
    return (await opening(site, accept, `${policies}_pre`, 'start')) ?? opening(site, accept, policies, 'start');
  },
  render(openings, tag) {
    const [ingress = '', egress = ''] = policyZones[openings[0]?.site.base.hook ?? ''] ?? [];
    const policy = sh`firewall-cmd --permanent --policy=${tag}`;
    return {
      text:
        'with a policy, which is permanent. It needs a reload, which drops changes that were not made permanent; ' +
        'older releases also wipe all iptables rules, so recreate the pods that use a hostPort afterwards.',
      commands: [
        sh`firewall-cmd --permanent --new-policy=${tag}`,
        `${policy} --set-priority=-32768`,
        policy + sh` --add-ingress-zone=${ingress}`,
        policy + sh` --add-egress-zone=${egress}`,
        ...openings.map((it) => policy + sh` --add-rich-rule=${richRule(it)}`),
        'firewall-cmd --reload',
      ],
      persist: [],
      undo: [sh`firewall-cmd --permanent --delete-policy=${tag}`, 'firewall-cmd --reload'],
    };
  },
};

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

export async function firewalld(site: Site, lastResort: Method): Promise<Owner | undefined> {
  if (!(await isFirewallds(site))) return undefined;
  const zone = zoneOf(site);
  const name = zone === undefined ? 'firewalld' : `firewalld (zone ${zone})`;
  return { name, evidence: { source: 'owner', text: name }, methods: [zoneRule, trustedSource, ownPolicy, lastResort] };
}
