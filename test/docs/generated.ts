// The parts of the manual that come from the code. `npm run docs` writes them, and a test keeps them current.
import { readFileSync } from 'node:fs';
import { format, resolveConfig } from 'prettier';
import * as z from 'zod';
import { flagHelp, flagOf } from '../../agent/flags.ts';
import { reportSchema } from '../../agent/report.ts';
import { metricsOf } from '../../agent/serve/metrics.ts';
import { checks, gauges } from '../../probes/registry.ts';
import { reportOf } from '../lab/agent.ts';
import { nodenet } from '../lab/namespace.ts';

const prose = (text) => text.replace(/`[^`]*`|[*<_|]/g, (found) => (found.length > 1 ? found : `\\${found}`));
const code = (text) => (text.includes('`') ? `\`\` ${text} \`\`` : `\`${text}\``);
const bullets = (title, items) =>
  items.length > 0 ? `${title}\n\n${items.map((item) => `- ${item}`).join('\n')}\n` : '';
const table = (...rows) =>
  [rows[0], rows[0].map(() => '---'), ...rows.slice(1)].map((row) => `| ${row.join(' | ')} |`).join('\n');

const checkSection = ({ id, title, about, symptoms, quietOn }) => `## ${id}

**${prose(title)}.** ${prose(about)}

${bullets('Errors that it explains:', symptoms.map(code))}
${bullets('It stays quiet on:', quietOn.map(prose))}`;

const reference = () => `# Checks

Written from the checks themselves by \`npm run docs\`. \`nodenet explain ID\` shows the same. In an error, \`…\` stands for whatever varies.

${table(['Check', 'What holds on a healthy node'], ...checks.map(({ id, title }) => [`[${id}](#${id.replace('.', '')})`, prose(title)]))}

${checks.map(checkSection).join('\n')}`;

function metricsTable() {
  const all = gauges.map((gauge) => ({ gauge, readings: [{ value: 0 }] }));
  const registry = metricsOf(30, { report: reportOf({}), results: [], gauges: all, finishedAt: 0, seconds: 0 });
  const rows = registry
    .getMetricsAsArray()
    .map(({ name, labelNames, help }) => [code(name), labelNames.map(code).join(', '), prose(help)]);
  return table(['Metric', 'Labels', 'Meaning'], ...rows);
}

const flagsTable = () =>
  table(
    ['Flag', 'Meaning'],
    ...Object.entries(flagHelp).map(([name, [value, help]]) => [
      code(`${flagOf(name)} ${value.toUpperCase()}`.trim()),
      prose(help),
    ]),
  );

async function sampleOutput() {
  const args = [
    'why',
    'pod/web',
    'svc/search',
    ...['node1', 'node2'].flatMap((it) => ['--from', `examples/shop-${it}.json.gz`]),
  ];
  return `\`\`\`console\n$ nodenet ${args.join(' ')}\n${(await nodenet(args)).stdout}\n\`\`\``;
}

/** The file as it is, with `part` between its two markers. */
function filled(path, part) {
  const pieces = readFileSync(path, 'utf8').split(/<!-- (?:end )?generated -->/);
  if (pieces.length !== 3) throw new Error(`${path} must have one generated part`);
  return `${pieces[0]}<!-- generated -->\n\n${part}\n\n<!-- end generated -->${pieces[2]}`;
}

/** Each generated file's path and content. */
export async function generatedDocs() {
  const files = {
    'docs/checks.md': reference(),
    // Later releases may add fields, so the schema forbids none.
    'docs/report.schema.json': JSON.stringify(z.toJSONSchema(reportSchema, { io: 'input' })),
    'docs/http.md': filled('docs/http.md', metricsTable()),
    'docs/configuration.md': filled('docs/configuration.md', flagsTable()),
    'README.md': filled('README.md', await sampleOutput()),
  };
  const formatted = async ([filepath, text]) => [
    filepath,
    await format(text, { ...(await resolveConfig(filepath)), filepath }),
  ];
  return Promise.all(Object.entries(files).map(formatted));
}
