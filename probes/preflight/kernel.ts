import type { Outcome } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import type { Host } from '../host/host.ts';
import { identity } from '../node/basics.ts';
import { advise, atBoot, type Change, gives } from '../node/sysctl/change.ts';
import { bridgeCallPaths, forwardingPaths } from '../node/sysctl/key.ts';
import { sysctlName } from '../packet/trace/branch.ts';
import { familiesOf } from './firewall.ts';
import type { Plan } from './plan.ts';

const usesBridge = ({ bridgeName, dataplane }: Plan): boolean => bridgeName !== undefined && dataplane === 'netfilter';

function neededSysctls(plan: Plan): Omit<Change, 'live'>[] {
  return familiesOf(plan).flatMap((family) => [
    { path: forwardingPaths[family], needed: '1', why: "the node must forward its pods' packets" },
    ...(usesBridge(plan)
      ? [
          {
            path: bridgeCallPaths[family],
            needed: '1',
            why: "a Service's reply between two pods on one bridge must be translated",
          },
        ]
      : []),
    ...(family === 'ipv6'
      ? [{ path: 'net/ipv6/conf/default/disable_ipv6', needed: '0', why: "pods' links need IPv6" }]
      : []),
  ]);
}

export async function sysctls(plan: Plan, facts: Facts, host: Host): Promise<Outcome> {
  const problems = neededSysctls(plan).map(async (wanted): Promise<Problem[]> => {
    const { path, needed, why } = wanted;
    const [live, { winner }] = await Promise.all([host.sysctl(path), atBoot(facts, path)]);
    // A switch that is missing comes with its module, and then it is on.
    const wrongNow = live !== undefined && live !== needed;
    if (!wrongNow && (winner?.value === undefined || gives(winner, needed))) return [];
    const { evidence, remedy } = await advise(facts, [{ ...wanted, live }]);
    const name = sysctlName(path);
    return [
      {
        ...{ subject: name, severity: wrongNow ? 'critical' : 'warning', evidence },
        summary: wrongNow ? `${name} is ${live}, and must be ${needed}` : `${name} will be wrong after the next boot`,
        impact: [`It must be ${needed}, because ${why}`],
        remedy: {
          text: `Set it to ${needed}, also for the next boot.`,
          ...(wrongNow ? remedy : { persist: remedy.persist }),
        },
      },
    ];
  });
  return (await Promise.all(problems)).flat();
}

/** Where each module's file is, below the kernel's folder of modules. Even built in, each of these shows in /sys/module. */
const moduleFolders: Partial<Record<string, string[]>> = {
  nf_conntrack: ['net/netfilter'],
  vxlan: ['drivers/net/vxlan', 'drivers/net'],
  geneve: ['drivers/net'],
  ipip: ['net/ipv4'],
  wireguard: ['drivers/net/wireguard'],
};

const bridgeModule: Problem = {
  subject: 'br_netfilter',
  severity: 'critical',
  summary: 'The kernel module br_netfilter is not loaded',
  impact: ['Services will fail between pods on this node, and flannel will not start'],
  evidence: [{ source: '/proc/sys/net/bridge', text: 'does not exist' }],
  remedy: {
    text: 'Load it, also at boot.',
    commands: ['modprobe br_netfilter'],
    persist: ['echo br_netfilter >> /etc/modules-load.d/br_netfilter.conf'],
  },
};

export async function modules(plan: Plan, facts: Facts, host: Host): Promise<Outcome> {
  const problems = usesBridge(plan) && (await host.sysctl(bridgeCallPaths.ipv4)) === undefined ? [bridgeModule] : [];
  const root = `/lib/modules/${(await facts.get(identity)).kernel}/kernel`;
  const unseen: string[] = [];
  for (const name of new Set(['nf_conntrack', ...plan.tunnels.map(({ kind }) => kind)])) {
    const folders = moduleFolders[name];
    if (!folders || (await host.status(`/sys/module/${name}`))) continue;
    const files = (await Promise.all(folders.map((folder) => host.directory(`${root}/${folder}`)))).flat();
    if (files.some((file) => file?.name.startsWith(`${name}.ko`))) continue;
    if (!(await host.status(root))) unseen.push(name);
    else
      problems.push({
        subject: name,
        severity: 'critical',
        summary: `The kernel has no module ${name}`,
        impact: [name === 'nf_conntrack' ? 'No Service will work' : 'Pods will not reach pods on other nodes'],
        evidence: [{ source: root, text: `holds no ${name}.ko, and /sys/module/${name} does not exist` }],
        remedy: { text: "Install the package with this kernel's extra modules, or boot a kernel that has it." },
      });
  }
  return unseen.length > 0
    ? { problems, passed: `${root} is missing, so ${unseen.join(' and ')} could not be looked for` }
    : problems;
}
