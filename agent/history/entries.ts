import * as z from 'zod';
import { severities } from '../../probes/finding.ts';

const time = z.iso.datetime();

const change = z.object({
  kind: z.literal('changed'),
  at: time,
  section: z.string().describe('What changed: firewall rules, routes, links, sysctls and so on'),
  lines: z.array(z.string()).describe('Each starts with "+ " or "- "'),
  more: z.int().optional().describe('How many more lines changed'),
  by: z.string().optional().describe('The process, where the kernel named it'),
});

const findingEvent = z.object({
  kind: z.enum(['appeared', 'cleared']),
  at: time,
  id: z.string(),
  check: z.string(),
  severity: z.enum(severities),
  subject: z.string(),
  summary: z.string(),
  silenced: z.boolean().optional(),
  after: z.array(change).optional().describe('What changed just before it appeared'),
});

/** The answer to GET /history. */
export const historySchema = z.object({
  schemaVersion: z.literal(1),
  node: z.string(),
  knownSince: time.describe('Nothing is known of the time before: the agent had not started, or has forgotten it'),
  notice: z.string().optional().describe('Why changes are seen only at the interval'),
  entries: z.array(z.union([change, findingEvent])).describe('Oldest first'),
});

/** The answer to GET /settings. */
export const settingsSchema = z.object({
  schemaVersion: z.literal(1),
  node: z.string(),
  sections: z.array(z.object({ name: z.string(), lines: z.array(z.string()), error: z.string().optional() })),
});

export type NodeHistory = z.infer<typeof historySchema>;
export type HistoryEntry = NodeHistory['entries'][number];
export type ChangeEntry = z.infer<typeof change>;
export type NodeSettings = z.infer<typeof settingsSchema>;

/** `firewall rules changed by nft (pid 812)` */
export const changeTitle = ({ section, by }: ChangeEntry): string => `${section} changed${by ? ` by ${by}` : ''}`;

export const changeLines = ({ lines, more }: ChangeEntry): string[] => [
  ...lines,
  ...(more ? [`and ${more} more`] : []),
];
