import { basename, dirname, resolve } from 'node:path/posix';
import picomatch from 'picomatch';
import type { NumberedLine } from '../../../host/firewall-files.ts';
import type { Host } from '../../../host/host.ts';
import { savedOptions } from '../../../packet/iptables/words.ts';
import type { Rule } from '../../../packet/rule.ts';
import { iptablesMethod, restoreFileLines } from './iptables.ts';
import { nftMethod } from './nftables.ts';
import type { Method, Opening, Owner, Site } from './owner.ts';

/** What each distribution loads at boot: Red Hat, Debian, Arch, Alpine, Flatcar, Photon and Azure Linux. */
const savedFiles = {
  ipv4: [
    '/etc/sysconfig/iptables',
    '/etc/iptables/rules.v4',
    '/etc/iptables/iptables.rules',
    '/etc/iptables/rules-save',
    '/var/lib/iptables/rules-save',
    '/etc/systemd/scripts/ip4save',
  ],
  ipv6: [
    '/etc/sysconfig/ip6tables',
    '/etc/iptables/rules.v6',
    '/etc/iptables/ip6tables.rules',
    '/etc/iptables/rules6-save',
    '/var/lib/ip6tables/rules-save',
    '/etc/systemd/scripts/ip6save',
  ],
  nftables: ['/etc/nftables.conf', '/etc/sysconfig/nftables.conf', '/etc/nftables.nft'],
};

/** If a file cannot be read, the remedy has no `persist` lines, but the finding is still reported. */
const linesOf = async (host: Host, path: string): Promise<NumberedLine[]> =>
  (await host.savedFirewall(path).catch(() => undefined)) ?? [];

function ownerAt(path: string, { number, text }: NumberedLine, method: Method): Owner {
  return { name: path, evidence: { source: `${path}:${number}`, text }, methods: [method] };
}

/** What stays the same between a rule as someone typed it and as iptables prints it. */
function essence(rule: string): string {
  return savedOptions(rule)
    .filter(({ name }) => !['--comment', '-m', '--reject-with'].includes(name))
    .map(({ name, negated, values }) =>
      [name, negated, ...values.flatMap((it) => it.replace(/\/(32|128)$/, '').split(',')).sort()].join(' '),
    )
    .sort()
    .join(' ');
}

function sectionOf(lines: NumberedLine[], table: string): NumberedLine[] {
  const start = lines.findIndex(({ text }) => text === `*${table}`);
  const end = lines.findIndex(({ text }, index) => index > start && text === 'COMMIT');
  return start < 0 || end < 0 ? [] : lines.slice(start, end);
}

async function savedIptables(host: Host, { family, table, base, rule }: Site): Promise<Owner | undefined> {
  for (const path of savedFiles[family]) {
    const lines = sectionOf(await linesOf(host, path), table.table);
    const holds =
      (wanted: Rule) =>
      ({ text }: NumberedLine): boolean =>
        essence(text) === essence(wanted.text);
    const policy = new RegExp(`^(:|-P\\s+)${base.chain}\\s+DROP\\b`);
    const line = lines.find(rule ? holds(rule) : ({ text }) => policy.test(text));
    if (!line) continue;
    // The file lacks what kube-proxy and the CNI put ahead of the rule, so the position there is its own.
    const positionOf = ({ chain, before }: Opening): number | undefined => {
      const inChain = lines.filter(({ text }) =>
        savedOptions(text).some(({ name, values }) => name === '-A' && values[0] === chain),
      );
      return before && Math.max(inChain.findIndex(holds(before)), 0) + 1;
    };
    return ownerAt(path, line, iptablesMethod(restoreFileLines(path, positionOf)));
  }
  return undefined;
}

async function includedBy(host: Host, lines: NumberedLine[]): Promise<string[]> {
  const patterns = lines
    .flatMap(({ text }) => /^include\s+"([^"]+)"/.exec(text)?.[1] ?? [])
    .map((it) => resolve('/etc', it));
  const listed = patterns.map(async (pattern) => {
    const entries = (await host.directory(dirname(pattern)).catch(() => undefined)) ?? [];
    return entries
      .filter(({ name }) => picomatch.isMatch(name, basename(pattern)))
      .map(({ name }) => `${dirname(pattern)}/${name}`);
  });
  return (await Promise.all(listed)).flat();
}

async function savedNftables(host: Host, { table, base }: Site): Promise<Owner | undefined> {
  const names = ({ text }: NumberedLine, keyword: string): string =>
    new RegExp(`\\b${keyword}\\s+([^{;#]*)`).exec(text)?.[1]?.trim().replace(/\s+/g, ' ') ?? '';
  const tableNames = [`${table.family} ${table.table}`, ...(table.family === 'ip' ? [table.table] : [])];
  for (const main of savedFiles.nftables) {
    for (const path of [main, ...(await includedBy(host, await linesOf(host, main)))]) {
      const lines = await linesOf(host, path);
      const declaration = lines.find((line) => tableNames.includes(names(line, 'table')));
      // A rule for a chain that the file lacks would make the whole file fail to load.
      const hasChain = lines.some((line) => names(line, 'chain').split(' ').at(-1) === base.chain);
      // Debian ships such a table that stops nothing.
      const refuses = lines.some(({ text }) => /\b(drop|reject)\b/.test(text));
      if (declaration && hasChain && refuses) return ownerAt(path, declaration, nftMethod(main));
    }
  }
  return undefined;
}

/** The file that loads this rule or policy at boot. */
export function savedFile(host: Host, site: Site): Promise<Owner | undefined> {
  return site.table.store === 'nftables' ? savedNftables(host, site) : savedIptables(host, site);
}
