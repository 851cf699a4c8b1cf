import { sysctlName } from '../../packet/trace/branch.ts';

/** A key as its path below /proc/sys. Where its first separator is a dot, dots and slashes change places. */
export function pathOf(key: string): string {
  const path = /^[^/]*\./.test(key) ? sysctlName(key) : key;
  return path.split('/').filter(Boolean).join('/');
}

export const interfacePath = (device: string, setting: string): string => `net/ipv4/conf/${device}/${setting}`;

export const ipv6Path = (device: string, setting: string): string => `net/ipv6/conf/${device}/${setting}`;

/** The interface in a path such as net/ipv4/conf/eth0/forwarding. `all` is none. */
export function deviceOf(path: string): string | undefined {
  return /^net\/ipv[46]\/conf\/(?!all\/)([^/]+)\//.exec(path)?.[1];
}

export const forwardingPaths = { ipv4: 'net/ipv4/ip_forward', ipv6: 'net/ipv6/conf/all/forwarding' };

export const bridgeCallPaths = {
  ipv4: 'net/bridge/bridge-nf-call-iptables',
  ipv6: 'net/bridge/bridge-nf-call-ip6tables',
};
