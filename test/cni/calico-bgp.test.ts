import t from 'tap';
import { calicoBgp } from '../../probes/cni/calico-bgp.ts';
import { apiNode, calico, cases, HOUR, installed, nodename, route } from './nodes.ts';

const node1 = apiNode('node1', '10.77.0.11');
const node2 = (more) => apiNode('node2', '10.77.0.12', more);
const listeners = [{ protocol: 'tcp', address: '0.0.0.0', port: 179 }];
const connections = [{ local: '10.77.0.11', localPort: 179, remote: '10.77.0.12', remotePort: 40000 }];
const learned = [route('192.168.2.0/26', 'eth0', '10.77.0.12', { protocol: 'bird' })];
const alone = {
  files: {
    ...calico({ kubernetes: {} }),
    ...nodename(),
    ...installed('/opt/cni/bin', 'calico', 'calico-ipam', 'portmap', 'loopback'),
  },
  programs: ['calico-node', 'bird'],
  nodes: [node1, node2()],
  host: { listeners },
};

await cases(t, calicoBgp, {
  fires: {
    'no session and no route': [alone, { severity: 'critical', explainedBy: [{}, { check: 'firewall.blocked-flow' }] }],
    'routes that outlast their sessions, without the API server': [
      { ...alone, nodes: undefined, routes: learned },
      { severity: 'warning' },
    ],
    'another daemon on the port': [
      { ...alone, programs: [...alone.programs, 'bgpd'], host: { listeners, connections } },
      { remedy: { text: /Stop bgpd/ } },
    ],
  },
  quiet: {
    'one session': { ...alone, host: { listeners, connections } },
    'no BIRD': { ...alone, programs: ['calico-node'] },
    'a single node': { ...alone, nodes: [node1] },
    'a dead peer': { ...alone, nodes: [node1, node2({ ready: false })] },
    'a peer that has just joined': { ...alone, nodes: [node1, node2({ readyChangedAt: Date.now() + HOUR })] },
    'another port': { ...alone, routes: learned, host: {} },
    "Felix's own routes": { ...alone, routes: [route('192.168.2.0/26', 'eth0', '10.77.0.12', { protocol: '80' })] },
    'the first minute': { ...alone, booted: 60_000 },
  },
});
