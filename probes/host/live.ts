import { setMaxListeners } from 'node:events';
import { activitySource } from './activity/source.ts';
import { peerSource } from './api/peers.ts';
import { ApiClient } from './api/client.ts';
import { apiSource } from './api/source.ts';
import { certificateSource } from './certificates.ts';
import { cniFileSource } from './cni/source.ts';
import { runtimeSource } from './cri/source.ts';
import { fileSource } from './files.ts';
import { firewallFileSource } from './firewall-files.ts';
import type { Host, Machine } from './host.ts';
import { identitySource } from './identity.ts';
import { hostFrom } from './intercept.ts';
import { callHost } from './io/call.ts';
import { Disk } from './io/disk.ts';
import { kubeProxySource } from './kube-proxy.ts';
import { kubeletFileSource } from './kubelet-files.ts';
import { dialSource } from './net/dial.ts';
import { networkSource } from './net/source.ts';
import { processSource } from './processes.ts';
import type { Cycle, LiveOptions } from './source.ts';

/** No call outlasts the signal, whatever its source is stuck on. */
function bounded(host: Host, signal: AbortSignal): Host {
  const pending = new Set<(reason: unknown) => void>();
  signal.addEventListener('abort', () => pending.forEach((reject) => reject(signal.reason)), { once: true });
  return hostFrom(
    (method, args) =>
      new Promise((resolve, reject) => {
        signal.throwIfAborted();
        pending.add(reject);
        void callHost(host, method, args)
          .then(resolve, reject)
          .finally(() => pending.delete(reject));
      }),
  );
}

/** The machine that this process runs on. */
export function liveMachine(options: LiveOptions, client = new ApiClient()): Machine {
  // These keep something from one cycle to the next.
  const activity = activitySource();
  const peer = peerSource(client);
  const api = apiSource(client);
  const network = networkSource();
  const runtime = runtimeSource();
  const cniFiles = cniFileSource();
  const dial = dialSource();
  const firewallFiles = firewallFileSource();

  return {
    open(signal) {
      setMaxListeners(0, signal);
      const cycle: Cycle = { options, signal, disk: new Disk(options.hostRoot), ownDisk: new Disk('/') };
      const host: Host = {
        ...activity(cycle),
        ...peer(cycle),
        ...api(cycle),
        ...certificateSource(cycle),
        ...cniFiles(cycle),
        ...dial(cycle),
        ...fileSource(cycle),
        ...firewallFiles(cycle),
        ...identitySource(cycle),
        ...kubeletFileSource(cycle),
        ...kubeProxySource(cycle),
        ...network(cycle),
        ...processSource(cycle),
        ...runtime(cycle),
      };
      return bounded(host, signal);
    },
  };
}
