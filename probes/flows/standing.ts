export const flowStatuses = ['proven', 'traced', 'fails', 'unknown'] as const;

/** How a needed flow fares, by the probes and the trace together. */
export interface FlowStanding {
  kind: string;
  from: string;
  to: string;
  address: string;
  status: (typeof flowStatuses)[number];
  reason?: string;
}
