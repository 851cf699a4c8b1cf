import { open, realpath, rename, rm, stat, writeFile } from 'node:fs/promises';
import { gunzipSync, gzipSync } from 'node:zlib';
import * as z from 'zod';
import { toDotPath } from 'zod/v4/core';
import { BadInput, codeOf, reasonOf } from '../probes/errors.ts';
import { recording } from '../probes/host/recording.ts';
import { settingsSchema } from '../probes/settings.ts';
import { decodeText } from '../probes/text.ts';
import { readInput } from './input.ts';
import { output } from './terminal.ts';
import { version } from './version.ts';

const FORMAT = 'nodenet-snapshot';
const FORMAT_VERSION = 1;
const MAX_SNAPSHOT_MIB = 256;

const header = z.object({ format: z.literal(FORMAT), formatVersion: z.int().min(1), agentVersion: z.string() });

const content = z.object({
  settings: settingsSchema,
  recording: recording.refine(
    ({ main }) => z.object({ now: z.int().min(0).max(8e15) }).safeParse(main['clock()']?.value).success,
    { path: ['main', 'clock()'] },
  ),
});
export type Snapshot = z.infer<typeof content>;

const gunzipFailures: Record<string, string> = {
  Z_BUF_ERROR: 'is cut off: copy it again, or take a new one',
  ERR_BUFFER_TOO_LARGE: `unpacks to more than the limit of ${MAX_SNAPSHOT_MIB} MiB`,
};

function unpack(file: string, bytes: Buffer): Buffer {
  if (bytes.toString('hex', 0, 2) !== '1f8b') return bytes;
  try {
    return gunzipSync(bytes, { maxOutputLength: MAX_SNAPSHOT_MIB * 2 ** 20 });
  } catch (cause) {
    const why = gunzipFailures[codeOf(cause) ?? ''] ?? 'is damaged, as happens when `kubectl exec` is given -t';
    throw new BadInput(`the snapshot ${file} ${why}`, { cause });
  }
}

/** Takes the gzipped file, or the JSON inside it. */
export async function readSnapshot(file: string): Promise<Snapshot> {
  const text = decodeText(unpack(file, await readInput(file, MAX_SNAPSHOT_MIB)));
  if (text.trim() === '') throw new BadInput(`the snapshot ${file} is empty`);
  let document: unknown;
  try {
    document = JSON.parse(text);
  } catch (cause) {
    const ours = text.slice(0, 200).includes(FORMAT);
    throw new BadInput(ours ? `the snapshot ${file} is cut off or damaged` : `${file} is not a nodenet snapshot`, {
      cause,
    });
  }
  const found = header.safeParse(document).data;
  if (!found) throw new BadInput(`${file} is not a nodenet snapshot`);
  if (found.formatVersion > FORMAT_VERSION) {
    throw new BadInput(
      `the snapshot ${file} has format ${found.formatVersion}, newer than this nodenet reads (${FORMAT_VERSION}): ` +
        `upgrade to ${found.agentVersion} or later`,
    );
  }
  const { data, error } = content.safeParse(document);
  if (error) throw new BadInput(`the snapshot ${file} is damaged at ${toDotPath(error.issues[0]?.path ?? [])}`);
  return data;
}

async function replaceFile(file: string, bytes: Buffer): Promise<void> {
  // Renaming would put a plain file in the place of a device or a pipe.
  const existing = await stat(file).catch(() => undefined);
  if (existing && !existing.isFile()) return writeFile(file, bytes);

  const target = existing ? await realpath(file) : file;
  const draft = `${target}.${process.pid}.part`;
  const handle = await open(draft, 'wx', 0o600);
  try {
    await handle.writeFile(bytes);
    await handle.sync();
    await rename(draft, target);
  } finally {
    await handle.close();
    await rm(draft, { force: true });
  }
}

/** `-` is standard output. A file is either replaced whole or left as it was. */
export async function writeSnapshot(file: string, snapshot: Snapshot): Promise<void> {
  const json = Buffer.from(
    JSON.stringify({ format: FORMAT, formatVersion: FORMAT_VERSION, agentVersion: version, ...snapshot }),
  );
  if (json.length > MAX_SNAPSHOT_MIB * 2 ** 20) {
    throw new BadInput(`this node's state is larger than a snapshot's limit of ${MAX_SNAPSHOT_MIB} MiB`);
  }
  const bytes = gzipSync(json);
  if (file === '-') {
    output(bytes);
    return;
  }
  await replaceFile(file, bytes).catch((cause: unknown) => {
    throw new BadInput(`cannot write ${file}: ${reasonOf(cause)}`, { cause });
  });
}
