import { defineCheck } from '../check.ts';
import type { Problem } from '../finding.ts';
import type { Format } from '../host/images/format.ts';
import { identity } from '../node/basics.ts';
import { cpuName, cpuOf, isKnownCpu, runs } from '../node/cpus.ts';
import { kubeletPresence } from '../node/installation.ts';
import { sh } from '../shell.ts';
import { shortList } from '../text.ts';
import { type PluginFile, pluginFiles } from './facts/plugin-files.ts';
import { PODS_STUCK } from './wording.ts';

type Found = NonNullable<PluginFile['found']>;

function formatFault(format: Format | undefined, cpu: string): string | undefined {
  if (format === undefined || format.kind === 'script') return undefined;
  if (format.kind === 'foreign') return `is ${format.name}`;
  if (format.kind !== 'elf') return format.kind === 'empty' ? 'is empty' : 'is not a program';
  if (isKnownCpu(cpu) && !runs(cpu, cpuOf(format))) return `is built for ${cpuOf(format)}, and this node is ${cpu}`;
  return format.truncated ? 'is cut short' : undefined;
}

const NOT_EXECUTABLE = 'is not executable';

function unrunnable(fault: string, paths: string[]): Problem {
  const [first = ''] = paths;
  const others = paths.length > 1 ? `, as ${paths.length === 2 ? 'is 1 other' : `are ${paths.length - 1} others`}` : '';
  return {
    subject: first,
    severity: 'critical',
    summary: `The CNI plugin ${first} ${fault}${others}`,
    impact: [`${PODS_STUCK}: the runtime cannot run the plugin`],
    evidence: paths.map((source) => ({ source, text: fault })),
    remedy:
      fault === NOT_EXECUTABLE
        ? { text: `Make ${shortList(paths)} executable.`, commands: [sh`chmod a+x ${paths}`] }
        : {
            text: `Install ${shortList(paths)} again, from a release for this node's CPU. A CNI's own plugin comes back when its pod is recreated.`,
          },
  };
}

export const brokenPlugin = defineCheck({
  id: 'cni.broken-plugin',
  title: 'The CNI plugins in use can run on this node',
  about:
    "Each plugin that starting a pod would run must be executable, whole, and built for the node's CPU. " +
    'An archive for the wrong architecture, a copy that lost its mode, or a power cut during an install breaks them. No plugin is ever run.',
  quietOn: ['scripts', '32-bit programs on a CPU that runs them', 'broken plugins that no config in use calls'],
  symptoms: [
    'fork/exec /opt/cni/bin/…: exec format error',
    'fork/exec /opt/cni/bin/…: permission denied',
    'netplugin failed with no error message',
  ],
  async run(facts) {
    await facts.get(kubeletPresence);
    const cpu = cpuName((await facts.get(identity)).architecture);
    const faultOf = ({ mode, format }: Found): string | undefined =>
      formatFault(format, cpu) ?? (mode & 0o111 ? undefined : NOT_EXECUTABLE);
    const byFault = new Map<string, string[]>();
    for (const { found } of (await facts.get(pluginFiles)).plugins) {
      const fault = found && faultOf(found);
      if (fault) byFault.set(fault, [...(byFault.get(fault) ?? []), found.path]);
    }
    return [...byFault].map(([fault, paths]) => unrunnable(fault, paths));
  },
});
