// A stand-in for runtimes that cannot be had, and for faults that a real one cannot be made to show.
// Messages are written by field number, as cri-api's api.proto gives them, and so apart from the agent's own schema.
import { once } from 'node:events';
import { mkdirSync } from 'node:fs';
import { createServer } from 'node:http2';
import { dirname } from 'node:path';
import { buffer } from 'node:stream/consumers';
import protobuf from 'protobufjs';

function encode(message) {
  const writer = protobuf.Writer.create();
  for (const [field, values] of Object.entries(message)) {
    for (const value of [values].flat()) {
      if (typeof value === 'number') writer.uint32(field << 3).int64(value);
      else writer.uint32((field << 3) | 2).bytes(typeof value === 'string' ? Buffer.from(value) : encode(value));
    }
  }
  return writer.finish();
}

/** A verbose answer's `info` map. */
export const info = (entries) =>
  Object.entries(entries).map(([key, value]) => ({
    1: key,
    2: typeof value === 'string' ? value : JSON.stringify(value),
  }));

/**
 * Each method is a message, or a function of the request's bytes as text. It may also give a Buffer, which is sent as it is,
 * or `{ status, message }`. Returns the list of the methods that were called.
 */
export async function criServer(t, socket, methods) {
  const calls = [];
  const server = createServer().on('stream', async (stream, headers) => {
    stream.on('error', () => undefined);
    const name = headers[':path'].split('/').at(-1);
    calls.push(name);
    const request = await buffer(stream.iterator({ destroyOnReturn: false })).catch(() => '');
    const answer = (typeof methods[name] === 'function' ? await methods[name](`${request}`) : methods[name]) ?? {
      status: 12,
    };
    if (stream.destroyed) return;
    if (answer.status)
      return stream.respond({ 'grpc-status': answer.status, 'grpc-message': answer.message }, { endStream: true });
    const body = Buffer.isBuffer(answer) ? answer : encode(answer);
    const frame = Buffer.concat([Buffer.alloc(5), body]);
    frame.writeUInt32BE(body.length, 1);
    stream.respond({ 'content-type': 'application/grpc' }, { waitForTrailers: true });
    stream.on('wantTrailers', () => stream.sendTrailers({ 'grpc-status': 0 })).end(frame);
  });
  mkdirSync(dirname(socket), { recursive: true });
  await once(server.listen(socket), 'listening');
  t.teardown(() => void server.close());
  return calls;
}
