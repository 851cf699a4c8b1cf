import type { Facts } from '../../facts.ts';
import type { Evidence, Remedy } from '../../finding.ts';
import { sh } from '../../shell.ts';
import { distribution } from '../installation.ts';
import { type Kubelet, kubeletSettings } from './settings.ts';

const names = {
  address: { key: 'address', flag: '--address' },
  clusterDns: { key: 'clusterDNS', flag: '--cluster-dns' },
  resolvConf: { key: 'resolvConf', flag: '--resolv-conf' },
  serverTlsBootstrap: { key: 'serverTLSBootstrap', flag: '--rotate-server-certificates' },
};

type Name = keyof typeof names;

/** A setting in effect, under the flag or file that it comes from. */
export function settingEvidence(kubelet: Kubelet, name: Name): Evidence {
  const { key, flag } = names[name];
  const { value, source } = kubelet[name];
  if (source === flag) return { source: "the kubelet's flags", text: `${flag}=${String(value)}` };
  return { source: source === 'default' ? "the kubelet's defaults" : source, text: `${key}: ${JSON.stringify(value)}` };
}

/** Changes a setting where it is made. There are commands only for a YAML file that nothing generates anew. */
export async function reconfigure(facts: Facts, name: Name, value: string | string[], then = ''): Promise<Remedy> {
  const { key, flag } = names[name];
  const kubelet = await facts.get(kubeletSettings);
  const { name: owner, restartKubelet } = await facts.get(distribution);
  const { source } = kubelet[name];
  const file = source === 'default' ? kubelet.configFile : source;
  const line = `${key}: ${JSON.stringify(value)}`;
  const finish = `and restart the kubelet. ${then}`.trim();

  if (file === undefined || file === flag) return { text: `Give the kubelet ${flag}=${String(value)} ${finish}` };
  if (owner !== 'kubeadm')
    return { text: `Set ${line} in ${owner}'s settings, from which it writes ${file}, ${finish}` };
  const text = `Set ${line} in ${file}, and wherever that file is made from, ${finish}`;
  if (file.endsWith('.json')) return { text };
  const saved = '.before-nodenet';
  const removeOld = `/^${key}:/,/^[^ #-]/{/^${key}:/d;/^[ -]/d}`;
  // The grep keeps the edit off a file that is JSON despite its name.
  const edit = sh`grep -q '^kind:' ${file} && sed -i${saved} -e ${`$a ${line.replaceAll('\\', '\\\\')}`} -e ${removeOld} ${file}`;
  return { text, commands: [edit, restartKubelet], undo: [sh`mv ${file + saved} ${file}`, restartKubelet] };
}
