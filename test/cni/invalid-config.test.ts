import t from 'tap';
import { invalidConfig } from '../../probes/cni/invalid-config.ts';
import { runCheck } from '../../probes/inspect.ts';
import { bridge, bridgePlugin, calico, cases, conflist, hostLocal, NET_D, nodeFacts, nodename, pod } from './nodes.ts';
import { needsPlugins, pluginNode } from './real-plugins.ts';

const path = `${NET_D}/10-a.conflist`;
const sound = conflist('lab', bridgePlugin());
const only = (content) => ({ files: { [path]: content } });
const crio = { '/etc/crio/crio.conf': '' };

await cases(t, invalidConfig, {
  fires: {
    'an empty file before a sound one': [
      { files: { [path]: '', ...bridge() } },
      {
        subject: path,
        summary: /is empty/,
        impact: [/NotReady/],
        remedy: { commands: [`mv ${path} ${path}.disabled`] },
      },
    ],
    'a comment': [only(sound.replace('  "name"', '  // pods\n  "name"')), { summary: /not valid JSON at line 3$/ }],
    'a trailing comma': [only('{\n"name": "a",\n"plugins": [\n{"type": "bridge"},\n]\n}'), { summary: /at line 5$/ }],
    'a file cut short': [only(sound.slice(0, 70)), { summary: /ends in the middle/ }],
    'a byte order mark': [only(`\uFEFF${sound}`), { summary: /byte order mark/ }],
    'a list named .conf': [{ files: { [`${NET_D}/10-a.conf`]: sound } }, { summary: /only a .conflist file may/ }],
    'a dangling link': [only({ link: '/opt/gone.conflist' }), { summary: /link to a file that does not exist/ }],
    'only a loopback config': [
      only(conflist('lo', { type: 'loopback' })),
      { summary: /no plugin that gives pods an interface/ },
    ],
    'a broken second file, where all are loaded': [
      {
        files: {
          ...bridge(),
          [`${NET_D}/30-b.conf`]: '{',
          '/etc/containerd/config.toml': '[plugins.cri.cni]\nmax_conf_num = 0\n',
        },
      },
      { subject: `${NET_D}/30-b.conf` },
    ],
    'a bridge with no IPAM': [
      only(conflist('lab', bridgePlugin({ ipam: undefined }))),
      { summary: /pods get no address$/ },
    ],
    'a broken file before a leftover, which pods must not be moved onto': [
      { files: { [path]: '', ...calico(), ...nodename() }, pods: [] },
      { remedy: { commands: undefined } },
    ],
    'CRI-O with nothing but a broken file': [{ files: { [path]: '{', ...crio } }, { subject: path }],
    "a placeholder in Calico's config": [
      { files: { ...calico({ mtu: '__CNI_MTU__' }), ...nodename() } },
      { summary: /unusable "mtu"/ },
    ],
  },
  quiet: {
    'a broken file after the one in use': { files: { ...bridge(), [`${NET_D}/99-z.conf`]: '{' } },
    'a broken file that CRI-O passes over': { files: { [path]: '{', ...bridge(), ...crio } },
    'a kube-router that has yet to add its subnet': {
      files: bridge({ bridge: 'kube-bridge', ipam: { type: 'host-local' } }),
      pods: [pod('kube-router-abcde')],
      fresh: true,
    },
    'an absolute link': { files: { [path]: { link: '/srv/pods.json' }, '/srv/pods.json': sound } },
    "plugins in the network's folder": {
      files: { [path]: '{"name": "lab"}', [`${NET_D}/lab/a.conf`]: JSON.stringify(bridgePlugin()) },
    },
    "an unknown plugin's own use of a key": only(conflist('lab', { type: 'other', mtu: 'auto' })),
  },
});

await t.test('a config that cannot be read is an error, not a finding', async (t) => {
  const cniConfig = () => Promise.reject(new Error(`cannot read ${path}: permission denied`));
  const result = await runCheck(invalidConfig, nodeFacts(t, { ...only(sound), host: { cniConfig } }));
  t.match(result, { problems: { length: 0 }, undecided: /permission denied/ });
});

await t.test('it fires exactly where the real plugins refuse a pod', needsPlugins, async (t) => {
  const node = await pluginNode(t);
  const lists = {
    sound,
    'keys in another case': conflist('lab', {
      type: 'bridge',
      ISGATEWAY: true,
      IPAM: { Type: 'host-local', Subnet: '10.244.1.0/24' },
    }),
    'null values': conflist('lab', bridgePlugin({ mtu: null, bridge: null })),
    'no name': conflist('', bridgePlugin()),
    'a name with a space': conflist('my net', bridgePlugin()),
    'a quoted MTU': conflist('lab', bridgePlugin({ mtu: '1400' })),
    'a quoted boolean': conflist('lab', bridgePlugin({ isGateway: 'true' })),
    'host bits': conflist('lab', bridgePlugin({ ipam: hostLocal('10.244.1.1/24') })),
    'no prefix length': conflist('lab', bridgePlugin({ ipam: hostLocal('10.244.1.0') })),
    'a subnet too small': conflist('lab', bridgePlugin({ ipam: hostLocal('10.244.1.0/31') })),
    'a route with host bits': conflist(
      'lab',
      bridgePlugin({ ipam: { ...hostLocal('10.244.1.0/24'), routes: [{ dst: '10.1.0.7/16' }] } }),
    ),
    'no subnet': conflist('lab', bridgePlugin({ ipam: { type: 'host-local' } })),
  };
  for (const [name, list] of Object.entries(lists)) {
    const { msg } = await node.add(list);
    const { problems } = await runCheck(invalidConfig, nodeFacts(t, only(list)));
    t.equal(problems.length, msg ? 1 : 0, `${name}: ${msg ?? 'accepted'}`);
  }
});
