// Debian's CNI plugins, run in a namespace whose /var/lib/cni is that of a host root.
import tap from 'tap';
import { kubeletFiles, scratch, writeTree } from '../lab/host.ts';
import { namespace, needsRoot } from '../lab/namespace.ts';

// Each pass of the command line can take seconds on a loaded machine.
tap.setTimeout(300_000);

const PLUGINS = '/usr/lib/cni';
export const needsPlugins = { skip: needsRoot('ip', `${PLUGINS}/bridge`), timeout: 300_000 };

export async function pluginNode(t, files = {}) {
  const node = await namespace(t);
  const root = writeTree(scratch(t), { ...kubeletFiles, '/var/lib/cni': null, ...files });
  await node.sh(
    `mount -t tmpfs none /run; mount -t tmpfs none /var/lib; mkdir /var/lib/cni; mount --bind ${root}/var/lib/cni /var/lib/cni`,
  );
  let count = 0;
  return {
    ...node,
    root,
    /** Gives a new pod the first plugin of a list. Resolves to the plugin's answer: `ips`, or the error in `msg`. */
    async add(list) {
      const { plugins, ...header } = JSON.parse(list);
      const name = `pod${++count}`;
      await node.exec(['ip', 'netns', 'add', name]);
      const env = {
        CNI_COMMAND: 'ADD',
        CNI_CONTAINERID: name,
        CNI_NETNS: `/run/netns/${name}`,
        CNI_IFNAME: 'eth0',
        CNI_PATH: PLUGINS,
      };
      const input = JSON.stringify({ ...header, ...plugins[0] });
      const { stdout } = await node.exec([`${PLUGINS}/${plugins[0].type}`], { env, input, reject: false });
      return JSON.parse(stdout);
    },
    findings: async () => (await node.check('--only', 'cni', '--host-root', root)).findings,
  };
}
