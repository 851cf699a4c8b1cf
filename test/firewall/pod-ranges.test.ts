import t from 'tap';
import { podRangeFinder } from '../../probes/node/pods/ranges.ts';

const cases = {
  "the CNI's range": {
    clusterRanges: ['10.244.0.0/16'],
    subnets: ['10.244.1.0/24'],
    address: '10.244.9.9',
    range: '10.244.0.0/16',
  },
  "kube-proxy's range": {
    named: ['10.244.0.0/16'],
    subnets: ['10.244.1.0/24'],
    address: '10.244.1.5',
    range: '10.244.0.0/16',
  },
  'the smallest network around the known subnets': {
    subnets: ['10.244.1.0/24'],
    remotes: ['10.244.6.0/24'],
    address: '10.244.6.2',
    range: '10.244.0.0/21',
  },
  'one subnet, where they lie far apart': {
    subnets: ['10.244.1.0/24'],
    remotes: ['172.20.0.0/24'],
    address: '172.20.0.2',
    range: '172.20.0.0/24',
  },
  "one subnet, where the nodes' network lies between them": {
    subnets: ['10.76.0.0/24'],
    remotes: ['10.78.0.0/24'],
    address: '10.76.0.2',
    range: '10.76.0.0/24',
  },
  "the node's network, where pods have addresses in it": {
    pods: ['10.77.0.40'],
    address: '10.77.0.40',
    range: '10.77.0.0/24',
  },
  'only subnets of the same family': {
    subnets: ['fd00:244::/64', '10.244.1.0/24'],
    address: '10.244.1.5',
    range: '10.244.1.0/24',
  },
  'nothing for a machine that is no pod': {
    subnets: ['10.244.1.0/24'],
    pods: ['10.77.0.40'],
    address: '10.77.0.1',
    range: undefined,
  },
};

for (const [
  name,
  { clusterRanges = [], subnets = [], remotes = [], pods = [], named = [], address, range },
] of Object.entries(cases)) {
  const network = {
    clusterRanges,
    subnets,
    remotes: remotes.map((subnet) => ({ subnet })),
    pods: pods.map((address) => ({ address })),
  };
  t.equal(podRangeFinder(network, named, '10.77.0.0/24')(address), range, name);
}
