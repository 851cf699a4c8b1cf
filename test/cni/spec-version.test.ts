import { readFileSync } from 'node:fs';
import t from 'tap';
import { specVersion } from '../../probes/cni/spec-version.ts';
import { runCheck } from '../../probes/inspect.ts';
import { bridgePlugin, cases, installed, NET_D, nodeFacts } from './nodes.ts';
import { needsPlugins, pluginNode } from './real-plugins.ts';

const path = `${NET_D}/10-a.conflist`;
const list = (cniVersion) => JSON.stringify({ cniVersion, name: 'lab', plugins: [bridgePlugin()] });

// Only one release of the plugins can be had here, so these stand in for the others by the names that those hold.
const LIBRARY = 'github.com/containernetworking/cni/pkg';
const builds = {
  old: `${LIBRARY}/skel.PluginMain ${LIBRARY}/types/current`,
  // Its last mark lies across the end of the first chunk that is read.
  new: `${`${LIBRARY}/skel.PluginMain ${LIBRARY}/types/100`.padEnd(2 ** 20 - 20)}plugin version does not allow GC`,
};
const node = (version, plugin, build) => ({
  files: {
    [path]: list(version),
    ...installed('/opt/cni/bin', 'bridge', 'host-local', 'loopback'),
    [`/opt/cni/bin/${plugin}`]: { content: `#!/bin/sh\n${build}`, mode: 0o755 },
  },
});
const containerd = (version) => ({ sandboxes: [], host: { runtimeVersion: { name: 'containerd', version } } });

await cases(t, specVersion, {
  fires: {
    'an old IPAM plugin': [
      node('1.0.0', 'host-local', builds.old),
      { subject: path, severity: 'critical', summary: /installed host-local$/, remedy: { text: /to "0.4.0"/ } },
    ],
    "containerd 1.6.3's own loopback config": [
      { ...node('0.3.1', 'loopback', builds.old), ...containerd('v1.6.3') },
      { subject: 'containerd', remedy: { text: /upgrade containerd/ } },
    ],
  },
  quiet: {
    'an old version with old plugins': node('0.3.1', 'bridge', builds.old),
    'a new plugin': node('1.1.0', 'bridge', builds.new),
    'a version from the future with a new plugin': node('1.2.0', 'bridge', builds.new),
    'an old plugin that is not in use': node('1.0.0', 'vlan', builds.old),
    'a plugin that is not built on the library': node('1.1.0', 'bridge', ''),
    'containerd 1.6.30': { ...node('0.3.1', 'loopback', builds.old), ...containerd('1.6.30') },
  },
});

await t.test('it fires exactly where the real bridge plugin refuses a pod', needsPlugins, async (t) => {
  const real = await pluginNode(t);
  for (const version of ['0.3.1', '1.0.0', '1.1.0', '0.5.0', '1.0', '9.9.9']) {
    const files = { [path]: list(version), '/opt/cni/bin/bridge': readFileSync('/usr/lib/cni/bridge') };
    const { problems } = await runCheck(specVersion, nodeFacts(t, { files }));
    const { msg } = await real.add(list(version));
    t.equal(problems.length, msg ? 1 : 0, `${version}: ${msg ?? 'accepted'}`);
  }
});
