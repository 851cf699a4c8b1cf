// A node's Host at the far end of two streams. Each message is one line of JSON, and calls may overlap.
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { Readable, Writable } from 'node:stream';
import * as z from 'zod';
import { Absent, messageOf } from '../../probes/errors.ts';
import type { Host } from '../../probes/host/host.ts';
import { hostFrom } from '../../probes/host/intercept.ts';
import { callHost } from '../../probes/host/io/call.ts';
import { type Settings, settingsSchema } from '../../probes/settings.ts';

/** The hidden command that answers. Its name and these messages must stay, because the two ends may differ in age. */
export const HOST_COMMAND = 'answer-host-calls';

const greeting = z.object({ settings: settingsSchema });
const call = z.object({ id: z.int(), method: z.string(), args: z.array(z.unknown()) });
const answer = z.object({
  id: z.int(),
  value: z.unknown().optional(),
  absent: z.string().optional(),
  error: z.string().optional(),
});

/** JSON on one line. Node 24's readline also ends a line at U+2028 and U+2029, which JSON leaves as they are. */
export const jsonLine = (message: object): string =>
  JSON.stringify(message).replaceAll('\u2028', '\\u2028').replaceAll('\u2029', '\\u2029');

const send = (stream: Writable, message: object): boolean => stream.write(`${jsonLine(message)}\n`);

/** Answers calls until `input` ends. */
export async function answerCalls(host: Host, settings: Settings, input: Readable, output: Writable): Promise<void> {
  send(output, { settings });
  const underWay: Promise<unknown>[] = [];
  for await (const line of createInterface({ input })) {
    const { id, method, args } = call.parse(JSON.parse(line));
    // JSON has turned each argument that was left out into null.
    const given = args.map((arg) => arg ?? undefined);
    underWay.push(
      callHost(host, method, given).then(
        (value) => send(output, { id, value }),
        (error: unknown) => send(output, { id, [error instanceof Absent ? 'absent' : 'error']: messageOf(error) }),
      ),
    );
  }
  await Promise.all(underWay);
}

/** Resolves once the far end has greeted. When its output ends, every call fails with the error that `ended` gives. */
export async function remoteHost(
  input: Readable,
  output: Writable,
  ended: Promise<Error>,
  signal: AbortSignal,
): Promise<{ host: Host; settings: Settings }> {
  const lines = createInterface({ input })[Symbol.asyncIterator]();
  async function next<T>(schema: z.ZodType<T>): Promise<T> {
    const line = await lines.next();
    if (line.done) throw await ended;
    try {
      return schema.parse(JSON.parse(line.value));
    } catch (cause) {
      throw new Error('its answer is not that of a nodenet agent', { cause });
    }
  }
  const { settings } = await next(greeting);

  const waiting = new Map<number, (given: z.infer<typeof answer>) => void>();
  async function listen(): Promise<never> {
    for (;;) {
      const given = await next(answer);
      waiting.get(given.id)?.(given);
      waiting.delete(given.id);
    }
  }
  const late = once(signal, 'abort').then((): never => {
    throw signal.reason;
  });
  const broken = Promise.race([listen(), late]);
  broken.catch(() => undefined);

  let count = 0;
  const host = hostFrom(async (method, args) => {
    const id = count++;
    const answered = new Promise<z.infer<typeof answer>>((resolve) => waiting.set(id, resolve));
    send(output, { id, method, args });
    const { value, absent, error } = await Promise.race([answered, broken]);
    if (absent !== undefined) throw new Absent(absent);
    if (error !== undefined) throw new Error(error);
    return value;
  });
  return { host, settings };
}
