import * as z from 'zod';
import type { ApiClient } from '../../probes/host/api/client.ts';
import { stopwatch } from '../../probes/host/io/clock.ts';
import { camelCase, CONDITION_TYPE, HEARTBEAT_SECONDS, type Verdict, verdictOf } from '../condition.ts';
import type { Change } from '../ledger.ts';
import { counts, type Report, timestamp } from '../report.ts';
import { printable } from '../terminal.ts';

const EVENT_BURST = 10;
const SECONDS_PER_EVENT = 60;
const MAX_WAITING_EVENTS = 25;
const MAX_EVENT_LENGTH = 1024;

const anything = z.unknown();
const nodeObject = z.object({
  metadata: z.object({ uid: z.string() }),
  status: z.object({ conditions: z.array(z.object({ type: z.string(), status: z.string() })).default([]) }),
});
type NodeObject = z.infer<typeof nodeObject>;

/** Sends the verdict outbound, which still works when a firewall has closed the agent's port. */
export class Publisher {
  readonly #api: Pick<ApiClient, 'call'>;
  readonly #uptime: () => number;
  #node: NodeObject | undefined;
  #written: { verdict: Verdict; at: number } | undefined;
  #waiting: (Change & { at: string })[] = [];
  /** The findings whose appearance was told, and whose end is therefore owed. */
  readonly #told = new Set<string>();
  #allowance = { events: EVENT_BURST, at: 0 };

  constructor(api: Pick<ApiClient, 'call'>, uptime = stopwatch()) {
    this.#api = api;
    this.#uptime = uptime;
  }

  /** Events wait for the API server, and for their turn under the rate limit. Past a point the oldest are dropped. */
  note(changes: Change[]): void {
    for (const change of changes) {
      const { id } = change.finding;
      if (change.kind === 'appeared' && counts(change.finding)) this.#told.add(id);
      else if (change.kind === 'appeared' || !this.#told.delete(id)) continue;
      this.#waiting.push({ ...change, at: timestamp(Date.now()) });
    }
    this.#waiting = this.#waiting.slice(-MAX_WAITING_EVENTS);
  }

  /** Writes on a change, and as a heartbeat. */
  async writeCondition(report: Report): Promise<void> {
    const verdict = verdictOf(report);
    const unchanged = JSON.stringify(verdict) === JSON.stringify(this.#written?.verdict);
    if (unchanged && this.#uptime() - (this.#written?.at ?? 0) < HEARTBEAT_SECONDS) return;

    // A write that fails may still have landed, so until one succeeds nothing is known.
    this.#written = undefined;
    const path = `/api/v1/nodes/${encodeURIComponent(report.node)}`;
    const node = this.#node ?? (await this.#api.call({ path }, nodeObject));
    this.#node = undefined;
    const now = timestamp(Date.now());
    const held = node.status.conditions.some(
      ({ type, status }) => type === CONDITION_TYPE && status === verdict.status,
    );
    const condition = {
      type: CONDITION_TYPE,
      ...verdict,
      lastHeartbeatTime: now,
      ...(!held && { lastTransitionTime: now }),
    };
    const body = { status: { conditions: [condition] } };
    this.#node = await this.#api.call({ method: 'PATCH', path: `${path}/status`, body }, nodeObject);
    this.#written = { verdict, at: this.#uptime() };
  }

  async writeEvents(nodeName: string): Promise<void> {
    const now = this.#uptime();
    const events = Math.min(EVENT_BURST, this.#allowance.events + (now - this.#allowance.at) / SECONDS_PER_EVENT);
    this.#allowance = { events, at: now };
    const uid = this.#node?.metadata.uid;
    if (uid === undefined) return;

    for (const { kind, finding, at } of this.#waiting.slice(0, Math.floor(events))) {
      this.#allowance.events--;
      const appeared = kind === 'appeared';
      const body = {
        metadata: { generateName: `${nodeName}.nodenet-` },
        involvedObject: { apiVersion: 'v1', kind: 'Node', name: nodeName, uid },
        type: appeared ? 'Warning' : 'Normal',
        reason: camelCase(finding.check) + (appeared ? '' : 'Cleared'),
        message: `${appeared ? '' : 'Cleared: '}${printable(finding.summary)}`.slice(0, MAX_EVENT_LENGTH),
        source: { component: 'nodenet', host: nodeName },
        ...{ firstTimestamp: at, lastTimestamp: at, count: 1 },
      };
      await this.#api.call({ method: 'POST', path: '/api/v1/namespaces/default/events', body }, anything);
      this.#waiting.shift();
    }
  }
}
