import { Linter } from 'eslint';
import t from 'tap';
import { layers, noCycle } from './imports.js';

const config = {
  files: ['**/*.ts'],
  plugins: { imports: { rules: { layers, noCycle } } },
  rules: { 'imports/layers': 'error', 'imports/noCycle': 'error' },
};

t.test('the linter holds the floor plan', async (t) => {
  for (const [file, imported, expected] of [
    ['probes/dns/new.ts', '../cni/wording.ts', /^Only the registry/],
    ['agent/new.ts', '../probes/cni/wording.ts', /^Only the registry/],
    ['probes/node/new.ts', '../flows/flow.ts', /^flows\/ is built on node/],
    ['probes/new.ts', '../agent/report.ts', /never imports agent/],
    ['probes/packet/statement.ts', './model.ts', /circular: .*model.ts → .*statement.ts/],
    ['probes/dns/new.ts', '../node/cni/networks.ts', /^$/],
    ['probes/registry.ts', './cni/index.ts', /^$/],
  ]) {
    const messages = new Linter().verify(`import '${imported}';`, config, file).map(({ message }) => message);
    t.match(messages.join(), expected, `${file} imports ${imported}`);
  }
});
