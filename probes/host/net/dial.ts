import { Resolver } from 'node:dns/promises';
import { request } from 'node:https';
import { TLSSocket } from 'node:tls';
import { isAddress } from '../../address.ts';
import { codeOf, messageOf } from '../../errors.ts';
import { type Certificate, describeCertificate } from '../certificates.ts';
import { stopwatch } from '../io/clock.ts';
import { refuseMetadata } from '../io/dial-guard.ts';
import type { Cycle } from '../source.ts';

// Long enough for the SYN that the kernel repeats after a second.
const CONNECT_SECONDS = 1.5;
const ANSWER_SECONDS = 4;
const LOOKUP_SECONDS = 1.5;
const TICK_MS = 100;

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

export type LookupResult = 'answered' | 'no such name' | 'server failure' | 'refused' | 'unreachable' | 'timeout';

/** Each method takes an address, never a name, and rejects with `Absent` for a cloud metadata address. */
export interface DialSource {
  /** One whole anonymous HTTPS request: a bare connect would write an error to the kubelet's log. */
  askKubelet(address: string, port: number): Promise<KubeletAnswer>;
  /** Asks a DNS server `count` times at once, each from a port of its own, so that a Service spreads them. */
  lookUp(server: string, name: string, count: number): Promise<LookupResult[]>;
}

/** The limit counts timer ticks and not the clock, so that an agent that is busy or throttled does not blame the delay on the other end. */
function timeLimit(seconds: number, expire: () => void): NodeJS.Timeout {
  let left = seconds * 1000;
  return setInterval(() => {
    if ((left -= TICK_MS) <= 0) expire();
  }, TICK_MS);
}

function askKubelet(host: string, port: number, signal: AbortSignal): Promise<KubeletAnswer> {
  const answer: KubeletAnswer = {};
  const elapsed = stopwatch();
  return new Promise((resolve) => {
    // The kubelet answers / with 404 before it would ask the API server about the caller.
    // Nothing is sent that needs a trusted peer, and an invalid certificate is among the things to see.
    const options = { host, port, path: '/', headers: { 'user-agent': 'nodenet' }, rejectUnauthorized: false };
    const call = request({ ...options, signal, agent: false }, (response) => {
      answer.status = response.statusCode;
      response.resume();
    });
    const timers = [CONNECT_SECONDS, ANSWER_SECONDS].map((seconds) =>
      timeLimit(seconds, () => call.destroy(new Error('timeout'))),
    );
    call.on('socket', (socket) => {
      socket.once('connect', () => {
        answer.connectSeconds = elapsed();
        clearInterval(timers[0]);
      });
      socket.once('secureConnect', () => {
        const served = socket instanceof TLSSocket ? socket.getPeerX509Certificate() : undefined;
        answer.certificate = served && describeCertificate(served);
      });
    });
    call.on('error', (error) => {
      if (answer.status !== undefined) return;
      const alert = error.message.includes('alert internal error');
      answer.failure = alert ? 'tls: internal error' : (codeOf(error) ?? messageOf(error));
    });
    call.on('close', () => {
      timers.forEach(clearInterval);
      resolve(answer);
    });
    call.end();
  });
}

const lookupResults: Record<string, LookupResult> = {
  // The name exists, with an address of the other family.
  ENODATA: 'answered',
  ENOTFOUND: 'no such name',
  EREFUSED: 'refused',
  ECONNREFUSED: 'unreachable',
  ETIMEOUT: 'timeout',
  ECANCELLED: 'timeout',
};

async function lookUp(server: string, name: string): Promise<LookupResult> {
  const resolver = new Resolver({ timeout: 5000, tries: 1 });
  resolver.setServers([server]);
  const timer = timeLimit(LOOKUP_SECONDS, () => resolver.cancel());
  try {
    await resolver.resolve4(name);
    return 'answered';
  } catch (error) {
    return lookupResults[codeOf(error) ?? ''] ?? 'server failure';
  } finally {
    clearInterval(timer);
  }
}

export function dialSource(refuse = refuseMetadata): (cycle: Cycle) => DialSource {
  function allow(address: string): void {
    if (!isAddress(address)) throw new Error(`${address} is not an IP address`);
    refuse(address);
  }
  return ({ signal }) => ({
    async askKubelet(address, port) {
      allow(address);
      return askKubelet(address, port, signal);
    },
    async lookUp(server, name, count) {
      allow(server);
      return Promise.all(Array.from({ length: count }, () => lookUp(server, name)));
    },
  });
}
