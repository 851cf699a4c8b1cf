import { isAddress, isLoopback, isUnspecified } from '../address.ts';
import { Absent } from '../errors.ts';
import { defineFact } from '../facts.ts';
import type { Host } from '../host/host.ts';
import { kubeletSettings } from './kubelet/settings.ts';

/** A pod's resolv.conf gets only the first three. */
export const MAX_NAMESERVERS = 3;

export interface ResolvConf {
  path: string;
  /** `address` is the word as written, which need not be an address. It is empty on a line that has none. */
  nameservers: { address: string; line: number }[];
  search: string[];
}

/** Reads as the kubelet does: by words, so CRLF does no harm, and a byte order mark hides the first line. */
async function readResolvConf(host: Host, path: string): Promise<ResolvConf | undefined> {
  const lines = (await host.text(path, 'resolver'))?.split('\n').map((line) => line.match(/\P{White_Space}+/gu) ?? []);
  if (!lines) return undefined;
  return {
    path,
    nameservers: lines.flatMap(([keyword, address = ''], index) =>
      keyword === 'nameserver' ? [{ address, line: index + 1 }] : [],
    ),
    search: lines.findLast(([keyword]) => keyword === 'search')?.slice(1) ?? [],
  };
}

/** The file that the kubelet builds every pod's resolv.conf from, or `undefined` if that is missing. */
export const kubeletResolvFile = defineFact(async (host, facts) => {
  const { settingsKnown, resolvConf } = await facts.get(kubeletSettings);
  // k3s, for one, picks another file when /etc/resolv.conf would not work in a pod.
  if (!settingsKnown) throw new Absent("the kubelet's settings cannot be seen");
  if (!resolvConf.value) throw new Absent('the kubelet is set to read no resolv.conf');
  return readResolvConf(host, resolvConf.value);
});

export const kubeletResolvConf = defineFact(async (_, facts): Promise<ResolvConf> => {
  const file = await facts.get(kubeletResolvFile);
  if (!file) throw new Absent(`there is no ${(await facts.get(kubeletSettings)).resolvConf.value}`);
  return file;
});

// systemd-resolved and NetworkManager keep the real upstream servers beside their stub.
const wellKnown = ['/run/systemd/resolve/resolv.conf', '/run/NetworkManager/no-stub-resolv.conf', '/etc/resolv.conf'];

/** Another file on the node that the kubelet could use: one whose servers all work from a pod. */
export const usableResolvConf = defineFact(async (host, facts) => {
  const { clusterDns } = await facts.get(kubeletSettings);
  const works = ({ address }: { address: string }): boolean =>
    isAddress(address) && !isOwnEnd(address) && !clusterDns.value.includes(address);
  const files = await Promise.all(wellKnown.map((path) => readResolvConf(host, path)));
  return files.find((file) => file?.nameservers[0] && file.nameservers.every(works))?.path;
});

/** In a pod, such an address is the pod itself. */
export const isOwnEnd = (address: string): boolean =>
  isAddress(address) && (isLoopback(address) || isUnspecified(address));
