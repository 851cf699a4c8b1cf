import { defineCheck } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { processes } from '../node/basics.ts';
import { kubeletPresence } from '../node/installation.ts';
import { type Assignment, bootSysctls } from '../node/sysctl/boot.ts';
import { aliasesOf, atBoot, gives, liveEvidence, persist, placeOf } from '../node/sysctl/change.ts';
import { deviceOf } from '../node/sysctl/key.ts';
import { sysctlName } from '../packet/trace/branch.ts';
import { bridgeModuleLine, isBridgeModuleLoaded, LOAD_AT_BOOT } from './facts/bridge.ts';
import { metNeeds, type Need, nodeInstallers } from './facts/needs.ts';

const runningOf = async (facts: Facts, programs: string[]): Promise<string | undefined> =>
  (await facts.get(processes)).find(({ program }) => programs.includes(program))?.program;

function impactOf(spoiled: boolean, setter: string | undefined): string {
  if (setter === undefined)
    return `pods' connections ${spoiled ? 'will fail after a reboot or sysctl --system' : 'may fail after a reboot'}`;
  return spoiled
    ? `a reboot does no harm, but after sysctl --system pods' connections fail until ${setter} sets it again`
    : `none while ${setter} sets it`;
}

async function atRisk(facts: Facts, need: Need, winner: Assignment | undefined): Promise<Problem[]> {
  const { path, needed, byDefault, setBy, plugin } = need;
  const program = await runningOf(facts, setBy);
  if (winner ? gives(winner, needed) : byDefault || program !== undefined) return [];
  const setter = program ?? (plugin && `the ${plugin} plugin`);
  const name = sysctlName(path);
  return [
    {
      subject: name,
      severity: winner && setter === undefined ? 'warning' : 'info',
      summary: winner
        ? `${placeOf(winner)} will undo ${name} = ${needed} at the next boot${setter ? `, until ${setter} sets it again` : ''}`
        : `No file sets ${name} = ${needed} at boot`,
      impact: [impactOf(winner !== undefined, setter)],
      evidence: [liveEvidence({ ...need, live: needed }), ...(await atBoot(facts, path)).evidence],
      remedy: {
        text: winner
          ? 'Correct the setting, also in the hardening role or image that the file comes from. Nothing needs a restart.'
          : 'Put it in a file, unless something else on this node sets it at boot.',
        commands: persist(path, needed, winner),
      },
    },
  ];
}

async function moduleAtRisk(facts: Facts, needs: Need[]): Promise<Problem[]> {
  const need = needs.find(({ path }) => path.startsWith('net/bridge/'));
  if (!need || !(await facts.get(isBridgeModuleLoaded))) return [];
  if ((await facts.get(bridgeModuleLine)) || (await runningOf(facts, nodeInstallers))) return [];
  return [
    {
      subject: 'br_netfilter',
      severity: 'info',
      summary: 'No file loads br_netfilter at boot',
      impact: ['after a reboot, a Service may time out whenever its endpoint is on this node'],
      evidence: [liveEvidence({ ...need, live: need.needed }), { source: 'modules-load.d', text: 'no line names it' }],
      remedy: {
        text: 'Put it in a file, unless something else loads it.',
        commands: [LOAD_AT_BOOT],
      },
    },
  ];
}

export const nextBoot = defineCheck({
  id: 'sysctl.next-boot',
  title: 'The sysctls that pods rely on will be the same after a reboot',
  about:
    'A node works for months on a value that was set by hand or by a daemon, while a hardening file waits to undo it. ' +
    'The check merges the sysctl.d folders as systemd does, or as `sysctl --system` does without systemd, and names ' +
    'the line that wins. A harmful line is a warning. It is info when no file sets the value, or a running program or the bridge or ptp plugin sets it again.',
  quietOn: [
    'A 0 that a later file overrides',
    'A file that one of the same name in `/etc` masks',
    'Comments, and files that do not end in `.conf`',
    "No entry at all where k3s or the CNI's agent sets the value",
  ],
  symptoms: ['IPv4 forwarding is disabled. Networking will not work', 'IPv4 forwarding is disabled'],
  async run(facts) {
    await facts.get(kubeletPresence);
    const [needs, boot] = await Promise.all([facts.get(metNeeds), facts.get(bootSysctls)]);
    const all = needs.map((need) => ({ need, winner: boot.winner(aliasesOf(need.path)) }));
    // A glob that spoils `all` spoils each interface too, and is one cause.
    const distinct = all.filter(
      ({ need, winner }) => !winner || !deviceOf(need.path) || all.find((it) => it.winner === winner)?.need === need,
    );
    const risks = await Promise.all(distinct.map(({ need, winner }) => atRisk(facts, need, winner)));
    return [...risks.flat(), ...(await moduleAtRisk(facts, needs))];
  },
});
