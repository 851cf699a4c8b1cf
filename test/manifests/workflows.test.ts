import { readdirSync } from 'node:fs';
import { execa } from 'execa';
import t from 'tap';
import { kubernetesBin, needsKubernetesTools } from '../lab/cluster/programs.ts';
import { projectRoot } from '../lab/namespace.ts';

t.test('the GitHub workflows pass actionlint', { skip: needsKubernetesTools('actionlint') }, async (t) => {
  const cwd = `${projectRoot}.github/workflows`;
  const result = await execa(`${kubernetesBin}/actionlint`, readdirSync(cwd), { cwd, reject: false });
  t.has(result, { exitCode: 0, stdout: '' });
});
