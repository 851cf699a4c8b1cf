// What this machine's kernel may lack, or must not be asked to do, is tested under Debian's User-Mode Linux.
import t from 'tap';
import { needsRoot } from '../lab/namespace.ts';
import { needsKubeProxy } from '../proxy/kube-proxy.ts';

const skip = needsRoot('linux.uml', 'ipvsadm', 'busybox') || needsKubeProxy();

t.setTimeout(0);
if (skip) t.skip(skip);
else {
  const command = [process.execPath, '--import', 'tsx', 'test/guest/inside.ts'];
  await t.spawn(
    'test/lab/guest.sh',
    command,
    { env: { ...process.env, TAP_TIMEOUT: '0' }, timeout: 1_180_000 },
    'the guest',
  );
}
