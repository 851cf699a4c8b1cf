import { portsOf } from '../../../packet/edit.ts';
import { sh } from '../../../shell.ts';
import type { Accept } from '../openings.ts';
import { holdsGuard } from './guards.ts';
import { iptablesMethod, restoreFileLines } from './iptables.ts';
import { type Method, opening, type Opening, type Owner, type Site } from './owner.ts';

const chainOf = ({ family, base }: Site, part: string): string =>
  `${family === 'ipv4' ? 'ufw' : 'ufw6'}-${part}-${base.hook}`;

function ruleOf({ site, accept }: Opening): string[] {
  const { src, dst, protocol } = accept;
  const dport = portsOf(accept, ':');
  // `any` would add the rule for both families, and a rule for the node's side needs no address.
  return [
    'allow',
    ...(site.base.hook === 'output' ? ['out'] : []),
    ...(protocol === undefined ? [] : ['proto', protocol]),
    ...['from', src ?? 'any', 'to', dst ?? 'any'],
    ...(dport === undefined ? [] : ['port', dport]),
  ];
}

async function atStart(site: Site, accept: Accept, chain: string): Promise<Opening | undefined> {
  const skips = await holdsGuard(site, (await site.table.rules(chain)) ?? [], accept);
  return skips ? undefined : opening(site, accept, chain, 'start');
}

const userRule: Method = {
  async place(site, accept) {
    const expressible =
      ['tcp', 'udp', undefined].includes(accept.protocol) &&
      !accept.established &&
      !accept.translated &&
      accept.sport === undefined;
    const chain = chainOf(site, 'user');
    const denied = [site.rule, ...site.branch.stack].some((rule) => rule?.chain === chain);
    if (!expressible) return undefined;
    return denied ? atStart(site, accept, chain) : opening(site, accept, chain, 'end');
  },
  render(openings, tag) {
    const ufw = ({ site }: Opening): string => (site.base.hook === 'forward' ? 'ufw route' : 'ufw');
    return {
      text: 'ufw keeps these rules over a reload and a reboot.',
      commands: openings.map((it) => `${ufw(it)}${it.before ? ' prepend' : ''} ${sh`${ruleOf(it)} comment ${tag}`}`),
      persist: [],
      undo: openings.map((it) => `${ufw(it)} delete ${sh`${ruleOf(it)}`}`),
    };
  },
};

/** For what ufw's commands cannot say, such as IP-in-IP, or cannot get ahead of. */
function beforeRule({ family }: Site): Method {
  const file = family === 'ipv4' ? '/etc/ufw/before.rules' : '/etc/ufw/before6.rules';
  return {
    ...iptablesMethod(restoreFileLines(file, () => 1)),
    place: (site, accept) => atStart(site, accept, chainOf(site, 'before')),
  };
}

export async function ufw(site: Site): Promise<Owner | undefined> {
  // `ufw disable` leaves its chains in place, and empty.
  const enabled = ((await site.table.rules(chainOf(site, 'before'))) ?? []).length > 0;
  if (!enabled || (site.rule && !/^ufw6?-/.test(site.rule.chain))) return undefined;
  const text = site.rule ? 'ufw' : `ufw, by its default policy for ${site.base.hook}`;
  return { name: 'ufw', evidence: { source: 'owner', text }, methods: [userRule, beforeRule(site)] };
}
