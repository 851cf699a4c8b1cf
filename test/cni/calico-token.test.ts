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

const validIn = (hours) => ({
  files: { ...onCalico, ...kubeconfig({ token: jwt({ nbf: secondsIn(1 + hours), exp: secondsIn(25 + hours) }) }) },
});

await cases(t, calicoToken, {
  fires: {
    'an expired token': [expiringIn(-0.5), { subject: path, severity: 'critical', summary: /expired at \d{4}-.*Z$/ }],
    'a token whose renewal is overdue': [expiringIn(0.05), { severity: 'warning' }],
    'a fresh file with an expired token': [
      { ...expiringIn(-5), programs: ['calico-node'], fresh: true },
      { remedy: { text: /check this node's clock/ } },
    ],
    'a token from a clock that has since been set back': [
      { ...validIn(8), host: { clock: { now: Date.now() - 8 * HOUR, bootedAt: 0 } } },
      { severity: 'critical', summary: /issued while the clock ran ahead$/ },
    ],
    "a token from an API server whose clock is ahead of this node's": [
      validIn(8),
      { severity: 'warning', summary: /not valid before/ },
    ],
    'a missing kubeconfig': [{ files: onCalico, programs: ['calico-node'] }, { summary: /does not exist/ }],
  },
  quiet: {
    'a token with most of its day left': expiringIn(23),
    'a minute of skew': validIn(1 / 60),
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
