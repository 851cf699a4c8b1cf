import { join } from 'node:path';
import { kubeletFiles, scratch, writeTree } from '../lab/host.ts';
import { eventually, namespace } from '../lab/namespace.ts';
import { ociArchive } from './images.ts';

/** A real containerd that runs nothing, in its own namespaces. `root` is the node's files, to be given as the host root. */
export async function startContainerd(t, { snapshotter = 'overlayfs', sandboxImage = 'example.test/pause:1' } = {}) {
  const root = writeTree(scratch(t), {
    ...kubeletFiles,
    '/run': null,
    '/containerd.toml': `version = 2
      disabled_plugins = ["io.containerd.internal.v1.opt"]
      [plugins."io.containerd.grpc.v1.cri"]
      sandbox_image = "${sandboxImage}"
      containerd.snapshotter = "${snapshotter}"
      cni.conf_dir = "/run/cni"
      registry.configs."example.test".auth.password = "planted"`,
  });
  const space = await namespace(t);
  await space.exec(['mount', '--bind', join(root, 'run'), '/run']);
  await space.exec(['mount', '--bind', join(root, 'var/lib'), '/var/lib']);
  void space.start(['containerd', '--config', join(root, 'containerd.toml')], { stdio: 'ignore' });
  const ctr = (args, options) => space.exec(['ctr', '--namespace=k8s.io', ...args], options);
  await eventually('containerd', () => ctr(['version']));
  return {
    root,
    space,
    ctr,
    /** Takes images as images.ts describes them. CRI learns of them a moment later. */
    load: async (images) =>
      ctr(['images', 'import', `--snapshotter=${snapshotter}`, '-'], { input: await ociArchive(images, 'gzip') }),
  };
}
