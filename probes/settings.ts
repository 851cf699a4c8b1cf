import * as z from 'zod';
import { isAddress } from './address.ts';

/** `svc/shop/web` gives `shop/web`. */
export const serviceNameOf = (end: string): string | undefined => /^svc\/([a-z\d-]+\/[a-z\d-]+)$/.exec(end)?.[1];

const isEnd = (text: string): boolean => ['pod', 'node'].includes(text) || isAddress(text);
const FROM = 'must be pod, node or an IP address';
const TO = `${FROM}, or a Service as svc/NAMESPACE/NAME`;

/** A connection that the operator needs, traced like the built-in flows. */
export const ownFlowSchema = z.object({
  name: z.string(),
  from: z.string(FROM).refine(isEnd, FROM),
  to: z.string(TO).refine((text) => isEnd(text) || serviceNameOf(text) !== undefined, TO),
  /** A flow to a Service may leave out both, and then stands for each of the Service's ports. */
  port: z.int().optional(),
  protocol: z.enum(['tcp', 'udp'], 'must be tcp or udp').optional(),
});
export type OwnFlow = z.infer<typeof ownFlowSchema>;

/** What the operator told the agent about this node. Snapshots hold it in this shape. */
export const settingsSchema = z
  .object({
    nodeName: z.string(),
    nodeIp: z.string(),
    /** The agent has no right to the container runtime's socket, so checks that need it are skipped. */
    withoutRuntime: z.boolean(),
    /** The port on which the agent serves. */
    agentPort: z.int(),
    flows: z.array(ownFlowSchema),
    /** Outside names that the cluster DNS must resolve. */
    lookups: z.array(z.string()),
  })
  .partial();
export type Settings = z.infer<typeof settingsSchema>;
