import t from 'tap';
import { missingPlugin } from '../../probes/cni/missing-plugin.ts';
import {
  bridge,
  calico,
  cases,
  containerdConfig,
  flannel,
  installed,
  multus,
  nodename,
  pod,
  stock,
  subnetEnv,
} from './nodes.ts';

const BIN = '/opt/cni/bin';
const standard = ['bridge', 'host-local', 'loopback', 'portmap'];
const crio = { '/etc/crio/crio.conf': '' };
const onFlannel = { ...flannel(), ...subnetEnv() };

await cases(t, missingPlugin, {
  fires: {
    "Debian's bin_dir, with the plugins in the usual folder": [
      { files: { ...bridge(), ...containerdConfig('bin_dir = "/usr/lib/cni"'), ...installed(BIN, ...standard) } },
      {
        subject: '/usr/lib/cni',
        remedy: { commands: ['mkdir -p /usr/lib/cni', `ln -sfn ${BIN}/bridge /usr/lib/cni/bridge`] },
      },
    ],
    'a missing IPAM plugin': [
      { files: { ...bridge(), ...installed(BIN, 'bridge', 'loopback') } },
      { impact: [/failed to find plugin "host-local" in path \[\/opt\/cni\/bin\]/] },
    ],
    "containerd's loopback": [
      { files: { ...bridge(), ...installed(BIN, 'bridge', 'host-local') } },
      { evidence: [{ source: 'containerd', text: /needs loopback/ }] },
    ],
    "flannel's delegates": [
      { files: { ...onFlannel, ...installed(BIN, 'flannel', 'portmap', 'loopback') } },
      { summary: /bridge, host-local cannot be found/ },
    ],
    "Multus's delegate": [
      { files: { ...multus(), ...onFlannel, ...installed(BIN, 'multus', ...standard) } },
      { summary: /where flannel cannot/ },
    ],
    'a dangling link': [
      { files: { ...bridge(), ...installed(BIN, 'host-local', 'loopback'), [`${BIN}/bridge`]: { link: '/bin/sh' } } },
      { summary: /where bridge cannot/ },
    ],
    'no folder beside a running kubelet': [{ files: bridge(), programs: [] }, { severity: 'critical' }],
    'CRI-O falling back to its own bridge': [
      {
        files: {
          ...onFlannel,
          ...crio,
          ...stock('11-crio.conflist', 'crio', '10.85.0.0/16'),
          ...installed(BIN, ...standard),
        },
      },
      { summary: /CRI-O looks .* where flannel cannot/ },
    ],
  },
  quiet: {
    'a folder without any plugins or processes': { files: bridge() },
    'absolute links': { files: { ...bridge(), ...installed('/srv/v1', ...standard), [BIN]: { link: '/srv/v1' } } },
    "a leftover config's plugin": { files: { ...calico(), ...bridge(), ...installed(BIN, ...standard) } },
    'CRI-O, which needs no loopback': { files: { ...bridge(), ...crio, ...installed(BIN, 'bridge', 'host-local') } },
    "containerd 2's bin_dirs and internal loopback": {
      files: {
        ...bridge(),
        ...installed('/a', 'bridge'),
        ...installed('/b', 'host-local'),
        '/etc/containerd/config.toml': `version = 3\n[plugins.'io.containerd.cri.v1.runtime'.cni]\nbin_dir = ''\nbin_dirs = ['/a', '/b']\nuse_internal_loopback = true\n`,
      },
    },
    'Calico still installing': {
      files: { ...calico(), ...nodename(), ...installed(BIN, ...standard) },
      pods: [pod('calico-node-abcde')],
      fresh: true,
    },
  },
});
