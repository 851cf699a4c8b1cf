import { readdirSync } from 'node:fs';
import { execa } from 'execa';
import t from 'tap';
import { staleConfig } from '../../probes/cni/stale-config.ts';
import { runCheck } from '../../probes/inspect.ts';
import { running, scratch, writeTree } from '../lab/host.ts';
import {
  bridge,
  calico,
  calicoPlugin,
  canal,
  cases,
  cilium,
  conflist,
  flannel,
  flannelPlugin,
  installed,
  link,
  multus,
  NET_D,
  nodeFacts,
  nodename,
  pod,
  sandbox,
  stock,
  subnetEnv,
} from './nodes.ts';

const path = `${NET_D}/10-calico.conflist`;
const leftover = { subject: path, severity: 'critical', remedy: { commands: [`mv ${path} ${path}.disabled`] } };
const onFlannel = { ...flannel(), ...subnetEnv() };
const flannelUp = { programs: ['flanneld'] };
const crioBridge = stock('10-crio-bridge.conflist', 'crio', '10.85.0.0/16');

await cases(t, staleConfig, {
  fires: {
    'Calico before flannel, in a bare folder': [
      { files: { ...calico(), ...onFlannel } },
      {
        ...leftover,
        impact: [/stat \/var\/lib\/calico\/nodename: no such file/],
        summary: /wins over 10-flannel.conflist/,
      },
    ],
    'the same, written a moment ago': [{ files: { ...calico(), ...onFlannel }, fresh: true, booted: 5000 }, leftover],
    'Calico before a plain bridge, in a bare folder': [{ files: { ...calico(), ...bridge() }, fresh: true }, leftover],
    'a fresh Calico config with no pod behind it': [
      { files: { ...calico(), ...bridge() }, fresh: true, sandboxes: [] },
      leftover,
    ],
    'a removed Calico that left its nodename too': [
      { files: { ...calico(), ...nodename(), ...onFlannel }, pods: [pod('kube-flannel-ds-x')] },
      leftover,
    ],
    'a removed Calico, while the runtime waits for its plugin': [
      {
        files: {
          ...calico(),
          ...onFlannel,
          ...installed('/opt/cni/bin', 'flannel', 'bridge', 'host-local', 'portmap', 'loopback'),
        },
        programs: ['flanneld', running('calico', {}, { parent: 'containerd' })],
      },
      leftover,
    ],
    "a workload that is only named like Canal's pods": [
      { files: { ...calico(), ...bridge() }, pods: [pod('canal-server-0', '10.244.1.5')] },
      leftover,
    ],
    'two leftovers, as one finding': [
      { files: { ...cilium, ...calico(), ...onFlannel } },
      { subject: `${NET_D}/05-cilium.conflist`, remedy: { commands: [/05-cilium/, /10-calico/] } },
    ],
    'Multus still delegating to the removed Calico': [
      {
        files: {
          ...multus({ delegates: [{ name: 'k8s-pod-network', plugins: [calicoPlugin()] }] }),
          ...calico(),
          ...onFlannel,
        },
      },
      { remedy: { text: /Restart Multus/, commands: [/00-multus/, /10-calico/] } },
    ],
    "a removed Multus daemon's config": [
      { files: { ...multus({ type: 'multus-shim' }), ...onFlannel }, pods: [pod('kube-flannel-ds-x')] },
      { subject: `${NET_D}/00-multus.conf`, summary: /leftover multus config/ },
    ],
    "CRI-O's stock bridge before flannel": [
      { files: { ...crioBridge, ...onFlannel } },
      { severity: 'critical', impact: [/10\.85\.0\.0\/16/] },
    ],
    'a hand-written bridge before a flannel that runs': [
      {
        files: { [`${NET_D}/05-mine.conflist`]: bridge()[`${NET_D}/20-bridge.conflist`], ...onFlannel },
        pods: [pod('kube-flannel-ds-x')],
      },
      { severity: 'warning' },
    ],
    'a name that needs quoting': [
      { files: { [`${NET_D}/10-calico copy.conflist`]: calico()[path], ...onFlannel } },
      { remedy: { commands: [`mv '${NET_D}/10-calico copy.conflist' '${NET_D}/10-calico copy.conflist.disabled'`] } },
    ],
  },
  quiet: {
    "podman's networks on a workstation": {
      files: { ...stock('10-podman.conflist', 'podman', '10.88.0.0/16'), ...bridge() },
      kubelet: false,
    },
    'renamed files, and a kubeconfig': {
      files: {
        [`${path}.bak`]: calico()[path],
        [`${path}.cilium_bak`]: calico()[path],
        [`${NET_D}/calico-kubeconfig`]: '',
        ...onFlannel,
      },
    },
    'an unused flannel config after a working Calico': { files: { ...calico(), ...nodename(), ...flannel() } },
    'both agents running': { files: { ...calico(), ...onFlannel }, programs: ['calico-node', 'flanneld'] },
    nodename_file_optional: { files: { ...calico({ nodename_file_optional: true }), ...onFlannel } },
    Canal: { files: { ...canal, ...nodename(), ...onFlannel } },
    'Canal with calico-node crash-looping': {
      files: { ...canal, ...onFlannel },
      ...flannelUp,
      sandboxes: [sandbox('canal-abcde')],
    },
    'Calico crash-looping, before a bridge config': {
      files: { ...calico(), ...bridge() },
      pods: [pod('calico-node-abcde')],
    },
    'Calico that may be starting': { files: { ...calico(), ...bridge() }, programs: [], fresh: true },
    "Calico before podman's stock bridge": {
      files: { ...calico(), ...stock('87-podman.conflist', 'podman', '10.88.0.0/16') },
    },
    'Multus delegating to flannel, past an unused Calico': {
      files: { ...multus({ delegates: [{ name: 'cbr0', plugins: [flannelPlugin()] }] }), ...calico(), ...onFlannel },
      ...flannelUp,
    },
    'thick Multus': {
      files: { ...multus({ type: 'multus-shim', clusterNetwork: `/host${NET_D}/10-flannel.conflist` }), ...onFlannel },
      ...flannelUp,
    },
    'Istio chained after Calico': {
      files: {
        [path]: conflist('k8s-pod-network', calicoPlugin(), { type: 'istio-cni' }),
        ...nodename(),
        ...flannel(),
      },
    },
    'Weave with its bridge': {
      files: { [`${NET_D}/10-weave.conflist`]: conflist('weave', { type: 'weave-net' }), ...bridge() },
      links: [link('weave', 'bridge')],
    },
    'an unknown CNI': {
      files: { [`${NET_D}/00-other.conflist`]: conflist('other', { type: 'other' }), ...onFlannel },
      ...flannelUp,
    },
    "CRI-O's bridge with only a loopback config after it": {
      files: { ...crioBridge, [`${NET_D}/200-loopback.conflist`]: conflist('lo', { type: 'loopback' }) },
    },
    'CRI-O pinned to flannel': {
      files: {
        ...calico(),
        ...onFlannel,
        '/etc/crio/crio.conf.d/10-net.conf': '[crio.network]\ncni_default_network = "cbr0"\n',
      },
    },
  },
});

await t.test('the remedy moves the very file, whatever its name, and overwrites none', async (t) => {
  for (const name of ['05-a\tb.conflist', '05-a\nb.conflist', "05-'$(x)\\ é.conflist"]) {
    const files = {
      [name]: Object.values(calico())[0],
      [`${name}.disabled`]: 'older',
      '20-bridge.conflist': Object.values(bridge())[0],
    };
    const staged = Object.fromEntries(Object.entries(files).map(([file, text]) => [`${NET_D}/${file}`, text]));
    const { problems } = await runCheck(staleConfig, nodeFacts(t, { files: staged }));
    const folder = writeTree(scratch(t), files);
    // The shell is given the lines with the folder of this test in place of the node's.
    const run = (lines) => execa('sh', ['-ec', lines.join('\n').replaceAll(NET_D, folder)]);
    const { commands, undo } = problems[0].remedy;
    t.notMatch(commands[0], /[\t\n]/, 'the line can be printed');
    await run(commands);
    t.same(readdirSync(folder).sort(), [`${name}.disabled`, `${name}.disabled.new`, '20-bridge.conflist']);
    await run(undo);
    t.same(readdirSync(folder).sort(), Object.keys(files).sort());
  }
});
