// Runs a remedy's shell lines, which name the node's own paths, against a test's host root.
import { mkdirSync, readFileSync } from 'node:fs';
import { writeTree } from '../lab/host.ts';

// A stand-in, as no test has an init system: it notes what it was asked to do.
const recorder = { mode: 0o755, content: '#!/bin/sh\necho "${0##*/} $*" >>"${0%/*}/calls"\n' };

/**
 * Runs the lines in a namespace, with the root's /etc, /run and /var/lib in place of the machine's.
 * Returns the calls that they made to systemctl and modprobe.
 */
export async function runRemedy(space, root, lines) {
  const folders = ['/etc', '/run', '/var/lib'];
  for (const folder of [...folders, '/etc/sysctl.d', '/etc/modules-load.d'])
    mkdirSync(root + folder, { recursive: true });
  writeTree(root, { '/stand-ins/systemctl': recorder, '/stand-ins/modprobe': recorder, '/stand-ins/calls': '' });
  const script = [
    ...folders.map((folder) => `mount --bind "$0${folder}" ${folder}`),
    'PATH=$0/stand-ins:$PATH',
    ...lines,
  ];
  await space.exec(['unshare', '--mount', 'sh', '-ec', script.join('\n'), root]);
  return readFileSync(`${root}/stand-ins/calls`, 'utf8').split('\n').filter(Boolean);
}
