// Where the cluster's programs are, and whether this machine has them.
import { existsSync } from 'node:fs';
import { needsRoot } from '../namespace.ts';

export const labCache = process.env.NODENET_LAB_CACHE || '/var/cache/nodenet-lab';
export const kubernetesBin = `${labCache}/kubernetes/bin`;
export const cniPlugins = '/usr/lib/cni';

/** All that a program in the cluster inherits: no proxy, kubeconfig or NODENET_* of the person who runs the tests. */
export const cleanEnvironment = { PATH: `${kubernetesBin}:/usr/local/bin:/usr/sbin:/usr/bin` };

/** The `skip` option of a test that needs no more than these programs of the lab's Kubernetes: the reason, or false. */
export function needsKubernetesTools(...programs) {
  const missing = programs.filter((program) => !existsSync(`${kubernetesBin}/${program}`));
  return missing.length > 0 && `needs ${missing.join(', ')}: run test/lab/install.sh`;
}

/** The `skip` option of a test that needs a cluster, and these programs besides: the reason, or false. */
export const needsCluster = (...programs) =>
  needsRoot('containerd', 'runc', 'iptables', 'nft', 'conntrack', 'busybox', 'openssl', 'curl', ...programs) ||
  needsKubernetesTools('kubelet', 'kube-apiserver', 'kubectl', 'etcd', 'coredns') ||
  (!existsSync(`${cniPlugins}/bridge`) && 'needs the CNI plugins: run test/lab/install.sh');
