import type { Host } from '../../host/host.ts';

export interface Line {
  file: string;
  line: number;
  text: string;
  /** Some line of the file ends in a CR alone, so tools such as sed count its lines differently. */
  loneCr?: boolean;
}

// Of files with one name, that in the earliest folder counts.
const prefixes = ['/etc', '/run', '/usr/local/lib', '/usr/lib', '/lib'];

/** The files of a folder such as sysctl.d, in the order in which they are applied. */
export async function dropIns(host: Host, folder: string): Promise<string[]> {
  const listings = await Promise.all(prefixes.map((prefix) => host.directory(`${prefix}/${folder}`)));
  const byName = new Map<string, string>();
  prefixes.forEach((prefix, index) => {
    for (const { name } of listings[index] ?? []) {
      if (/^[^.].*\.conf$/.test(name) && !byName.has(name)) byName.set(name, `${prefix}/${folder}/${name}`);
    }
  });
  return [...byName].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, path]) => path);
}

/** Unlike `trim`, it leaves a byte order mark or a no-break space, as the programs that read these files do. */
export const strip = (text: string): string => /[^ \t\r](?:.*[^ \t\r])?/s.exec(text)?.[0] ?? '';

/**
 * The lines that are neither blank nor comments, each under the name of the file that a symlink leads to.
 * systemd also ends a line at a CR alone, and procps does not.
 */
export async function linesOf(host: Host, path: string, bySystemd = true): Promise<Line[]> {
  const status = await host.status(path);
  // A symlink to /dev/null masks a file.
  if (status?.kind !== 'file') return [];
  const content = (await host.text(path)) ?? '';
  const loneCr = /\r(?!\n)/.test(content);
  return content
    .split(bySystemd ? /\r\n?|\n/ : '\n')
    .map((text, index) => ({ file: status.path, line: index + 1, text: strip(text), loneCr }))
    .filter(({ text }) => /^[^#;]/.test(text));
}
