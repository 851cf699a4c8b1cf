import t from 'tap';
import { multusReadiness } from '../../probes/cni/multus-readiness.ts';
import { bridge, cases, flannel, multus, NET_D, pod } from './nodes.ts';

const waitingFor = (readinessindicatorfile) => multus({ readinessindicatorfile });

await cases(t, multusReadiness, {
  fires: {
    'a file that nothing writes': [
      { files: { ...waitingFor('/run/ready'), ...bridge() } },
      { subject: '/run/ready', severity: 'critical' },
    ],
    'a default network whose config is gone': [
      { files: multus({ clusterNetwork: `/host${NET_D}/10-flannel.conflist` }) },
      { subject: `${NET_D}/10-flannel.conflist`, severity: 'critical', summary: /which does not exist$/ },
    ],
    'a default network whose config is broken': [
      { files: { ...multus({ clusterNetwork: `${NET_D}/10-a.conflist` }), [`${NET_D}/10-a.conflist`]: '' } },
      { summary: /which is empty$/ },
    ],
  },
  quiet: {
    "a default network in the runtime's folder": {
      files: { ...multus({ clusterNetwork: '/host/x/20-bridge.conflist' }), ...bridge() },
    },
    "a file that only the daemon's container has": {
      files: multus({ type: 'multus-shim', clusterNetwork: '/config/net.conf' }),
    },
    'a default network that the API server holds': { files: multus({ clusterNetwork: 'default-net' }) },
    'no such setting': { files: { ...multus(), ...bridge() } },
    "a path in the daemon's container": { files: { ...waitingFor(`/host${NET_D}/20-bridge.conflist`), ...bridge() } },
    'a node just booted, whose default network has its config in /run': {
      files: multus({ clusterNetwork: '/host/run/10-ovn.conf', readinessindicatorfile: '/host/run/10-ovn.conf' }),
      pods: [pod('multus-abcde')],
      booted: 60_000,
    },
    'a network that is starting': {
      files: { ...waitingFor('/run/flannel/subnet.env'), ...flannel() },
      pods: [pod('kube-flannel-ds-x')],
      fresh: true,
    },
  },
});
