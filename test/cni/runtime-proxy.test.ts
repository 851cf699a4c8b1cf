import t from 'tap';
import { runtimeProxy } from '../../probes/cni/runtime-proxy.ts';
import { liveMachine } from '../../probes/host/live.ts';
import { execa } from 'execa';
import { calico, cases, eth0, flannel, installed, link, NET_D, nodename, result } from './nodes.ts';

const PROXY = 'HTTPS_PROXY=http://proxy.corp:3128';
const kubeconfig = (server, more = '') => ({
  [`${NET_D}/calico-kubeconfig`]: `clusters:\r\n- name: local\r\n  cluster: {server: '${server}'${more}}\r\n`,
});
const node = (environment, files = {}, more = {}) => ({
  programs: ['containerd', 'calico-node'],
  links: [eth0, link('cali1', 'veth')],
  host: { apiServiceAddress: { address: '10.96.0.1', port: 443 } },
  files: {
    ...calico(),
    ...nodename('host'),
    ...installed('/opt/cni/bin', 'calico', 'calico-ipam', 'portmap', 'loopback'),
    ...kubeconfig('https://[10.96.0.1]:443'),
    '/proc/100/environ': environment.join('\0'),
    ...files,
  },
  ...more,
});
const pod = result('web', 'k8s-pod-network', '192.168.0.5/32', 'cali1');
const startedAfter = (hours) => ({ '/proc/100/stat': `100 (a b) S ${'0 '.repeat(18)}${hours * 360_000} 0` });
const named = kubeconfig('https://api.corp.example:6443');

await cases(t, runtimeProxy, {
  fires: {
    'a NO_PROXY without the Service range': [
      node([PROXY, 'NO_PROXY=localhost']),
      { subject: 'containerd HTTPS_PROXY', severity: 'critical', remedy: { text: /^Add 10.96.0.1,/ } },
    ],
    'a wildcard that Go does not know': [node([PROXY.toLowerCase(), 'no_proxy=10.96.*']), { severity: 'critical' }],
    'another port': [node([PROXY, 'NO_PROXY=10.96.0.1:80']), { severity: 'critical' }],
    'a server that the proxy may reach': [node([PROXY, 'NO_PROXY=orp.example'], named), { severity: 'warning' }],
    'pods from before the proxy was set': [node([PROXY], { ...pod, ...startedAfter(23.5) }), { severity: 'critical' }],
  },
  quiet: {
    'no proxy': node(['PATH=/bin', 'HTTP_PROXY=http://proxy.corp:3128']),
    'the range': node([PROXY, 'NO_PROXY=localhost, 10.96.0.0/12']),
    'the address and its port': node([PROXY, 'no_proxy=10.96.0.1:443']),
    everything: node([PROXY, 'NO_PROXY=*']),
    'the domain': node([PROXY, 'NO_PROXY=.Corp.example'], named),
    'a server on loopback': node([PROXY], kubeconfig('https://127.0.0.1:6443')),
    'a kubeconfig with a proxy of its own': node([PROXY], kubeconfig('https://10.96.0.1', ', proxy-url: http://a')),
    'a proxy on the node': node(['HTTPS_PROXY=10.77.0.11:3128']),
    'a pod that has started since': node([PROXY], { ...pod, ...startedAfter(1) }),
    'a plugin that calls no API': node([PROXY], { [`${NET_D}/10-calico.conflist`]: Object.values(flannel())[0] }),
  },
});

await t.test("of a real process's environment, no password leaves the Host", async (t) => {
  const host = liveMachine({ hostRoot: '/' }).open(new AbortController().signal);
  const urls = {
    'http://me:hunter2@proxy:3128/': 'proxy:3128',
    'me:hunter2/#@hunter2@[fd00::1]:3128': '[fd00::1]:3128',
    'http://me:hunter2': 'a proxy',
    'http://proxy/?key=hunter2': 'a proxy',
  };
  for (const [url, proxy] of Object.entries(urls)) {
    const env = { HTTPS_PROXY: url, NO_PROXY: 'a,me:hunter2@b', TOKEN: 'hunter2' };
    const child = execa('cat', { env, extendEnv: false, reject: false });
    const { startedAfter, ...settings } = await host.processProxy(child.pid);
    t.strictSame(settings, { proxy, exceptions: ['a'] });
    const { now, bootedAt } = await host.clock();
    t.ok(Math.abs(bootedAt + startedAfter - now) < 60_000, 'it has just started');
    child.stdin.end();
    await child;
  }
});
