import { spawn } from 'node:child_process';
import { once } from 'node:events';
import t from 'tap';
import { Disk } from '../../probes/host/io/disk.ts';
import { listNamespaces, youngestFirst } from '../../probes/host/net/namespaces.ts';
import { needsRoot } from '../lab/namespace.ts';

// A namespace is read through its oldest process, because a young one may be a tool that is about to end.
t.same(youngestFirst([100, 30_000, 900], 30_000), [30_000, 900, 100]);
t.same(youngestFirst([100, 30_000, 900], 1000), [900, 100, 30_000], 'after the ids have started again');
t.same(youngestFirst([100, 900], NaN), [900, 100], 'where the latest id is not known');

t.test('a namespace is still read when its oldest process ends meanwhile', { skip: needsRoot() }, async (t) => {
  async function hold(program, flag) {
    const child = spawn(program, [flag, 'sh', '-c', 'echo; exec sleep 60']);
    t.teardown(() => child.kill());
    await once(child.stdout, 'data');
    return child;
  }
  const first = await hold('unshare', '--net');
  const second = await hold('nsenter', `--net=/proc/${first.pid}/ns/net`);
  const ended = once(first, 'exit');
  class Late extends Disk {
    async text(path) {
      if (path.startsWith(`/proc/${first.pid}/`)) await (first.kill(), ended);
      return super.text(path);
    }
  }
  const disk = new Late('/');
  const found = await listNamespaces({ disk, ownDisk: disk });
  t.match(
    found.find(({ pid }) => pid === second.pid),
    { glance: { addresses: [] } },
  );
});
