import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import t from 'tap';
import { checks } from '../../probes/registry.ts';
import { generatedDocs } from './generated.ts';

t.setTimeout(120_000);
const read = (path) => readFileSync(path, 'utf8');

t.test('what is generated is current', async (t) => {
  for (const [path, content] of await generatedDocs())
    t.equal(read(path), content, `${path}; if not, run npm run docs`);
});

t.test('every link in the manual leads somewhere', async (t) => {
  const pages = [
    'README.md',
    ...readdirSync('docs')
      .filter((name) => name.endsWith('.md'))
      .map((name) => `docs/${name}`),
  ];
  const anchors = (path) =>
    [...read(path).matchAll(/^#+ (.+)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    );
  const broken = pages.flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)/g)].flatMap(([link, file, anchor]) => {
      const target = file ? join(dirname(page), file) : page;
      return existsSync(target) && (!anchor || anchors(target).includes(anchor)) ? [] : [`${page}: ${link}`];
    }),
  );
  t.same(broken, []);
});

t.test('the registry holds every check, each in a file and a test of its own name', async (t) => {
  const files = readdirSync('probes', { recursive: true }).filter(
    (path) => path.endsWith('.ts') && read(`probes/${path}`).includes('defineCheck({'),
  );
  const named = checks.map(({ id }) => id.replace('.', '/'));
  t.same(named.map((name) => `${name}.ts`).sort(), files.sort());
  t.same(
    named.filter((name) => !existsSync(`test/${name}.test.ts`)),
    [],
  );
});

t.test('every check that is named as a cause exists', async (t) => {
  const areas = [...new Set(checks.map(({ id }) => id.split('.')[0]))].join('|');
  const sources = readdirSync('probes', { recursive: true }).filter((path) => path.endsWith('.ts'));
  const named = sources.flatMap(
    (path) => read(`probes/${path}`).match(new RegExp(`(?<=')(${areas})\\.[a-z0-9-]+(?=')`, 'g')) ?? [],
  );
  t.same([...new Set(named)].filter((name) => !/\.(conf|d)$/.test(name)).sort(), checks.map(({ id }) => id).sort());
});
