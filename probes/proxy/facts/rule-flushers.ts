import { defineFact } from '../../facts.ts';
import type { Evidence } from '../../finding.ts';
import type { Host } from '../../host/host.ts';
import { hostProcesses } from '../../node/basics.ts';
import { firstExisting } from '../../node/installation.ts';

/** A firewall service that removes others' rules along with its own when it is reloaded. */
export interface Flusher {
  service: string;
  path: string;
  evidence: Evidence;
  advice: string;
}

async function isEnabled(host: Host, unit: string): Promise<boolean> {
  const wants = ['sysinit', 'basic', 'multi-user'].map((target) => `/etc/systemd/system/${target}.target.wants`);
  const listed = (await Promise.all(wants.map((folder) => host.directory(folder)))).flat();
  const masked = (await host.status(`/etc/systemd/system/${unit}`))?.path === '/dev/null';
  return !masked && listed.some((entry) => entry?.name === unit);
}

/** The first line that matches, with comments left out. */
async function lineIn(host: Host, path: string, pattern: RegExp): Promise<Evidence | undefined> {
  const lines = ((await host.text(path, 'firewallService')) ?? '')
    .split('\n')
    .map((line) => line.replace(/#.*/s, '').trim());
  const index = lines.findIndex((line) => pattern.test(line));
  return index < 0 ? undefined : { source: `${path}:${index + 1}`, text: lines[index] ?? '' };
}

// `flush ruleset inet` spares the ip and ip6 tables, in which Kubernetes writes.
const flushesAll = /(^|[;'"]\s*)flush\s+ruleset(\s+ip6?)?\s*(;|$)/;

async function nftablesService(host: Host): Promise<Flusher[]> {
  if (!(await isEnabled(host, 'nftables.service'))) return [];
  const units = ['/etc', '/usr/lib', '/lib'].map((prefix) => `${prefix}/systemd/system/nftables.service`);
  const unit = await firstExisting(host, units);
  const start = unit === undefined ? undefined : await lineIn(host, unit, /^ExecStart=.* -f\s/);
  const loaded = /-f\s+(\S+)/.exec(start?.text ?? '')?.[1];
  const reload = new RegExp(`^ExecReload=.*${flushesAll.source}`);
  const candidates: [string | undefined, RegExp][] = [
    [loaded ?? (await firstExisting(host, ['/etc/nftables.conf', '/etc/sysconfig/nftables.conf'])), flushesAll],
    // Red Hat's unit does the flush itself.
    [unit, reload],
  ];
  for (const [path, pattern] of candidates) {
    const evidence = path === undefined ? undefined : await lineIn(host, path, pattern);
    if (path === undefined || !evidence) continue;
    const advice =
      `In ${path}, replace \`flush ruleset\` with a \`table\` and a \`delete table\` line for each of the firewall's ` +
      "own tables. Reload the service and never restart it: its ExecStop also removes everyone's rules.";
    return [{ service: 'nftables.service', path, evidence, advice }];
  }
  return [];
}

async function firewalld(host: Host): Promise<Flusher[]> {
  const path = '/etc/firewalld/firewalld.conf';
  const evidence = await lineIn(host, path, /^FlushAllOnReload\s*=\s*(yes|true)$/i);
  const advice = `If a reload of firewalld did this, set FlushAllOnReload=no in ${path}.`;
  return evidence ? [{ service: 'firewalld', path, evidence, advice }] : [];
}

async function savedIptables(host: Host, service: string, path: string): Promise<Flusher[]> {
  const evidence = (await isEnabled(host, service)) ? await lineIn(host, path, /^\*nat$/) : undefined;
  const advice = `${service} replaces the whole nat table with the one in ${path}: take that table out of the file.`;
  return evidence ? [{ service, path, evidence, advice }] : [];
}

export const ruleFlushers = defineFact(async (host, facts): Promise<Flusher[]> => {
  const firewalldRuns = (await facts.get(hostProcesses)).some(({ program }) => program === 'firewalld');
  const found = await Promise.all([
    nftablesService(host),
    savedIptables(host, 'netfilter-persistent.service', '/etc/iptables/rules.v4'),
    savedIptables(host, 'iptables.service', '/etc/sysconfig/iptables'),
    firewalldRuns ? firewalld(host) : [],
  ]);
  return found.flat();
});
