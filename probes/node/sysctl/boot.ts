import picomatch from 'picomatch';
import { defineFact } from '../../facts.ts';
import { firstExisting } from '../installation.ts';
import { dropIns, type Line, linesOf, strip } from './drop-ins.ts';
import { pathOf } from './key.ts';

export interface Assignment extends Line {
  /** Below /proc/sys. It may be a glob. */
  path: string;
  /** Missing in a bare `-key`, which only keeps globs off that key. */
  value: string | undefined;
}

/** Each method takes paths that all write one value, as net/ipv4/ip_forward and net/ipv4/conf/all/forwarding do. */
export interface BootSysctls {
  /** The line that has the last word at boot. */
  winner(paths: string[]): Assignment | undefined;
  /** A line that is meant to set the value and does not, and why. */
  ignored(paths: string[]): (Assignment & { why: string }) | undefined;
}

const SYSCTL_CONF = '/etc/sysctl.conf';
const systemdSysctl = ['/usr/lib/systemd/systemd-sysctl', '/lib/systemd/systemd-sysctl'];

export const isGlob = (path: string): boolean => /[*?[]/.test(path);

function parse(line: Line): Assignment[] {
  const equals = line.text.indexOf('=');
  if (equals < 0 && !line.text.startsWith('-')) return [];
  const key = strip(equals < 0 ? line.text : line.text.slice(0, equals)).replace(/^-/, '');
  return [{ ...line, path: pathOf(key), value: equals < 0 ? undefined : strip(line.text.slice(equals + 1)) }];
}

/** What the kernel makes of a value: it reads a number up to the first blank, and refuses anything else. */
export function numberIn(value = ''): number | undefined {
  const digits = /^(-?\d+|0x[\da-f]+)(?:[ \t\r]|$)/i.exec(value)?.[1];
  return digits === undefined ? undefined : Number(digits);
}

// An empty list of reserved ports is the one value here that holds no number.
const isAccepted = ({ path, value }: Assignment): boolean =>
  path.endsWith('_ports') ? /^[\d,-]*$/.test(value ?? '#') : numberIn(value) !== undefined;

/** systemd writes each key once. A new value moves it to the end of the queue, and a repeated one does not. */
function systemdOrder(assignments: Assignment[]): Assignment[] {
  const queue = new Map<string, Assignment>();
  for (const assignment of assignments) {
    if (queue.get(assignment.path)?.value !== assignment.value) queue.delete(assignment.path);
    queue.set(assignment.path, assignment);
  }
  return [...queue.values()];
}

/** What sysctl.d sets at boot: by systemd's rules where it is installed, else by those of `sysctl --system`. */
export const bootSysctls = defineFact(async (host): Promise<BootSysctls> => {
  const systemd = await firstExisting(host, systemdSysctl);
  const read = async (paths: string[]): Promise<Assignment[]> =>
    (await Promise.all(paths.map((path) => linesOf(host, path, Boolean(systemd))))).flat().flatMap(parse);
  const [fromFolders, fromConf] = await Promise.all([dropIns(host, 'sysctl.d').then(read), read([SYSCTL_CONF])]);
  const applied = systemd ? systemdOrder(fromFolders) : [...fromFolders, ...fromConf];
  const explicit = new Set(applied.map(({ path }) => path));
  const writes = ({ path }: Assignment, target: string): boolean =>
    path === target || (isGlob(path) && !explicit.has(target) && picomatch.isMatch(target, path));
  const unread = systemd && !fromFolders.some(({ file }) => file === fromConf[0]?.file) ? fromConf : [];

  return {
    winner: (paths) => applied.findLast((it) => isAccepted(it) && paths.some((path) => writes(it, path))),
    ignored(paths) {
      const because = (why: string, assignments: Assignment[]): (Assignment & { why: string })[] =>
        assignments.filter(({ value }) => value !== undefined).map((it) => ({ ...it, why }));
      const marked = applied.filter(({ path }) => path.startsWith('\uFEFF'));
      return [
        ...because('a byte order mark spoils the key', marked),
        ...because(
          'the kernel refuses that value',
          applied.filter((it) => !isAccepted(it)),
        ),
        ...because(`no file in sysctl.d links to ${SYSCTL_CONF}, so systemd does not read it`, unread),
      ].find(({ path }) => paths.includes(path.trim()));
    },
  };
});
