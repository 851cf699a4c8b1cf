import { messageOf } from '../../errors.ts';
import type { Facts } from '../../facts.ts';
import type { Evidence, Remedy } from '../../finding.ts';
import { sysctlName } from '../../packet/trace/branch.ts';
import { sh } from '../../shell.ts';
import { type Assignment, bootSysctls, isGlob, numberIn } from './boot.ts';
import type { Line } from './drop-ins.ts';

// It sorts after the numbered files, /etc/sysctl.conf's usual link among them.
const OVERRIDES = '/etc/sysctl.d/zz-kubernetes-network.conf';

// Writing either key of a pair changes both.
const aliases = [['net/ipv4/ip_forward', 'net/ipv4/conf/all/forwarding']];
export const aliasesOf = (path: string): string[] => aliases.find((paths) => paths.includes(path)) ?? [path];

/** A sysctl that must have another value. */
export interface Change {
  path: string;
  /** Missing when the kernel does not offer it yet. */
  live: string | undefined;
  needed: string;
  /** Completes "it must be … because". */
  why: string;
}

export interface Advice {
  evidence: Evidence[];
  remedy: Required<Omit<Remedy, 'text'>>;
}

export const placeOf = ({ file, line }: Line): string => `${file}:${line}`;

/** Whether the line gives the value, whatever its spacing or trailing comment. */
export const gives = ({ value }: Assignment, needed: string): boolean =>
  /^\d+$/.test(needed) ? numberIn(value) === Number(needed) : value === needed;

/** An interface's name may hold `=`, `[` or `\`, which sysctl and its files would take for syntax. */
const isKey = (path: string): boolean => /^[\w@+./-]+$/.test(path);

/** Adds a line that has the last word at boot. `pattern` may be a glob. */
export const override = (pattern: string, needed: string): string =>
  sh`echo ${`${sysctlName(pattern)} = ${needed}`} >> ${OVERRIDES}`;

/** A line of the operator's is corrected. A vendor's would be undone by an upgrade, and a glob sets more than this key. */
export function persist(path: string, needed: string, winner: Assignment | undefined): string[] {
  if (winner && gives(winner, needed)) return [];
  const plain = winner && !isGlob(winner.path) ? winner : undefined;
  if (plain?.file.startsWith('/etc/') && !plain.loneCr)
    return [sh`sed -i ${`${plain.line}s/=.*/= ${needed}/`} ${plain.file}`];
  if (!isKey(plain?.path ?? path)) return [];
  return [override(plain?.path ?? path, needed)];
}

/** What the files say about a sysctl. That they cannot be read must not hide a fault that is live. */
export async function atBoot(facts: Facts, path: string): Promise<{ winner?: Assignment; evidence: Evidence[] }> {
  try {
    const boot = await facts.get(bootSysctls);
    const [winner, ignored] = [boot.winner(aliasesOf(path)), boot.ignored(aliasesOf(path))];
    const evidence = [
      winner
        ? { source: placeOf(winner), text: winner.text }
        : { source: 'sysctl.d', text: `no file sets ${sysctlName(path)} at boot` },
      ...(ignored ? [{ source: placeOf(ignored), text: `${ignored.text.trim()} (no effect: ${ignored.why})` }] : []),
    ];
    return { winner, evidence };
  } catch (error) {
    return { evidence: [{ source: 'sysctl.d', text: `the value at boot is unknown: ${messageOf(error)}` }] };
  }
}

export function liveEvidence({ path, live, needed, why }: Change): Evidence {
  const now = live === undefined ? 'does not exist' : `= ${live || '(empty)'}`;
  return { source: `/proc/sys/${path}`, text: `${sysctlName(path)} ${now}; needed: ${needed}, because ${why}` };
}

/** Older releases of sysctl refuse an empty value. */
const write = (path: string, value: string): string =>
  isKey(path) && value !== ''
    ? sh`sysctl -w ${`${sysctlName(path)}=${value}`}`
    : sh`echo ${value} > ${`/proc/sys/${path}`}`;

/** What every sysctl finding gives: the live value, the needed one, why, the line that sets it at boot, and the fix. */
export async function advise(facts: Facts, changes: Change[]): Promise<Advice> {
  const all = await Promise.all(changes.map(async (change) => ({ change, ...(await atBoot(facts, change.path)) })));
  return {
    evidence: all.flatMap(({ change, evidence }) => [liveEvidence(change), ...evidence]),
    remedy: {
      commands: changes.map(({ path, needed }) => write(path, needed)),
      persist: all.flatMap(({ change, winner }) => persist(change.path, change.needed, winner)),
      undo: changes.flatMap(({ path, live }) => (live === undefined ? [] : [write(path, live)])),
    },
  };
}
