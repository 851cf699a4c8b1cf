import { writeTree } from '../lab/host.ts';
import { needsRoot } from '../lab/namespace.ts';

const plugin = '/usr/lib/cni/portmap';

export const needsPortmap = () => needsRoot('iptables-nft', 'nft', 'conntrack', plugin);

/** The sandboxes of a staged node's two pods, and one that has ended. */
export const sandboxIds = { pod: '1'.repeat(64), secondPod: '2'.repeat(64), gone: 'd'.repeat(64) };

/** Has the real plugin map ports of a staged node to a pod's address. */
export function mapPorts({ node, ip }, sandbox, address, portMappings) {
  const env = {
    CNI_COMMAND: 'ADD',
    CNI_CONTAINERID: sandbox,
    CNI_NETNS: '/proc/self/ns/net',
    CNI_IFNAME: 'eth0',
    CNI_PATH: '/usr/lib/cni',
  };
  const prevResult = {
    cniVersion: '1.0.0',
    interfaces: [{ name: 'eth0', sandbox }],
    ips: [{ address: `${address}/${ip.subnetBits}`, interface: 0 }],
  };
  const config = { cniVersion: '1.0.0', name: 'lab', type: 'portmap', runtimeConfig: { portMappings }, prevResult };
  return node.exec([plugin], { env, input: JSON.stringify(config) });
}

export function chainPlugins({ root, ip }, ...plugins) {
  const bridge = {
    type: 'bridge',
    bridge: 'cni0',
    isGateway: true,
    ipam: { type: 'host-local', subnet: ip.podSubnet },
  };
  const config = { cniVersion: '1.0.0', name: 'lab', plugins: [bridge, ...plugins.map((type) => ({ type }))] };
  writeTree(root, { '/etc/cni/net.d/10-lab.conflist': JSON.stringify(config) });
}

/** What newer releases of the plugin write with their nftables backend. */
export const nftMappings = (...mappings) => `table ip cni_hostport {
  chain hostip_hostports {}
  chain hostports {
    ${mappings.map(([sandbox, address]) => `tcp dport 80 dnat to ${address}:8080 comment "${sandbox}"`).join('\n')}
  }
  chain prerouting { type nat hook prerouting priority dstnat; jump hostip_hostports; jump hostports; }
}`;
