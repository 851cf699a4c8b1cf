// The real containerd is the oracle for which folders it uses, and for which files it can load.
import { mkdirSync, readdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { execa } from 'execa';
import t from 'tap';
import { cniConfigs } from '../../probes/node/cni/configs.ts';
import { runtimeSettings } from '../../probes/node/cni/runtime-settings.ts';
import { liveMachine } from '../../probes/host/live.ts';
import { running, scratch, writeTree } from '../lab/host.ts';
import { eventually, namespace, needsRoot } from '../lab/namespace.ts';
import { bridgePlugin, conflist, NET_D, nodeFacts } from './nodes.ts';

t.setTimeout(300_000);
const options = { skip: needsRoot('containerd'), timeout: 300_000 };
const CRI = 'plugins."io.containerd.grpc.v1.cri"';

await t.test("its folders are those of 'containerd config dump'", options, async (t) => {
  const own = `[${CRI}.cni]\nconf_dir = "/a"\nbin_dir = "/b"\n`;
  const importing = `version = 2\nimports = ["/srv/conf.d/*.toml"]\n${own}`;
  const setups = {
    'CRLF, comments and odd spacing': [`# mine\r\nversion=2\r\n\t[ ${CRI} . cni ]\r\n conf_dir  =  '/a' # here\r\n`],
    'a byte order mark': [`\uFEFFversion = 2\n${own}`],
    'an import that sets one folder': [importing, `version = 2\n[${CRI}.cni]\nbin_dir = "/c"\n`],
    'an import with the section and nothing of CNI': [importing, `version = 2\n[${CRI}]\nsandbox_image = "x"\n`],
    'an import about something else': [importing, 'version = 2\n[debug]\nlevel = "info"\n'],
    'the first format': ['[plugins.cri.cni]\nconf_dir = "/a"\n'],
    "the second format's section without its version": [own],
  };
  for (const [name, [main, imported]] of Object.entries(setups)) {
    const files = { '/srv/config.toml': main, ...(imported && { '/srv/conf.d/a.toml': imported }) };
    const root = scratch(t);
    writeTree(root, { ...files, '/srv/config.toml': main.replace('/srv', `${root}/srv`) });
    const { stdout } = await execa('containerd', ['--config', `${root}/srv/config.toml`, 'config', 'dump']);
    const dumped = (key) => new RegExp(`^ +${key} = "(.*)"`, 'm').exec(stdout)[1];
    const programs = [running('containerd', { config: '/srv/config.toml' })];
    const { configDir, pluginDirs } = await nodeFacts(t, { files, programs }).get(runtimeSettings);
    t.same([configDir, ...pluginDirs], [dumped('conf_dir'), dumped('bin_dir')], name);
  }
});

await t.test('a file has a fault exactly when containerd cannot load it', options, async (t) => {
  const root = scratch(t);
  const [folder, socket] = [`${root}/net.d`, `${root}/containerd.sock`];
  mkdirSync(folder);
  writeFileSync(
    `${root}/config.toml`,
    `version = 2\nroot = "${root}/root"\nstate = "${root}/state"\ndisabled_plugins = ["io.containerd.internal.v1.opt"]\n` +
      `[grpc]\naddress = "${socket}"\n[${CRI}.cni]\nconf_dir = "${folder}"\n`,
  );
  const space = await namespace(t);
  await space.sh('mount -t tmpfs none /run');
  space.start(['containerd', '--config', `${root}/config.toml`], { stdio: 'ignore' });
  const loadStatus = (isWanted) =>
    eventually('containerd to load the folder', async () => {
      const { lastCniLoadStatus } = await liveMachine({ hostRoot: '/' })
        .open(AbortSignal.timeout(30_000))
        .runtimeStatus(socket);
      return isWanted(lastCniLoadStatus) && lastCniLoadStatus;
    });

  const list = conflist('lab', bridgePlugin());
  const single = JSON.stringify({ name: 'lab', type: 'bridge' });
  const files = [
    ['a.conflist', list.replaceAll('\n', '\r\n')],
    ['a.conflist', `\uFEFF${list}`],
    ['a.conflist', `${list}\n${list}`],
    ['a.conflist', `# pods\n${list}`],
    ['a.conflist', ''],
    ['a.conflist', '[]'],
    ['a.conflist', single],
    ['a.conflist', list.replace('"name"', '"Name"')],
    ['a.conflist', list.replace('"type"', '"Type"')],
    ['a.conflist', list.replace('"1.0.0"', '1')],
    ['a.conflist', conflist('lab')],
    ['a.conflist', conflist('lab', { mtu: 1400 })],
    ['a.conflist', conflist('lab', { type: 'bridge', ipam: 'host-local' })],
    ['a.conflist', conflist('lab', { type: 'bridge', capabilities: { portMappings: 'true' } })],
    ['a.conflist', conflist('lab', { type: 'bridge', dns: { nameservers: '10.96.0.10' } })],
    ['a.conflist', conflist('lab', { type: 'not-installed', mtu: 'auto' })],
    ['a.conf', single],
    ['a.conf', '{"type": "bridge"}'],
    ['a.conf', list],
    ['a.json', single],
    ['a.json', 'null'],
  ];
  const isEmpty = (status) => status.includes('no network config found');
  for (const [name, content] of files) {
    for (const old of readdirSync(folder)) rmSync(`${folder}/${old}`);
    await loadStatus(isEmpty);
    writeFileSync(`${folder}/next`, content);
    renameSync(`${folder}/next`, `${folder}/${name}`);
    const status = await loadStatus((it) => !isEmpty(it));
    const [{ fault }] = (await nodeFacts(t, { files: { [`${NET_D}/${name}`]: content } }).get(cniConfigs)).selected;
    t.equal(
      fault === undefined,
      status === 'OK',
      `${fault ?? 'sound'}: ${status.replace(/.*?\.(conflist|conf|json): /, '')}`,
    );
  }
});
