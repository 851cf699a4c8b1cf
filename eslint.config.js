import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import ts from 'typescript-eslint';
import { layers, noCycle } from './test/lint/imports.js';

const io = {
  regex: '^(execa|systeminformation.*|node:(fs|child_process|net|dgram|dns|tls|http|https|http2|os)(/.*)?)$',
  message: 'Only probes/host/ touches files, child processes and sockets.',
};
const findings = { regex: '/(check|facts|finding)\\.ts$', message: 'Checks and facts are built on this layer.' };
const restrict = (...patterns) => ({ 'no-restricted-imports': ['error', { patterns }] });

export default defineConfig(
  { ignores: ['dist/', '.tap/'] },
  js.configs.recommended,
  { files: ['test/**/*.ts'], extends: [ts.configs.recommended] },
  { files: ['test/**/*.js'], languageOptions: { globals: { Buffer: false, console: false, process: false } } },
  {
    files: ['agent/**/*.ts', 'probes/**/*.ts'],
    extends: [ts.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    plugins: { imports: { rules: { layers, 'no-cycle': noCycle } } },
    rules: {
      'imports/layers': 'error',
      'imports/no-cycle': 'error',
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
      '@typescript-eslint/no-confusing-void-expression': ['error', { ignoreArrowShorthand: true }],
      '@typescript-eslint/consistent-type-assertions': ['error', { assertionStyle: 'never' }],
    },
  },
  {
    files: ['probes/**/*.ts'],
    ignores: ['probes/host/**'],
    rules: {
      ...restrict(io),
      'no-restricted-properties': ['error', { object: 'Date', property: 'now', message: 'Use the `now` fact.' }],
    },
  },
  { files: ['probes/host/**/*.ts'], rules: restrict(findings) },
  { files: ['probes/packet/**/*.ts'], rules: restrict(io, findings) },
);
