import { defineFact } from '../../facts.ts';
import { identity } from '../../node/basics.ts';

/** The iptables extensions in kube-proxy's rules, by the name that its errors use, and the module of each. */
const modules: Record<string, string> = {
  addrtype: 'xt_addrtype',
  comment: 'xt_comment',
  conntrack: 'xt_conntrack',
  DNAT: 'xt_nat',
  MARK: 'xt_mark',
  mark: 'xt_mark',
  nfacct: 'xt_nfacct',
  recent: 'xt_recent',
  statistic: 'xt_statistic',
};

/** The module that an error of iptables-restore asks for. */
export function moduleNamedIn(error: string): string | undefined {
  if (/unknown option "--(xor|or|set-x)-?mark"/.test(error)) return modules.MARK;
  const name = /(?:Extension |Couldn't load (?:match|target) [`'])(\w+)/.exec(error)?.[1];
  return name === undefined ? undefined : modules[name];
}

/** The modules that the running kernel has neither built in nor on disk. Empty where that cannot be told. */
export const missingModules = defineFact(async (host, facts): Promise<{ folder: string; names: string[] }> => {
  const folder = `/lib/modules/${(await facts.get(identity)).kernel}`;
  const builtIn = await host.text(`${folder}/modules.builtin`);
  if (builtIn === undefined) return { folder, names: [] };
  const onDisk = ((await host.directory(`${folder}/kernel/net/netfilter`)) ?? []).map(({ name }) => name);
  const present = new Set([...builtIn.split('\n'), ...onDisk].map((path) => /(\w+)\.ko/.exec(path)?.[1]));
  return { folder, names: [...new Set(Object.values(modules))].filter((name) => !present.has(name)) };
});
