import t from 'tap';
import { liveMachine } from '../../probes/host/live.ts';
import { scratch, writeTree } from '../lab/host.ts';
import { calicoPlugin, conflist } from './nodes.ts';

const SECRET = 'hunter2hunter2';
const claims = Buffer.from(JSON.stringify({ exp: 2_000_000_000, sub: SECRET })).toString('base64url');
const calico = calicoPlugin({
  etcd_key: SECRET,
  etcd_endpoints: `https://root:${SECRET}@etcd`,
  policy: { k8s_auth_token: SECRET },
});

// The method, the file's name and content, and a part of the answer that shows the file was read.
const sources = [
  ['cniConfig', 'a.conflist', conflist('net', calico), /"usesEtcd"/],
  ['cniConfig', 'a.conf', JSON.stringify({ type: 'multus', delegates: [calico] }), /"calico"/],
  ['cniConfig', 'a.conf', `{"token": ${SECRET}}`, /not valid JSON at line 1/],
  ['cniConfig', 'a.conflist', conflist('net', { type: 'bridge', mtu: SECRET }), /"badKey":"mtu"/],
  [
    'containerdCniSettings',
    'a.toml',
    `version = 2\n[plugins."io.containerd.grpc.v1.cri".registry.configs.r.auth]\npassword = "${SECRET}"`,
    /"cni"/,
  ],
  ['containerdCniSettings', 'a.toml', `\npassword = ${SECRET}`, /not valid TOML at line 2/],
  [
    'crioCniSettings',
    'a.conf',
    `[crio.network]\nplugin_dirs = "${SECRET}"`,
    /unexpected value for crio.network.plugin_dirs/,
  ],
  [
    'kubeconfigTokenExpiry',
    'a',
    `users: [{name: a, user: {token: ${SECRET}.${claims}.${SECRET}}}]`,
    /^{"expiresAt":2000000000000}$/,
  ],
  ['kubeconfigTokenExpiry', 'a', `users: [{token: ${SECRET}`, /not valid YAML/],
  [
    'pluginApiServer',
    'a',
    `clusters: [{name: a, cluster: {server: 'https://[10.96.0.1]:443/${SECRET}'}}]`,
    /10.96.0.1/,
  ],
  ['flannelNetConf', 'a.json', JSON.stringify({ Network: '10.244.0.0/16', Backend: { PSK: SECRET } }), /10.244.0.0/],
  [
    'cniAttachments',
    'a/b',
    JSON.stringify({
      containerId: 'c',
      networkName: 'n',
      config: SECRET,
      capabilityArgs: { annotations: SECRET },
      result: {},
    }),
    /"sandbox":"c"/,
  ],
];

for (const [method, name, content, expected] of sources) {
  await t.test(`${method} gives ${expected.source} and no secret`, async (t) => {
    const host = liveMachine({ hostRoot: writeTree(scratch(t), { [name]: content }) }).open(
      new AbortController().signal,
    );
    const answer = await host[method](`/${name.split('/')[0]}`).then(JSON.stringify, ({ message }) => message);
    t.match(answer, expected);
    t.notMatch(answer, SECRET);
  });
}
