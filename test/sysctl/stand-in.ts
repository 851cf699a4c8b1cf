import { podNetwork } from '../../probes/node/pods/network.ts';
import { Absent } from '../../probes/errors.ts';
import { tracedFlows } from '../../probes/flows/traced.ts';
import { packetModel } from '../../probes/node/packet-model.ts';
import { link } from './verdict.ts';

const cni0 = link('cni0', '10.244.1.1/24');
const uplink = { dst: '0.0.0.0/0', table: 'main', hops: [{ device: 'eth0' }] };
const healthy = {
  'net/ipv4/ip_forward': '1',
  'net/ipv4/conf/cni0/forwarding': '1',
  'net/ipv4/conf/eth0/forwarding': '1',
  'net/bridge/bridge-nf-call-iptables': '1',
};

export const upFor = (seconds) => ({ clock: { now: seconds * 1000, bootedAt: 0 } });

export const noBridge = { bridge: undefined, bridgeName: undefined };

/** For `judgeNode`: a healthy flannel node on which no flow could be traced, but for what is laid over it. */
export function flannelNode({ sysctls = {}, network = {}, routes = [uplink], files, given = [], ...host } = {}) {
  const usual = {
    cni: 'flannel',
    dataplane: 'netfilter',
    subnets: ['10.244.1.0/24'],
    pods: [],
    remotes: [],
    plugins: [],
  };
  return {
    files,
    host: { sysctl: (path) => ({ ...healthy, ...sysctls })[path], links: [cni0, link('eth0'), link('eth1')], ...host },
    given: [
      [podNetwork, { ...usual, bridge: cni0, bridgeName: 'cni0', ...network }],
      [packetModel, { routes: async () => routes }],
      [tracedFlows, new Absent('not staged')],
      ...given,
    ],
  };
}
