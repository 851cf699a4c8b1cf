export const severities = ['critical', 'warning', 'info'] as const;

/** critical: broken now. warning: will break, or is likely broken. info: never counts toward a status. */
export type Severity = (typeof severities)[number];

export interface Evidence {
  source: string;
  text: string;
}

/** Every list holds shell lines for root on the node. */
export interface Remedy {
  text: string;
  /** Fixes it now. */
  commands?: string[];
  /** Keeps it fixed after a reboot or a reload. */
  persist?: string[];
  undo?: string[];
}

/** Names the findings of a check, or one of them. */
export interface Cause {
  check: string;
  subject?: string;
}

/** What a check reports. The agent adds the id, the check and the time to make it a finding. */
export interface Problem {
  /** The rule, file, sysctl or image at fault. It makes the id, so it holds no position, counter or time. */
  subject: string;
  severity: Severity;
  summary: string;
  impact: string[];
  evidence: Evidence[];
  remedy: Remedy;
  /** The steps of a packet on its way to the fault. */
  path?: Evidence[];
  /** Findings that would explain this one. The first that the report holds becomes `causedBy`. */
  explainedBy?: Cause[];
  /** Another fault stops the same traffic first, so this one is ranked after it. */
  waiting?: boolean;
  /** It rests on a live probe, so the agent waits to see that it lasts. */
  probed?: boolean;
}
