import t from 'tap';
import { calicoToken, tokenExpiryGauge } from '../../probes/cni/calico-token.ts';
import { calico, cases, flannel, HOUR, installed, NET_D, nodeFacts, nodename, pod, subnetEnv } from './nodes.ts';

const path = `${NET_D}/calico-kubeconfig`;
const secondsIn = (hours) => Math.round((Date.now() + hours * HOUR) / 1000);
const jwt = (claims) => `e30.${Buffer.from(JSON.stringify(claims)).toString('base64url')}.c2ln`;
const kubeconfig = (user) => ({
  [path]: `current-context: c\r\ncontexts: [{name: c, context: {user: calico}}]\r\nusers:\r\n- name: other\r\n- name: calico\r\n  user: ${JSON.stringify(user)}\r\n`,
});
const onCalico = {
  ...calico(),
  ...nodename(),
  ...installed('/opt/cni/bin', 'calico', 'calico-ipam', 'portmap', 'loopback'),
};
// The stand-in's clock is an hour ahead of the files.
const expiringIn = (hours) => ({
  files: { ...onCalico, ...kubeconfig({ token: jwt({ exp: secondsIn(1 + hours) }) }) },
});

await cases(t, calicoToken, {
  fires: {
    'an expired token': [expiringIn(-0.5), { subject: path, severity: 'critical', summary: /expired at \d{4}-.*Z$/ }],
    'a token whose renewal is overdue': [expiringIn(0.05), { severity: 'warning' }],
    'a fresh file with an expired token': [
      { ...expiringIn(-5), programs: ['calico-node'], fresh: true },
      { remedy: { text: /check this node's clock/ } },
    ],
    'a missing kubeconfig': [{ files: onCalico, programs: ['calico-node'] }, { summary: /does not exist/ }],
  },
  quiet: {
    'a token with most of its day left': expiringIn(23),
    'a token with no expiry': { files: { ...onCalico, ...kubeconfig({ token: jwt({ sub: 'calico' }) }) } },
    'a token that is no JWT': { files: { ...onCalico, ...kubeconfig({ token: 'abc.def' }) } },
    'a client certificate': { files: { ...onCalico, ...kubeconfig({ 'client-certificate': '/etc/calico.crt' }) } },
    'a leftover kubeconfig': { files: { ...flannel(), ...subnetEnv(), ...kubeconfig({ token: jwt({ exp: 1 }) }) } },
    'a node that has just woken': { ...expiringIn(-0.5), pods: [pod('calico-node-abcde')], booted: 30_000 },
  },
});

await t.test('the expiry is a gauge', async (t) => {
  const files = { ...onCalico, ...kubeconfig({ token: jwt({ exp: 1_900_000_000 }) }) };
  t.same(await tokenExpiryGauge.read(nodeFacts(t, { files })), [{ value: 1_900_000_000 }]);
});
