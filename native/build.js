// Compiles sockets.c against the headers that come with Node. nodenet also runs without it, so a failure is only told.
import { spawnSync } from 'node:child_process';
import { renameSync } from 'node:fs';
import { join } from 'node:path';
import process from 'node:process';

const module = join(import.meta.dirname, 'sockets.node');
// A running nodenet may have the old file mapped, so the new one takes its place in one step.
const draft = `${module}.${process.pid}`;
// Where Node is built on a shared libuv, as conda's is, libuv's headers are one folder up.
const headers = ['include/node', 'include'].flatMap((folder) => [
  '-idirafter',
  join(process.execPath, '../..', folder),
]);
const flags = ['-O2', '-Wall', '-Wextra', '-shared', '-fPIC', '-pthread', '-s', ...headers];

if (process.platform === 'linux') {
  const source = join(import.meta.dirname, 'sockets.c');
  const { status } = spawnSync(process.env.CC ?? 'cc', [...flags, '-o', draft, source], { stdio: 'inherit' });
  if (status === 0) renameSync(draft, module);
  else
    process.stderr.write(
      "nodenet's native module was not built: that takes a C compiler and Node's headers. " +
        'Without it, nodenet sees changes only at its interval, and cannot probe from a pod.\n',
    );
}
