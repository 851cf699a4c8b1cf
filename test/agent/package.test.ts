import { cpSync, symlinkSync } from 'node:fs';
import { execa } from 'execa';
import t from 'tap';
import { scratch } from '../lab/host.ts';

const timeout = 600_000;
t.setTimeout(2 * timeout);

/** A repository that holds the tracked files as they are now, so that packing cannot disturb the running tests' build. */
async function repository(t) {
  const cwd = scratch(t);
  for (const file of await execa({ lines: true })`git ls-files`.then(({ stdout }) => stdout))
    cpSync(file, `${cwd}/${file}`);
  await execa({ cwd })`git init -q`;
  await execa({ cwd })`git add .`;
  await execa({ cwd })`git -c user.name=test -c user.email=test@example.test commit -qm test`;
  return cwd;
}

async function installAndRun(t, ...source) {
  const cwd = scratch(t);
  await execa({ cwd })`npm install --global --prefix ${cwd} --prefer-offline --no-audit ${source}`;
  const example = `${cwd}/lib/node_modules/nodenet/examples/firewall-reject.json.gz`;
  t.match(await execa({ cwd, reject: false })`bin/nodenet check --from ${example}`, {
    exitCode: 1,
    stdout: /CRITICAL .*REJECT/,
  });
  t.match(await execa({ cwd, reject: false })`bin/nodenet check --host-root ${cwd} --only cni`, {
    stdout: /\d+ checks: /,
  });
  t.match((await execa({ cwd })`bin/kubectl-nodenet --help`).stdout, 'Usage: nodenet cluster');
}

t.test('it installs from npm pack', { timeout }, async (t) => {
  const cwd = await repository(t);
  symlinkSync(`${process.cwd()}/node_modules`, `${cwd}/node_modules`);
  const { stdout } = await execa({ cwd })`npm pack --silent`;
  await installAndRun(t, `${cwd}/${stdout.split('\n').at(-1)}`);
});

t.test('it installs from a git URL', { timeout }, async (t) => {
  await installAndRun(t, '--install-links', `git+file://${await repository(t)}`);
});
