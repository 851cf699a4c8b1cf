import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import ts from 'typescript-eslint';

const agent = { regex: '/agent/', message: 'probes/ never imports agent/.' };
const io = {
  regex: '^(execa|systeminformation.*|node:(fs|child_process|net|dgram|dns|tls|http|https|http2|os)(/.*)?)$',
  message: 'Only probes/host/ touches files, child processes and sockets.',
};
const findings = { regex: '/(check|facts|finding)\\.ts$', message: 'Checks and facts are built on this layer.' };
const areas = {
  regex: '/(firewall|route|sysctl|cni|proxy|kubelet|dns|image|conntrack)/',
  message: 'The areas are built on this layer.',
};
const restrict = (...patterns) => ({ 'no-restricted-imports': ['error', { patterns }] });

export default defineConfig(
  { ignores: ['dist/', '.tap/'] },
  js.configs.recommended,
  { files: ['test/**/*.ts'], extends: [ts.configs.recommended] },
  {
    files: ['agent/**/*.ts', 'probes/**/*.ts'],
    extends: [ts.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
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
      ...restrict(agent, io),
      'no-restricted-properties': ['error', { object: 'Date', property: 'now', message: 'Use the `now` fact.' }],
    },
  },
  { files: ['probes/host/**/*.ts'], rules: restrict(agent, findings, areas) },
  { files: ['probes/packet/**/*.ts'], rules: restrict(agent, io, findings, areas) },
);
