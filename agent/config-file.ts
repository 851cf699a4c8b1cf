import { Document, isMap, isNode, isScalar, LineCounter, parseAllDocuments } from 'yaml';
import * as z from 'zod';
import { toDotPath } from 'zod/v4/core';
import { isAddress } from '../probes/address.ts';
import { BadInput, messageOf } from '../probes/errors.ts';
import { checks } from '../probes/registry.ts';
import { ownFlowSchema, serviceNameOf } from '../probes/settings.ts';
import { decodeText } from '../probes/text.ts';
import { flagValues, port } from './flags.ts';
import { readInput } from './input.ts';
import { didYouMean } from './nearest.ts';

const MAX_CONFIG_MIB = 1;
const MAX_LOOKUPS = 5;

const required = z.string('must be given, as text').trim().min(1, 'must not be empty');
const checkIds = checks.map(({ id }) => id);

/** An object whose unknown keys are answered with the nearest valid one. */
function section<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  return z.strictObject(shape, {
    error: (issue) =>
      issue.code === 'unrecognized_keys'
        ? `is not a known key${didYouMean(issue.keys[0] ?? '', Object.keys(shape))}`
        : 'must be a mapping of keys to values',
  });
}

const TIME = 'must be a date such as 2027-01-31, or a time with its zone such as 2027-01-31T08:00:00Z';
const silence = section({
  check: required.refine((id) => checkIds.includes(id), {
    error: ({ input }) => `is not a check${didYouMean(String(input), checkIds)}`,
  }),
  subject: required.optional(),
  reason: required,
  expires: z
    .union([z.iso.date(), z.iso.datetime({ offset: true })], TIME)
    .transform((time) => new Date(time).toISOString())
    .optional(),
});
export type Silence = z.infer<typeof silence>;

const { from, protocol } = ownFlowSchema.shape;
const flow = section({
  ...ownFlowSchema.shape,
  name: required.optional(),
  from: from.default('pod'),
  port: port.optional(),
  protocol: z.string('must be tcp or udp').toLowerCase().pipe(protocol.unwrap()).optional(),
})
  .refine((it) => it.port !== undefined || serviceNameOf(it.to) !== undefined, {
    path: ['port'],
    error: 'must be given, unless the flow goes to a Service',
  })
  .refine((it) => !isAddress(it.from) || ['pod', 'node'].includes(it.to), 'must have pod or node at one end')
  .transform((it) => (serviceNameOf(it.to) === undefined ? { ...it, protocol: it.protocol ?? 'tcp' } : it))
  .transform((it) => {
    const ports = it.port === undefined ? '' : ` port ${[it.port, it.protocol].filter(Boolean).join('/')}`;
    return { ...it, name: it.name ?? `${it.from} → ${it.to}${ports}` };
  });

// The flags that describe a node or its agent, and not one command line.
const settings = flagValues.pick({
  hostRoot: true,
  nodeName: true,
  nodeIp: true,
  apiServer: true,
  withoutRuntime: true,
  output: true,
  only: true,
  verbose: true,
  listen: true,
  listenNodeIp: true,
  interval: true,
  observeOnly: true,
  tokenFile: true,
  tlsCertFile: true,
  tlsKeyFile: true,
});
const list = <T>(item: z.ZodType<T>): z.ZodOptional<z.ZodNullable<z.ZodArray<z.ZodType<T>>>> =>
  z.array(item, 'must be a list').nullish();
const configFile = section({
  ...settings.shape,
  silences: list(silence),
  flows: list(flow),
  lookups: z
    .array(z.hostname('must be a host name such as example.com'), 'must be a list')
    .max(MAX_LOOKUPS, `must have at most ${MAX_LOOKUPS} names`)
    .nullish(),
});
export type ConfigFile = z.infer<typeof configFile>;

/** Where the key at the end of `path` is written, or the nearest thing around it that is. */
function offsetOf(document: Document, path: PropertyKey[]): number {
  const parent: unknown = document.getIn(path.slice(0, -1), true);
  const node = isMap(parent)
    ? parent.items.find(({ key }) => isScalar(key) && String(key.value) === path.at(-1))?.key
    : document.getIn(path, true);
  if (isNode(node) && node.range) return node.range[0];
  return path.length > 0 ? offsetOf(document, path.slice(0, -1)) : 0;
}

export async function readConfigFile(file: string): Promise<ConfigFile> {
  const lines = new LineCounter();
  const text = decodeText(await readInput(file, MAX_CONFIG_MIB));
  // A separator at the end leaves an empty document, which says nothing.
  const [document = new Document(), second] = parseAllDocuments(text, {
    lineCounter: lines,
    prettyErrors: false,
  }).filter(({ contents, errors }) => errors.length > 0 || !(isScalar(contents) && contents.value === null));
  const at = (offset: number): string => `${file}:${Math.max(1, lines.linePos(offset).line)}`;
  const [syntax] = document.errors;
  if (syntax) throw new BadInput(`${at(syntax.pos[0])}: not valid YAML: ${syntax.message}`);
  if (second) throw new BadInput(`${at(second.range[0])}: the file must hold one YAML document`);

  let content: unknown;
  try {
    content = document.toJS();
  } catch (cause) {
    throw new BadInput(`${file}: not valid YAML: ${messageOf(cause)}`, { cause });
  }
  const { data, error } = configFile.safeParse(content ?? {});
  if (data) return data;
  // A mistyped key also shows as a missing one, and is the more useful of the two.
  const issue = error.issues.find(({ code }) => code === 'unrecognized_keys') ?? error.issues[0];
  const path = [...(issue?.path ?? []), ...(issue?.code === 'unrecognized_keys' ? issue.keys.slice(0, 1) : [])];
  throw new BadInput(`${at(offsetOf(document, path))}: ${toDotPath(path) || 'the file'} ${issue?.message ?? ''}`);
}
