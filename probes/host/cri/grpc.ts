import { type ClientHttp2Session, connect, type IncomingHttpHeaders } from 'node:http2';
import { createConnection } from 'node:net';
import { unescape } from 'node:querystring';
import pLimit from 'p-limit';
import protobuf from 'protobufjs';
import type * as z from 'zod';
import { reasonOf } from '../../errors.ts';

const TIMEOUT_SECONDS = 5;
const MAX_ANSWER_MIB = 16;
const CALLS_AT_ONCE = 8;
const MAX_SOCKET_PATH_BYTES = 107;
const FRAME_HEADER_BYTES = 5;
const STATUS = { ok: '0', notFound: '5', unimplemented: '12' };

// The fields of CRI v1 that are read. The decoder skips all others, labels and annotations among them.
const { root } = protobuf.parse(`
  syntax = "proto3";
  message Request { string id = 1; bool verbose = 2; }
  message StatusRequest { bool verbose = 1; }
  message ImageStatusRequest { ImageSpec image = 1; bool verbose = 2; }

  message Version { string runtime_name = 2; string runtime_version = 3; }
  message Condition { string type = 1; bool status = 2; string reason = 3; string message = 4; }
  message Conditions { repeated Condition conditions = 1; }
  message Status { Conditions status = 1; map<string, string> info = 2; }

  message Pod { string name = 1; string uid = 2; string namespace = 3; }
  message Sandbox { string id = 1; Pod pod = 2; int32 state = 3; int64 created_at = 4; string runtime_handler = 7; }
  message ListPodSandbox { repeated Sandbox items = 1; }
  message Network { string ip = 1; repeated Network additional_ips = 2; }
  message NamespaceOptions { int32 network = 1; }
  message Namespaces { NamespaceOptions options = 2; }
  message Linux { Namespaces namespaces = 1; }
  message SandboxStatus { Network network = 5; Linux linux = 6; }
  message PodSandboxStatus { SandboxStatus status = 1; }

  message Name { string name = 1; uint32 attempt = 2; }
  message Container {
    string id = 1; string sandbox_id = 2; Name metadata = 3; string image_ref = 5;
    int32 state = 6; int64 created_at = 7; string image_id = 10;
  }
  message ListContainers { repeated Container containers = 1; }
  message Exit { int64 started_at = 5; int64 finished_at = 6; int32 exit_code = 7; }
  message ContainerStatus { Exit status = 1; map<string, string> info = 2; }

  message ImageSpec { string image = 1; }
  message Uid { int64 value = 1; }
  message Image {
    string id = 1; repeated string tags = 2; repeated string digests = 3; Uid uid = 5; string username = 6; bool pinned = 8;
  }
  message ListImages { repeated Image images = 1; }
  message ImageStatus { Image image = 1; map<string, string> info = 2; }
  message Mount { string mountpoint = 1; }
  message Filesystem { Mount id = 2; }
  message ImageFsInfo { repeated Filesystem filesystems = 1; }
`);

/** Each method's service and request. Its answer is the message of its own name. None of them changes anything. */
const methods = {
  Version: ['RuntimeService', 'Request'],
  Status: ['RuntimeService', 'StatusRequest'],
  ListPodSandbox: ['RuntimeService', 'Request'],
  PodSandboxStatus: ['RuntimeService', 'Request'],
  ListContainers: ['RuntimeService', 'Request'],
  ContainerStatus: ['RuntimeService', 'Request'],
  ListImages: ['ImageService', 'Request'],
  ImageStatus: ['ImageService', 'ImageStatusRequest'],
  ImageFsInfo: ['ImageService', 'Request'],
} as const;

export type CriMethod = keyof typeof methods;

/** One cycle's gRPC connection to a runtime. Unary calls are so little above HTTP/2 that a gRPC library only adds weight. */
export type CriCall = <T>(socket: string, method: CriMethod, request: object, schema: z.ZodType<T>) => Promise<T>;

export class CriConnection {
  readonly #socket: string;
  readonly #session: ClientHttp2Session;
  readonly #limit = pLimit(CALLS_AT_ONCE);
  #broken: string | undefined;
  #timeouts = 0;

  /** `socket` is the node's name for the socket, and `real` this process's. */
  constructor(socket: string, real: string, signal: AbortSignal) {
    signal.throwIfAborted();
    // A longer path would be cut short silently, and could then name another socket.
    if (Buffer.byteLength(real) > MAX_SOCKET_PATH_BYTES) throw new Error(`the path ${real} is too long for a socket`);
    this.#socket = socket;
    const transport = createConnection(real).unref();
    this.#session = connect('http://localhost', { createConnection: () => transport });
    this.#session.on('error', (error) => (this.#broken ??= reasonOf(error)));
    const close = (): void => {
      this.#session.destroy();
      transport.destroy();
    };
    signal.addEventListener('abort', close, { once: true });
  }

  /** What the runtime does not know, or no longer knows, reaches `schema` as an empty answer. */
  async call<T>(method: CriMethod, request: object, schema: z.ZodType<T>): Promise<T> {
    const answer = await this.#limit(() => this.#exchange(method, request)).catch((cause: unknown) => {
      throw new Error(`the runtime at ${this.#socket} failed ${method}: ${this.#broken ?? reasonOf(cause)}`, { cause });
    });
    try {
      const type = root.lookupType(method);
      return schema.parse(type.toObject(type.decode(answer), { longs: Number, defaults: true }));
    } catch (cause) {
      throw new Error(`the answer of the runtime at ${this.#socket} to ${method} is not understood`, { cause });
    }
  }

  #exchange(method: CriMethod, request: object): Promise<Buffer> {
    // A hung runtime must not cost one timeout for each of a hundred calls.
    if (this.#timeouts >= CALLS_AT_ONCE) throw new Error('it has stopped answering');
    const [service, requestType] = methods[method];
    const message = root.lookupType(requestType).encode(request).finish();
    const frame = Buffer.concat([Buffer.alloc(FRAME_HEADER_BYTES), message]);
    frame.writeUInt32BE(message.length, 1);
    const stream = this.#session.request({
      ':method': 'POST',
      ':path': `/runtime.v1.${service}/${method}`,
      'content-type': 'application/grpc',
      te: 'trailers',
    });
    return new Promise((resolve, reject) => {
      const fail = (reason: string): void => {
        reject(new Error(reason));
        stream.destroy();
      };
      const timer = setTimeout(() => {
        this.#timeouts++;
        fail(`no answer in ${TIMEOUT_SECONDS} s`);
      }, TIMEOUT_SECONDS * 1000);
      const chunks: Buffer[] = [];
      let size = 0;
      // A refusal comes in the first headers, and any other status in the trailers.
      const headers: IncomingHttpHeaders = {};
      const collect = (more: IncomingHttpHeaders): unknown => Object.assign(headers, more);
      stream.on('response', collect).on('trailers', collect).on('error', reject);
      stream.on('data', (chunk: Buffer) => {
        chunks.push(chunk);
        if ((size += chunk.length) > MAX_ANSWER_MIB * 2 ** 20) fail(`its answer is over ${MAX_ANSWER_MIB} MiB`);
      });
      stream.on('close', () => {
        clearTimeout(timer);
        const status = headers['grpc-status'];
        if (status === STATUS.ok || status === STATUS.notFound)
          resolve(Buffer.concat(chunks).subarray(FRAME_HEADER_BYTES));
        else if (status === STATUS.unimplemented) fail('it does not serve CRI v1; is its CRI plugin disabled?');
        else fail(unescape(String(headers['grpc-message'] ?? 'it closed the call without an answer')).slice(0, 300));
      });
      stream.end(frame);
    });
  }
}
