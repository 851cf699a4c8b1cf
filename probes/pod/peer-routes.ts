import { addressOf, familyOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import { peerRouting, unroutedPeers } from '../flows/expected.ts';
import { podNetwork } from '../node/pods/network.ts';
import { sh } from '../shell.ts';

export const peerRoutes = defineCheck({
  id: 'pod.peer-routes',
  title: "The node has a route to every other node's pods",
  about:
    "Without a route of its own, a packet for another node's pod takes the default route and is lost. Where this " +
    "node routes other peers' pods, or runs a network that always does, each Ready Node's podCIDR needs a route. " +
    'A Node is read again before it is named. It needs the API server. flannel has a check of its own.',
  quietOn: [
    'pod subnets that the cloud or a router carries, behind the default route or a wider one',
    'a peer that has just joined, is not Ready, or has been removed',
    'a peer on another network, where no tunnel is in use',
    'kube-router without its full mesh',
  ],
  symptoms: [],
  async run(facts) {
    const [{ cni, tunnels }, meant] = await Promise.all([facts.get(podNetwork), facts.get(peerRouting)]);
    if (cni === 'flannel' || cni === 'canal') return skip("route.flannel-peers judges flannel's routes");
    if (!meant) return skip("nothing shows that this node routes other nodes' pods itself");
    const { peers, more } = await facts.get(unroutedPeers);
    const [first] = peers;
    if (!first) return [];
    const direct = peers.filter(({ subnet, node = '' }) => tunnels.length === 0 && familyOf(node) === familyOf(subnet));
    const isOne = peers.length + more === 1;
    const restart =
      "Restart the pod network's agent on this node, which writes these routes, and read its log if they stay away.";
    return [
      {
        subject: isOne ? `route to ${first.subnet}` : 'routes to other nodes',
        severity: 'critical',
        summary: `This node has no route to the pods of ${isOne ? `${first.nodeName ?? ''}, in ${first.subnet}` : 'several other nodes'}`,
        impact: [
          ...peers.map(
            ({ subnet, nodeName = '' }) => `pods here and pods in ${subnet} on ${nodeName} cannot reach each other`,
          ),
          ...(more > 0 ? [`${more} more nodes seem to be cut off too`] : []),
        ],
        evidence: [
          ...peers.map(({ subnet }) => ({
            source: 'route',
            text: `only the default route holds ${addressOf(subnet)}`,
          })),
          meant,
        ],
        remedy: {
          text: direct.length > 0 ? `${restart} Or put them back yourself.` : restart,
          commands: direct.map(({ subnet, node = '' }) => sh`ip route add ${subnet} via ${node}`),
          undo: direct.map(({ subnet, node = '' }) => sh`ip route del ${subnet} via ${node}`),
        },
        explainedBy: [{ check: 'cni.agent' }, { check: 'cni.calico-bgp' }],
      },
    ];
  },
});
