import { request } from 'node:https';
import { basename, dirname, join } from 'node:path';
import { TLSSocket } from 'node:tls';
import { isAddress } from '../../address.ts';
import { Absent, codeOf, messageOf } from '../../errors.ts';
import { memoized } from '../../memoized.ts';
import { type Certificate, describeCertificate } from '../certificates.ts';
import { refuseMetadata } from '../io/dial-guard.ts';
import type { Cycle } from '../source.ts';
import { trusting } from '../io/trust.ts';
import { diskWithProc } from './namespaces.ts';
import { patiently, type Wait } from './patience.ts';
import { ANSWER_SECONDS, CONNECT_SECONDS, type LookupResult, type ProbeSource, probeSource } from './probe.ts';

/** How far a request to a kubelet got. */
export interface KubeletAnswer {
  /** Missing when no connection was made. */
  connectSeconds?: number;
  /** Missing when the TLS handshake did not finish. */
  certificate?: Certificate;
  /** Any status proves that the kubelet can be reached. */
  status?: number;
  /** Why there is no status: `timeout`, `tls: internal error`, or a system error's code. */
  failure?: string;
}

/** Each method takes an address, never a name, and rejects with `Absent` for a cloud metadata address. */
export interface DialSource extends ProbeSource {
  /** One whole anonymous HTTPS request: a bare connect would write an error to the kubelet's log. `attempt` tells repeats apart. */
  askKubelet(address: string, port: number, attempt?: number): Promise<KubeletAnswer>;
  /** `askDns` from the node, `count` times, in the form that every snapshot holds. */
  lookUp(server: string, name: string, count: number): Promise<LookupResult[]>;
}

function askKubelet(host: string, port: number, wait: Wait): Promise<KubeletAnswer> {
  const answer: KubeletAnswer = {};
  const { signal } = wait;
  return new Promise((resolve) => {
    // The kubelet answers / with 404 before it would ask the API server about the caller.
    // Nothing is sent that needs a trusted peer, and an invalid certificate is among the things to see.
    const options = { host, port, path: '/', headers: { 'user-agent': 'nodenet' }, rejectUnauthorized: false };
    const call = request({ ...options, ...trusting(undefined), signal, agent: false }, (response) => {
      answer.status = response.statusCode;
      response.resume();
    });
    call.on('socket', (socket) => {
      socket.once('connect', () => {
        answer.connectSeconds = wait.seconds();
        wait.extend(ANSWER_SECONDS);
      });
      socket.once('secureConnect', () => {
        const served = socket instanceof TLSSocket ? socket.getPeerX509Certificate() : undefined;
        answer.certificate = served && describeCertificate(served);
      });
    });
    call.on('error', (error) => {
      if (answer.status !== undefined) return;
      const alert = error.message.includes('alert internal error');
      const cause = signal.aborted ? 'timeout' : (codeOf(error) ?? messageOf(error));
      answer.failure = alert ? 'tls: internal error' : cause;
    });
    call.on('close', () => resolve(answer));
    call.end();
  });
}

export function dialSource(refuse = refuseMetadata): (cycle: Cycle) => DialSource {
  function allow(address: string): void {
    if (!isAddress(address)) throw new Error(`${address} is not an IP address`);
    refuse(address);
  }
  return (cycle) => {
    const locate = memoized(async (netns: string) => {
      const disk = netns.startsWith('/proc/') ? await diskWithProc(cycle) : cycle.disk;
      // Only the kernel can follow the last link, which is the namespace itself.
      const folder = await disk.locate(dirname(netns));
      if (!folder) throw new Absent(`the network namespace ${netns} does not exist`);
      return join(folder.real, basename(netns));
    });
    const probes = probeSource(cycle.signal, async ({ address, netns }) => {
      allow(address);
      return netns === undefined ? undefined : locate(netns);
    });
    return {
      ...probes,
      async askKubelet(address, port) {
        allow(address);
        return patiently(CONNECT_SECONDS, cycle.signal, (wait) => askKubelet(address, port, wait));
      },
      async lookUp(address, name, count) {
        allow(address);
        const lookups = Array.from({ length: count }, () => probes.askDns({ address, port: 53 }, name));
        return (await Promise.all(lookups)).map(({ result }) => result);
      },
    };
  };
}
