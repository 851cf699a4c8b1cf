import { writeTree } from '../lab/host.ts';
import { stageNode } from '../lab/node.ts';
import { standInApi } from '../proxy/api.ts';
import { HOUR, inspector } from '../proxy/inspector.ts';

// The VXLAN links and their entries are real. flanneld's files and the Nodes that it annotates are stand-ins.
export async function stageFlannel(t, check, family, network = 'vxlan') {
  const lab = await stageNode(t, { family, network });
  const { ip } = lab;
  const key = family === 'ipv4' ? 'FLANNEL' : 'FLANNEL_IPV6';
  writeTree(lab.root, {
    '/etc/cni/net.d/10-lab.conflist': JSON.stringify({
      cniVersion: '1.0.0',
      name: 'lab',
      plugins: [{ type: 'flannel' }],
    }),
    '/run/flannel/subnet.env': `${key}_NETWORK=${ip.clusterCidr}\n${key}_SUBNET=${ip.gateway}/${ip.subnetBits}\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n`,
  });
  function peer({
    name = 'peer',
    subnet = ip.peerSubnet,
    address = ip.peer,
    mac = '02:00:00:00:00:12',
    backend = 'vxlan',
    ready = 'True',
    age = HOUR,
  } = {}) {
    const annotations = {
      'flannel.alpha.coreos.com/backend-type': backend,
      [`flannel.alpha.coreos.com/${family === 'ipv4' ? 'public-ip' : 'public-ipv6'}`]: address,
      [`flannel.alpha.coreos.com/${family === 'ipv4' ? 'backend-data' : 'backend-v6-data'}`]: JSON.stringify({
        VNI: 1,
        VtepMAC: mac,
      }),
    };
    const conditions = [{ type: 'Ready', status: ready, lastTransitionTime: new Date(Date.now() - age).toISOString() }];
    return { kind: 'Node', metadata: { name, annotations }, spec: { podCIDRs: [subnet] }, status: { conditions } };
  }
  const node = inspector(lab.node, lab.root);
  const api = (...peers) =>
    standInApi([
      peer({
        name: 'node',
        subnet: ip.podSubnet,
        address: ip.node,
        mac: '02:00:00:00:00:11',
        backend: network === 'vxlan' ? 'vxlan' : 'host-gw',
      }),
      ...peers,
    ]);
  return { lab, peer, api, node, problems: (host, memory) => node.problems(check, { host, memory }) };
}
