import t from 'tap';
import { notLoaded } from '../../probes/cni/not-loaded.ts';
import { bridge, cases, NET_D } from './nodes.ts';

const status = (ready) => ({
  conditions: [{ type: 'NetworkReady', status: ready, message: 'cni plugin not initialized' }],
});

await cases(t, notLoaded, {
  fires: {
    'a sound config that the runtime has not seen': [
      { files: bridge(), status: status(false) },
      { subject: `${NET_D}/20-bridge.conflist`, evidence: [{ text: /cni plugin not initialized/ }], probed: true },
    ],
  },
  quiet: {
    'a ready runtime': { files: bridge(), status: status(true) },
    'no config': { files: { [NET_D]: null }, status: status(false) },
    'a broken config': { files: { [`${NET_D}/10-a.conf`]: '{' }, status: status(false) },
    'no runtime': { files: bridge() },
  },
});
