// ESLint rules for the floor plan. The usual plugins leave out imports of types, which count here too.
import { readFileSync } from 'node:fs';
import { dirname, relative, resolve } from 'node:path';
import ts from 'typescript';

/** A folder of probes/ may import those before it. Every other folder there is an area. */
const shared = ['host', 'packet', 'node', 'flows', 'path'];

function mistake(from, to) {
  const [own, other] = [from, to].map((path) => /^probes\/([^/]+)\//.exec(path)?.[1]);
  if (from.startsWith('probes/') && to.startsWith('agent/')) return 'probes/ never imports agent/.';
  if (other === undefined || other === own) return undefined;
  if (!shared.includes(other))
    return from === 'probes/registry.ts' ? undefined : 'Only the registry imports an area. Move the fact to node/.';
  const upward = shared.includes(own) && shared.indexOf(own) < shared.indexOf(other);
  return upward ? `${other}/ is built on ${own}/, and not the other way round.` : undefined;
}

/** Makes a rule from a function that is given two paths, and says what is wrong when the first imports the second. */
const rule = (judge) => ({
  create(context) {
    function visit({ source }) {
      if (typeof source?.value !== 'string' || !source.value.startsWith('.')) return;
      const paths = [context.filename, resolve(dirname(context.filename), source.value)];
      const message = judge(...paths.map((path) => relative(context.cwd, path)));
      if (message) context.report({ node: source, message });
    }
    return { 'ImportDeclaration, ImportExpression, ExportNamedDeclaration, ExportAllDeclaration': visit };
  },
});

const imports = new Map();
function importsOf(file) {
  if (!imports.has(file)) {
    const names = ts.preProcessFile(readFileSync(file, 'utf8')).importedFiles.map(({ fileName }) => fileName);
    const own = names.filter((name) => /^\..*\.ts$/.test(name));
    imports.set(
      file,
      own.map((name) => relative('.', resolve(dirname(file), name))),
    );
  }
  return imports.get(file);
}

export const layers = rule(mistake);

export const noCycle = rule((from, to) => {
  const chains = new Map([[to, [to]]]);
  for (const [file, chain] of chains) {
    if (file === from) return `This import is circular: ${chain.join(' → ')}.`;
    for (const next of importsOf(file)) if (!chains.has(next)) chains.set(next, [...chain, next]);
  }
  return undefined;
});
