// A node: containerd, the kubelet and kube-proxy, in namespaces and a root folder of their own.
import { once } from 'node:events';
import { mkdtempSync, realpathSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { stringify as toToml } from 'smol-toml';
import { stringify as toYaml } from 'yaml';
import { writeTree } from '../host.ts';
import { projectRoot } from '../namespace.ts';
import { daemon } from './daemon.ts';
import { member } from './member.ts';
import { criConfig, kubeletConfig, paths, proxyConfig, writeNodeFiles } from './node-files.ts';
import { cleanEnvironment, kubernetesBin } from './programs.ts';

// Read-only on the node, under the same names: the programs, and what it takes to run nodenet from the work tree.
const beyondUsr = [dirname(kubernetesBin), projectRoot, dirname(dirname(realpathSync(process.execPath)))];
const sharedFolders = ['/usr', ...beyondUsr.filter((folder) => !/^\/usr(\/|$)/.test(folder))];

// nsenter enters a cgroup namespace but joins no group, and the kubelet must find itself inside the node's.
const JOIN_CGROUPS = 'while read -r folder; do echo 0 >"$folder/system.slice/cgroup.procs"; done <"$0"; exec "$@"';

async function bootNamespaces(t, name, root) {
  const script = fileURLToPath(new URL('keep-node.sh', import.meta.url));
  const options = { detached: true, reject: false, extendEnv: false, env: cleanEnvironment };
  const keeper = execa('bash', [script, name, root, ...sharedFolders], options);
  t.teardown(async () => {
    keeper.stdin.end();
    await keeper;
  });
  const failed = keeper.then(({ stderr }) => Promise.reject(new Error(`${name} did not boot: ${stderr}`)));
  return Number(await Promise.race([once(keeper.stdout, 'data'), failed]));
}

/** Each `start` takes settings to lay over the usual ones, so a plain `start()` puts the usual ones back. */
function daemons(node, plan) {
  const write = (path, content) => writeTree(node.root, { [path]: content });
  return {
    containerd: daemon(node, 'containerd', {
      prepare(cri = {}) {
        const plugins = { 'io.containerd.grpc.v1.cri': { ...criConfig(plan), ...cri } };
        write(paths.containerdConfig, toToml({ version: 2, plugins }));
        return ['containerd'];
      },
      ready: 'test -S /run/containerd/containerd.sock; ctr --connect-timeout 1s version',
    }),
    kubelet: daemon(node, 'kubelet', {
      prepare(config = {}, flags = []) {
        write(paths.kubeletConfig, toYaml({ ...kubeletConfig, ...config }));
        const files = [`--config=${paths.kubeletConfig}`, `--kubeconfig=${paths.kubeletKubeconfig}`];
        return ['kubelet', ...files, `--node-ip=${plan.ip}`, ...flags];
      },
      ready: 'curl -sf -m 5 http://127.0.0.1:10248/healthz',
    }),
    kubeProxy: daemon(node, 'kube-proxy', {
      prepare(config = {}) {
        write(paths.proxyConfig, toYaml({ ...proxyConfig(plan), ...config }));
        return ['kube-proxy', `--config=${paths.proxyConfig}`];
      },
      ready: 'curl -s -m 5 http://127.0.0.1:10256/healthz',
    }),
  };
}

/** A node with no link yet, and nothing running. */
export async function createNode(t, plan, pki) {
  const root = mkdtempSync(join(tmpdir(), `nodenet-${plan.name}-`));
  await writeNodeFiles(root, plan, pki);
  const pid = await bootNamespaces(t, plan.name, root);
  const nsenter = ['nsenter', `--target=${pid}`, '--all', '--root', '--wd', '--'];
  const enter = ['sh', '-ec', JOIN_CGROUPS, `${root}/run/cgroups`, ...nsenter];
  const node = member({ ...plan, pid, root, enter, env: { HOME: '/root' } });
  return {
    ...plan,
    ...node,
    ...daemons(node, plan),
    /** Loads a `docker save` or OCI archive, from a file of the machine, into the kubelet's images. */
    importImage: (archive, ...flags) =>
      node.exec(['ctr', '--namespace=k8s.io', 'images', 'import', ...flags, '-'], { inputFile: archive }),
  };
}
