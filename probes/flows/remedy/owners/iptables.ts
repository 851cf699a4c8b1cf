import { iptablesMatches } from '../../../packet/edit.ts';
import { type Rule, toolOf } from '../../../packet/rule.ts';
import { sh } from '../../../shell.ts';
import { appendCommand, deleteCommand, restoreCommands } from '../rule-commands.ts';
import { aheadInBaseChain, type Keeping, turningPoint, unkept } from './base-chain.ts';
import { holdsGuard } from './guards.ts';
import type { Method, Opening } from './owner.ts';

export type Keep = (openings: Opening[], tag: string) => Keeping;

const specOf = ({ accept }: Opening, tag: string): string[] => [
  ...iptablesMatches(accept),
  '-m',
  'comment',
  '--comment',
  tag,
  '-j',
  'ACCEPT',
];

const placeOf = (chain: string, position: number | undefined): string[] =>
  position === undefined ? ['-A', chain] : ['-I', chain, String(position)];

function commandOf(it: Opening, action: string[], tag: string): string {
  const { table } = it.site;
  return sh`${toolOf(table)} -w ${['-t', table.table, ...action, ...specOf(it, tag)]}`;
}

export const forgetLines = (file: string, tag: string): string => sh`sed -i --follow-symlinks ${`/${tag}/d`} ${file}`;

/** Adds the rules to a file for iptables-restore, at the end of their table, where `-I` can put them at any position. */
export function restoreFileLines(file: string, positionOf: (opening: Opening) => number | undefined): Keep {
  return (openings, tag) => ({
    text: `The lines under persist add the same to ${file}.`,
    persist: openings.map((it) => {
      const line = [...placeOf(it.chain, positionOf(it)), ...specOf(it, tag)].join(' ');
      return sh`sed -i --follow-symlinks ${`/^\\*${it.site.table.table}/,/^COMMIT/ s|^COMMIT|${line}\\n&|`} ${file}`;
    }),
    undo: [forgetLines(file, tag)],
  });
}

/** Adds the rules whenever a systemd unit has started. */
export function afterUnit(unit: string): Keep {
  const folder = `/etc/systemd/system/${unit}.d`;
  return (openings, tag) => {
    const file = `${folder}/${tag}.conf`;
    const lines = openings.map((it) => {
      const [check, add] = [['-C', it.chain], placeOf(it.chain, it.before && 1)].map((action) =>
        commandOf(it, action, tag),
      );
      return `ExecStartPost=-/bin/sh -c "${check ?? ''} || ${add ?? ''}"`;
    });
    return {
      text: `The lines under persist add them again whenever ${unit} starts.`,
      persist: [sh`mkdir -p ${folder}`, sh`printf ${'%s\\n'} ${['[Service]', ...lines]} > ${file}`],
      undo: [sh`rm -f ${file}`],
    };
  };
}

export function iptablesMethod(keep: Keep = () => unkept): Method {
  return {
    place: aheadInBaseChain,
    render(openings, tag) {
      const { text, persist, undo } = keep(openings, tag);
      const chains = [...new Set(openings.map(({ chain }) => chain))].join(' and ');
      return {
        text: `The commands add that to ${chains}. ${text}`,
        commands: openings.map((it) => commandOf(it, placeOf(it.chain, it.before?.position), tag)),
        persist,
        undo: [...openings.map((it) => commandOf(it, ['-D', it.chain], tag)), ...undo],
      };
    },
  };
}

const turningPoints = (openings: Opening[]): Rule[] => [
  ...new Map(
    openings.flatMap(({ site }) => turningPoint(site) ?? []).map((rule) => [`${rule.family} ${rule.position}`, rule]),
  ).values(),
];

/** For a rule that stands ahead of a guard. It goes to the end of its chain, and the new rules go just before it. */
export const behindGuards: Method = {
  async place(site, accept) {
    const moved = turningPoint(site);
    // A guard in a chain that the rule jumps to would move along with it.
    if (!moved || (await holdsGuard(site, [moved], accept))) return undefined;
    return { site, accept, chain: site.base.chain, before: undefined };
  },
  edits: (openings) => turningPoints(openings).map((rule) => ({ kind: 'move', rule })),
  render(openings, tag) {
    const { commands, undo } = iptablesMethod().render(openings, tag);
    const moved = turningPoints(openings);
    return {
      text:
        'The commands add that to the end of the chain and move the rule behind it, because an ACCEPT in its ' +
        'present place would also skip NetworkPolicy or a later DROP. Make the same change wherever the rule comes from.',
      // Of two equal rules, iptables deletes the first.
      commands: [...commands, ...moved.flatMap((rule) => [appendCommand(rule), deleteCommand(rule)])],
      persist: [],
      undo: [...moved.map(deleteCommand), ...restoreCommands(moved), ...undo],
    };
  },
};
