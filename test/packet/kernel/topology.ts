// A node with two uplinks and a bridge of two pods. Each address is written as subnet and host, for both families.
export const address = (family, [subnet, host]) =>
  family === 'ipv4' ? `10.0.${subnet}.${host}` : `fd00:${subnet}::${host}`;
export const subnet = (family, number) => (family === 'ipv4' ? `10.0.${number}.0/24` : `fd00:${number}::/64`);
export const loopback = { ipv4: '127.0.0.1', ipv6: '::1' };
export const families = ['ipv4', 'ipv6'];
export const ports = [53, 80, 443, 8080, 10250];

export const nodeLinks = { eth1: 1, eth2: 2, br0: 3 };

// The node routes subnet 4 to `left` and 5 to `right`. Each also has an address in the other's, for rp_filter to catch.
// prettier-ignore
export const peers = {
  left: { link: 'eth1', hosts: [[1, 2], [4, 2], [5, 9]] },
  right: { link: 'eth2', hosts: [[2, 2], [5, 2], [4, 9]] },
  podA: { link: 'br0', port: 'vethA', hosts: [[3, 2]] },
  podB: { link: 'br0', port: 'vethB', hosts: [[3, 3]] },
};
export const nodeHosts = Object.values(nodeLinks).map((number) => [number, 1]);
// prettier-ignore
export const realHosts = [...nodeHosts, [1, 2], [2, 2], [3, 2], [3, 3], [4, 2], [5, 2]];

/** Nobody has these. Subnet 6 is a blackhole, 7 is prohibited, and the rest follow the default route, if there is one. */
// prettier-ignore
export const virtualHosts = [[6, 1], [7, 1], [8, 1], [8, 2]];

export const withPrefix = (family, host) => `${address(family, host)}/${family === 'ipv4' ? 24 : 64}`;
