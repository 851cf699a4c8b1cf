// One bundle starts in half the time of its thousand modules. It is split so that a command loads only what it uses.
import { rmSync } from 'node:fs';
import { build } from 'esbuild';

// Importing one of Node's modules loads all its lazy parts too, such as the whole of undici. Requiring it does not.
const requireBuiltins = {
  name: 'require-builtins',
  setup(bundler) {
    bundler.onResolve({ filter: /^node:/ }, ({ path, kind }) =>
      kind === 'require-call' ? undefined : { path, namespace: 'builtin' },
    );
    bundler.onLoad({ filter: /./, namespace: 'builtin' }, ({ path }) => ({
      contents: `module.exports = require('${path}');`,
    }));
  },
};

// Loaded with import(), a CommonJS package has only its default export here. Import it from a module of our own.
rmSync('dist', { recursive: true, force: true });
await build({
  entryPoints: ['agent/main.ts', 'agent/kubectl-plugin.ts'],
  outdir: 'dist/agent',
  bundle: true,
  splitting: true,
  platform: 'node',
  target: 'node20',
  format: 'esm',
  minifyWhitespace: true,
  legalComments: 'external',
  // fastify is given other compilers, and never loads these.
  external: ['@fastify/ajv-compiler', '@fastify/fast-json-stringify-compiler'],
  plugins: [requireBuiltins],
  // The CommonJS dependencies ask for Node's own modules with require.
  banner: {
    js: "import { createRequire as requireFrom } from 'node:module'; const require = requireFrom(import.meta.url);",
  },
});
