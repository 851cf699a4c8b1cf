import * as z from 'zod';
import { isAddress } from './address.ts';

const END = 'must be pod, node or an IP address';
const end = z.string(END).refine((text) => ['pod', 'node'].includes(text) || isAddress(text), END);

/** A connection that the operator needs, traced like the built-in flows. */
export const ownFlowSchema = z.object({
  name: z.string(),
  from: end,
  to: end,
  port: z.int(),
  protocol: z.enum(['tcp', 'udp'], 'must be tcp or udp'),
});
export type OwnFlow = z.infer<typeof ownFlowSchema>;

/** What the operator told the agent about this node. Snapshots hold it in this shape. */
export const settingsSchema = z
  .object({
    nodeName: z.string(),
    nodeIp: z.string(),
    /** The agent has no right to the container runtime's socket, so checks that need it are skipped. */
    withoutRuntime: z.boolean(),
    flows: z.array(ownFlowSchema),
  })
  .partial();
export type Settings = z.infer<typeof settingsSchema>;
