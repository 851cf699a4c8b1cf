import t from 'tap';
import { calicoMtuFile } from '../../probes/cni/calico-mtu-file.ts';
import { calico, cases, nodename, pod } from './nodes.ts';

const node = (text, more) => ({
  files: { ...calico(more), ...nodename(), ...(text !== undefined && { '/var/lib/calico/mtu': text }) },
});

await cases(t, calicoMtuFile, {
  fires: {
    'an empty file, though the config sets an MTU': [
      node('', { mtu: 1440 }),
      { severity: 'critical', remedy: { commands: ['rm /var/lib/calico/mtu'] } },
    ],
    'a byte order mark': [node('\uFEFF1450'), { summary: /not a number/ }],
    'a missing file that is required': [node(undefined, { require_mtu_file: true }), { summary: /require_mtu_file/ }],
  },
  quiet: {
    'white space': node(' 1450\r\n'),
    'a missing file': node(),
    'a required file at first start': {
      ...node(undefined, { require_mtu_file: true }),
      pods: [pod('calico-node-abcde')],
      fresh: true,
    },
  },
});
