// etcd, the API server and the controllers, and the switch that the nodes hang off. It is not itself a node.
import { mkdirSync } from 'node:fs';
import { namespace, projectRoot } from '../namespace.ts';
import { apiServerUrl, apiServiceIp, controlPlaneIp, serviceNetwork } from './addresses.ts';
import { daemon } from './daemon.ts';
import { member } from './member.ts';
import { authority } from './pki.ts';

const PKI = '/run/pki';
const ADMIN = `${PKI}/admin.conf`;

const commandLine = (program, flags) => [
  program,
  ...Object.entries(flags).map(([name, value]) => `--${name}=${value}`),
];

const apiServerFlags = {
  'etcd-servers': 'http://127.0.0.1:2379',
  'advertise-address': controlPlaneIp,
  'service-cluster-ip-range': serviceNetwork,
  'tls-cert-file': `${PKI}/apiserver.crt`,
  'tls-private-key-file': `${PKI}/apiserver.key`,
  'client-ca-file': `${PKI}/ca.crt`,
  'authorization-mode': 'Node,RBAC',
  'enable-admission-plugins': 'NodeRestriction',
  'allow-privileged': true,
  'service-account-key-file': `${PKI}/accounts.crt`,
  'service-account-signing-key-file': `${PKI}/accounts.key`,
  'service-account-issuer': 'https://kubernetes.default.svc',
  'kubelet-client-certificate': `${PKI}/admin.crt`,
  'kubelet-client-key': `${PKI}/admin.key`,
  'kubelet-preferred-address-types': 'InternalIP',
};
const alone = { kubeconfig: ADMIN, 'leader-elect': false, 'secure-port': 0 };
const controllerFlags = {
  ...alone,
  'root-ca-file': `${PKI}/ca.crt`,
  'service-account-private-key-file': `${PKI}/accounts.key`,
  'flex-volume-plugin-dir': '/run/volume-plugins',
};

/** It sees the machine's files, but for /run, which holds all of its state and vanishes with it. */
export async function controlPlane(t) {
  const { pid, sh } = await namespace(t);
  await sh(`
    mount -t tmpfs tmpfs /run
    ip link add switch type bridge
    ip address add ${controlPlaneIp}/24 dev switch
    ip link set switch up
    sysctl -qew net.bridge.bridge-nf-call-iptables=0`);
  const ns = `/proc/${pid}/ns`;
  const self = member({
    name: 'control-plane',
    ip: controlPlaneIp,
    pid,
    root: `/proc/${pid}/root`,
    enter: ['nsenter', `-n${ns}/net`, `-m${ns}/mnt`, `-p${ns}/pid_for_children`, `--wdns=${projectRoot}`, '--'],
    env: { HOME: '/run', KUBECONFIG: ADMIN },
  });

  mkdirSync(self.root + PKI);
  const pki = await authority(self.root + PKI);
  const names = ['kubernetes', 'kubernetes.default', 'kubernetes.default.svc'].map((name) => `DNS:${name}`);
  await Promise.all([
    pki.issue('apiserver', '/CN=kube-apiserver', [`IP:${controlPlaneIp}`, `IP:${apiServiceIp}`, ...names]),
    pki.issue('admin', '/O=system:masters/CN=admin'),
    pki.issue('accounts', '/CN=service-accounts'),
  ]);

  const run = (program, flags) => daemon(self, program, { prepare: () => commandLine(program, flags) }).start();
  const apiServer = daemon(self, 'kube-apiserver', {
    prepare: (flags = {}) => commandLine('kube-apiserver', { ...apiServerFlags, ...flags }),
    ready: `curl -sf -m 5 --cacert ${PKI}/ca.crt ${apiServerUrl}/readyz`,
  });
  return {
    ...self,
    pki,
    apiServer,
    async boot() {
      await run('etcd', { 'data-dir': '/run/etcd' });
      await apiServer.start();
      await Promise.all([run('kube-controller-manager', controllerFlags), run('kube-scheduler', alone)]);
    },
  };
}
