// What lies between the cluster's nodes and around them: the switch, the pod network, and a host outside.
import { writeTree } from '../host.ts';
import { connect, eventually, namespace } from '../namespace.ts';
import { controlPlaneIp, nodeNetwork, nodePlans, outsideIp, outsideRouterIp, podNetwork } from './addresses.ts';

const VXLAN_MTU = 1450;

const peersOf = (node) => nodePlans.filter(({ name }) => name !== node.name);
const tunnelIp = ({ podCidr }) => podCidr.split('/')[0];
const tunnelMac = ({ ip }) => `02:f1:00:00:00:${ip.split('.')[3]}`;

/** The nodes share a segment, on which the control plane is also their router. */
export async function plugIn(controlPlane, node) {
  await connect(controlPlane, node.name, node, 'eth0');
  await controlPlane.sh(`ip link set ${node.name} master switch`);
  await node.sh(`
    ip address add ${node.ip}/24 dev eth0
    ip route add default via ${controlPlaneIp}
    sysctl -qp /etc/sysctl.d/k8s.conf`);
}

/** Each leaves in the kernel what flannel's backend of that name would. No flanneld runs, so nothing repairs a fault. */
export const backends = {
  'host-gw': {
    async join(controlPlane, node) {
      await controlPlane.sh(`ip route add ${node.podCidr} via ${node.ip}`);
      for (const { podCidr, ip } of peersOf(node)) await node.sh(`ip route add ${podCidr} via ${ip}`);
    },
  },
  vxlan: {
    podMtu: VXLAN_MTU,
    masquerades: true,
    annotations: (node) => ({
      'flannel.alpha.coreos.com/backend-type': 'vxlan',
      'flannel.alpha.coreos.com/backend-data': JSON.stringify({ VNI: 1, VtepMAC: tunnelMac(node) }),
      'flannel.alpha.coreos.com/public-ip': node.ip,
    }),
    async join(_, node) {
      const env = { NETWORK: podNetwork, SUBNET: node.podCidr.replace('.0/', '.1/'), MTU: VXLAN_MTU, IPMASQ: true };
      const lines = Object.entries(env).map(([name, value]) => `FLANNEL_${name}=${value}\n`);
      writeTree(node.root, { '/run/flannel/subnet.env': lines.join('') });
      await node.sh(`
        ip link add flannel.1 address ${tunnelMac(node)} mtu ${VXLAN_MTU} type vxlan id 1 local ${node.ip} dev eth0 dstport 8472 nolearning
        ip address add ${tunnelIp(node)}/32 dev flannel.1
        ip link set flannel.1 up`);
      for (const peer of peersOf(node)) await this.addPeer(node, peer);
    },
    addPeer: (node, peer) =>
      node.sh(`
        ip neighbour add ${tunnelIp(peer)} lladdr ${tunnelMac(peer)} dev flannel.1 nud permanent
        bridge fdb add ${tunnelMac(peer)} dev flannel.1 dst ${peer.ip} self permanent
        ip route add ${peer.podCidr} via ${tunnelIp(peer)} dev flannel.1 onlink`),
    dropPeer: (node, peer) =>
      node.sh(`
        ip route delete ${peer.podCidr}
        bridge fdb delete ${tunnelMac(peer)} dev flannel.1 self
        ip neighbour delete ${tunnelIp(peer)} dev flannel.1`),
  },
};

/** The rules of `flanneld --ip-masq`. */
export function masquerade(node) {
  const rules = [
    '-m mark --mark 0x4000/0x4000 -j RETURN',
    `-s ${podNetwork} -d ${podNetwork} -j RETURN`,
    `-s ${podNetwork} ! -d 224.0.0.0/4 -j MASQUERADE --random-fully`,
    `! -s ${podNetwork} -d ${node.podCidr} -j RETURN`,
    `! -s ${podNetwork} -d ${podNetwork} -j MASQUERADE --random-fully`,
  ];
  return node.sh(`
    iptables -t nat -N FLANNEL-POSTRTG
    ${rules.map((rule) => `iptables -t nat -A FLANNEL-POSTRTG -m comment --comment 'flanneld masq' ${rule}`).join('\n')}
    iptables -t nat -A POSTROUTING -m comment --comment 'flanneld masq' -j FLANNEL-POSTRTG`);
}

/** A host beyond the router that can reach the nodes and has no route to any pod. Its port 80 answers `outside`. */
export async function outsideHost(t, controlPlane) {
  const host = await namespace(t);
  await connect(controlPlane, 'outside', host, 'eth0');
  await controlPlane.sh(`ip address add ${outsideRouterIp}/24 dev outside; sysctl -qw net.ipv4.ip_forward=1`);
  await host.sh(`
    ip address add ${outsideIp}/24 dev eth0
    ip route add ${nodeNetwork} via ${outsideRouterIp}
    mount -t tmpfs tmpfs /run
    echo outside >/run/index.html`);
  host.start(['busybox', 'httpd', '-f', '-p', '80', '-h', '/run']);
  await eventually('the outside host', () => host.sh(`curl -sf -m 2 --noproxy '*' http://${outsideIp}/`));
  return { ...host, name: 'outside', ip: outsideIp };
}

/**
 * Gives a function that replaces the switch's nftables rules, such as `udp dport 8472 drop`. With no rule it clears them.
 * They see only what passes from one node to the other, and neither node can see them.
 */
export function switchRules(controlPlane) {
  return async (...rules) => {
    const chain = `chain forward { type filter hook forward priority 0\n${rules.join('\n')}\n}`;
    const input = `table bridge between\ndelete table bridge between\ntable bridge between {\n${chain}\n}\n`;
    await controlPlane.exec(['nft', '-f', '-'], { input });
  };
}
