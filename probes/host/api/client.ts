import { hash } from 'node:crypto';
import { request } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import * as z from 'zod';
import { isAddress, withPort } from '../../address.ts';
import { Absent, codeOf, messageOf } from '../../errors.ts';
import { whileAlike } from '../../memoized.ts';
import { readAtMost } from '../io/body.ts';
import { refuseMetadata } from '../io/dial-guard.ts';
import { Disk } from '../io/disk.ts';
import { trusting } from '../io/trust.ts';

const ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount';
const CONNECT_SECONDS = 3;
const ANSWER_SECONDS = 8;
const MAX_BODY_MIB = 32;
const MAX_ENDPOINTS_TRIED = 2;
/** A busy server's wish for a pause is met within the call, twice at most, if the pause is no longer than this. */
const RETRY = { times: 2, seconds: 3 };
const BACKOFF_SECONDS = { first: 2, most: 120 };

export interface ApiRequest {
  method?: 'GET' | 'POST' | 'PATCH';
  path: string;
  body?: unknown;
  /** The media type to ask for, where it is not plain JSON. */
  accept?: string;
  signal?: AbortSignal;
}

interface Answer {
  status: number;
  retryAfter: number;
  body: string;
}

const refusal = z.object({ message: z.string(), metadata: z.object({ continue: z.string().optional() }).optional() });

/** The API server answered, and said no. */
export class ApiRefusal extends Error {
  readonly status: number;
  /** With status 410: the token that takes up an expired listing again. */
  readonly continueToken: string | undefined;

  constructor({ status, body }: Answer) {
    const details = refusal.safeParse(parseJson(body)).data;
    super(`the API server answered ${status}${details ? `: ${details.message.slice(0, 300)}` : ''}`);
    this.status = status;
    this.continueToken = details?.metadata?.continue;
  }
}

/** The server may have taken the request on, so it must not be sent elsewhere too. */
class Unanswered extends Error {}

/** With 429 the server has not acted on the request, so even a write may be sent again. */
function asksForShortPause(answer: Answer | Unanswered): answer is Answer & { status: 429 } {
  return 'status' in answer && answer.status === 429 && answer.retryAfter > 0 && answer.retryAfter <= RETRY.seconds;
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

const lastDecoded = whileAlike<z.ZodSafeParseResult<unknown>>();

/** A node's pods seldom change, and their list is long. Its own version, which comes first, moves with every pod of the cluster. */
function decoded<T>(body: string, schema: z.ZodType<T>): z.ZodSafeParseResult<T> {
  const digest = hash('sha256', body.replace(/"resourceVersion":"\d*"/, ''));
  // eslint-disable-next-line @typescript-eslint/consistent-type-assertions -- kept under this very schema
  return lastDecoded(schema, digest, () => schema.safeParse(parseJson(body))) as z.ZodSafeParseResult<T>;
}

/** The address of the `kubernetes` Service, which the kubelet gives to every container. */
export function serviceFromEnvironment(): { address: string; port: number } | undefined {
  const { KUBERNETES_SERVICE_HOST: address, KUBERNETES_SERVICE_PORT: port = '443' } = process.env;
  return address ? { address, port: Number(port) } : undefined;
}

function send(
  server: string,
  token: string,
  ca: string,
  { method = 'GET', path, body, accept = 'application/json', signal }: ApiRequest,
): Promise<Answer> {
  const url = new URL(server.replace(/\/$/, '') + path);
  const host = url.hostname.replace(/[[\]]/g, '');
  refuseMetadata(host);
  const type = method === 'PATCH' ? 'application/strategic-merge-patch+json' : 'application/json';
  const headers = { authorization: `Bearer ${token}`, accept, 'content-type': type, 'user-agent': 'nodenet' };
  // A control plane's certificate need not list each member's address, but it always has this name.
  const servername = isAddress(host) ? 'kubernetes.default.svc' : host;
  const trust = trusting(ca);
  return new Promise((resolve, reject) => {
    const call = request(url, { method, headers, servername, signal, agent: false, ...trust }, (response) => {
      const head = { status: response.statusCode ?? 0, retryAfter: Number(response.headers['retry-after']) || 0 };
      readAtMost(response, MAX_BODY_MIB).then((body) => resolve({ ...head, body: body.toString() }), reject);
    });
    const timers = [
      setTimeout(() => call.destroy(new Error(`no connection in ${CONNECT_SECONDS} s`)), CONNECT_SECONDS * 1000),
      setTimeout(
        () => call.destroy(new Unanswered(`${server} gave no answer in ${ANSWER_SECONDS} s`)),
        ANSWER_SECONDS * 1000,
      ),
    ];
    call.on('socket', (socket) => socket.once('secureConnect', () => clearTimeout(timers[0])));
    call.on('close', () => timers.forEach(clearTimeout)).on('error', reject);
    call.end(body === undefined ? undefined : JSON.stringify(body));
  });
}

/** Calls the API server as the agent's ServiceAccount, by whichever address still works. */
export class ApiClient {
  /** The kubelet's `server` URL. Its credentials are never used. */
  kubeletServer: string | undefined;
  /** The `kubernetes` Service's endpoints when they were last seen, as URLs. */
  endpoints: string[] = [];

  readonly #override: string | undefined;
  readonly #account: string;
  #preferred: string | undefined;
  /** By resource, so that a list which the server throttles holds up neither other facts nor the Node condition. */
  readonly #waits = new Map<string, { failures: number; until: number; error: Error }>();

  constructor(override?: string, account = ACCOUNT) {
    this.#override = override;
    this.#account = account;
  }

  async call<T>(call: ApiRequest, schema: z.ZodType<T>): Promise<T> {
    // Read each time, because the kubelet rotates the token.
    const disk = new Disk('/');
    const [token, ca] = await Promise.all(['token', 'ca.crt'].map((name) => disk.text(`${this.#account}/${name}`)));
    if (token === undefined || ca === undefined) throw new Absent('there are no credentials for the API server here');
    const resource = `${call.method ?? 'GET'} ${call.path.replace(/\?.*/, '')}`;
    const wait = this.#waits.get(resource);
    if (wait && performance.now() < wait.until) throw wait.error;

    let answer = await this.#reach(token.trim(), ca, call);
    for (let left = RETRY.times; left > 0 && asksForShortPause(answer); left--) {
      await sleep(answer.retryAfter * 1000 * (1 + Math.random() / 4), undefined, { signal: call.signal });
      answer = await this.#reach(token.trim(), ca, call);
    }
    if (answer instanceof Error) throw this.#backOff(resource, answer, 0);
    if (answer.status === 429 || answer.status >= 500)
      throw this.#backOff(resource, new ApiRefusal(answer), answer.retryAfter);
    this.#waits.delete(resource);
    // A pod of `kubectl debug` is given this account's token, though nobody meant it to use the API.
    if (answer.status === 403 && /system:serviceaccount:[\w-]+:default\\"/.test(answer.body)) {
      throw new Absent('the default ServiceAccount has no rights at the API server');
    }
    if (answer.status >= 300) throw new ApiRefusal(answer);
    const parsed = decoded(answer.body, schema);
    if (!parsed.success) throw new Error(`the API server's answer to ${resource} is not understood`);
    return parsed.data;
  }

  // The ClusterIP fails just when Service rules break, so there are other ways in.
  #servers(): string[] {
    if (this.#override !== undefined) return [this.#override];
    const service = serviceFromEnvironment();
    const clusterIp = service && `https://${withPort(service.address, service.port)}`;
    const all = [clusterIp, this.kubeletServer, ...this.endpoints.slice(0, MAX_ENDPOINTS_TRIED)];
    const servers = [...new Set(all.filter((server) => server !== undefined))];
    const first = Math.max(0, servers.indexOf(this.#preferred ?? ''));
    return [...servers.slice(first), ...servers.slice(0, first)];
  }

  /** Rejects when no address takes the request. That costs the server nothing, so it earns no wait. */
  async #reach(token: string, ca: string, call: ApiRequest): Promise<Answer | Unanswered> {
    const servers = this.#servers();
    if (servers.length === 0) throw new Absent('no address of the API server is known');
    const failures: string[] = [];
    for (const [index, server] of servers.entries()) {
      try {
        const answer = await send(server, token, ca, call);
        this.#preferred = answer.status < 500 ? server : servers[index + 1];
        return answer;
      } catch (error) {
        call.signal?.throwIfAborted();
        this.#preferred = servers[index + 1];
        if (error instanceof Unanswered) return error;
        failures.push(`${server}: ${codeOf(error) ?? messageOf(error)}`);
      }
    }
    throw new Error(`the API server cannot be reached (${failures.sort().join('; ')})`);
  }

  /** Until the wait is over, calls for that resource fail at once with the same error. */
  #backOff(resource: string, error: Error, askedSeconds: number): Error {
    const failures = (this.#waits.get(resource)?.failures ?? 0) + 1;
    const growing = BACKOFF_SECONDS.first * 2 ** (failures - 1) * (1 + Math.random() / 2);
    const seconds = Math.min(Math.max(growing, askedSeconds), BACKOFF_SECONDS.most);
    this.#waits.set(resource, { failures, until: performance.now() + seconds * 1000, error });
    return error;
  }
}
