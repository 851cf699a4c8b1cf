import { basename } from 'node:path/posix';
import { defineCheck } from '../check.ts';
import { defineFact } from '../facts.ts';
import type { Evidence, Problem } from '../finding.ts';
import { cniConfigs } from '../node/cni/configs.ts';
import { kubeletPresence } from '../node/installation.ts';
import { runtime } from '../node/runtime.ts';
import { isNewer, shortList } from '../text.ts';
import { pluginFiles } from './facts/plugin-files.ts';
import { PODS_STUCK } from './wording.ts';

const published = ['0.1.0', '0.2.0', '0.3.0', '0.3.1', '0.4.0', '1.0.0', '1.1.0'];

/** A plugin that is asked for a newer version than it can speak. */
interface Mismatch {
  path: string;
  askedBy: string;
  asked: string;
  newest: string;
}

const mismatches = defineFact(async (host, facts): Promise<Mismatch[]> => {
  const [{ files }, { plugins }, running] = await Promise.all([
    facts.get(cniConfigs),
    facts.get(pluginFiles),
    facts.ifKnown(runtime),
  ]);
  // These releases ask the loopback plugin for 1.0.0, in a config that is not on disk.
  const builtIn = running?.name === 'containerd' && /^v?1\.6\.[0-3](?!\d)/.test(running.version) ? '1.0.0' : undefined;
  const found: Mismatch[] = [];
  for (const { found: file, neededBy } of plugins) {
    const config = files.find(({ path }) => path === neededBy);
    // Multus asks each plugin for the version of the network's own config, and not for that of its own.
    const asked = config ? (config.pods?.multus ? undefined : config.config?.version) : builtIn;
    // Reading a whole program is dear, and every plugin that is still in use speaks the older versions.
    if (!file || asked === undefined || !isNewer(asked, '0.4.0')) continue;
    const newest = await host.cniPluginSpec(file.path);
    if (newest !== undefined && isNewer(asked, newest))
      found.push({ path: file.path, askedBy: neededBy, asked, newest });
  }
  return found;
});

function refused(subject: string, summary: string, evidence: Evidence[], text: string): Problem {
  const impact = [`${PODS_STUCK} with 'incompatible CNI versions'`];
  return { subject, severity: 'critical', summary, impact, evidence, remedy: { text } };
}

function tooOld({ askedBy, asked }: Mismatch, all: Mismatch[]): Problem {
  const own = all.filter((it) => it.askedBy === askedBy);
  const names = shortList(own.map(({ path }) => basename(path)));
  const newest = published.find((version) => own.some((it) => it.newest === version)) ?? '';
  const otherwise = askedBy.startsWith('/') ? `set "cniVersion" to "${newest}" in ${askedBy}` : `upgrade ${askedBy}`;
  return refused(
    askedBy,
    `${basename(askedBy)} asks for version ${asked} of CNI, which is too new for the installed ${names}`,
    [
      { source: askedBy, text: `asks for cniVersion ${asked}` },
      ...own.map((it) => ({ source: it.path, text: `was built to speak ${it.newest} at most` })),
    ],
    `Install a newer release of ${names}, or ${otherwise}.`,
  );
}

export const specVersion = defineCheck({
  id: 'cni.spec-version',
  title: 'The plugins speak the version of CNI that the config asks for',
  about:
    "A plugin refuses every pod when the config's cniVersion is newer than it knows, or was never published. No plugin " +
    'is run: the names that the CNI library leaves in a program show the newest version that it can speak.',
  quietOn: [
    'an old cniVersion, such as 0.3.1',
    'old plugins that no config in use calls',
    'scripts, and programs that are packed or are not built on that library',
  ],
  symptoms: ['incompatible CNI versions', 'unsupported CNI result version'],
  async run(facts) {
    await facts.get(kubeletPresence);
    const [file] = (await facts.get(cniConfigs)).selected;
    const version = file?.config?.version;
    const isOfTheFuture = version !== undefined && /^\d+\.\d+\.\d+$/.test(version) && isNewer(version, '1.1.0');
    if (file && version !== undefined && !published.includes(version) && !isOfTheFuture) {
      const summary = `${basename(file.path)} asks for version ${version} of CNI, which does not exist`;
      const evidence = [{ source: file.path, text: `asks for cniVersion ${version}` }];
      return [
        refused(
          file.path,
          summary,
          evidence,
          `Set "cniVersion" in ${file.path} to "1.0.0", or to "0.3.1" for old plugins.`,
        ),
      ];
    }
    const all = await facts.get(mismatches);
    return all.filter((it) => all.find(({ askedBy }) => askedBy === it.askedBy) === it).map((it) => tooOld(it, all));
  },
});
