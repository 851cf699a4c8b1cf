import * as z from 'zod';
import { codeOf, messageOf } from '../../probes/errors.ts';
import { CONDITION_EXPIRY_SECONDS, statusOf } from '../condition.ts';
import { type Report, reportSchema, type Status, statuses } from '../report.ts';
import type { AgentPod, ListedNode } from './inventory.ts';
import type { ProxyGet } from './kubectl.ts';

export type Contact =
  | { agent: 'answered' | 'stale'; report: Report; reason?: string }
  | { agent: 'unreachable' | 'absent'; report?: undefined; reason: string };

export type NodeView = Contact & {
  name: string;
  status: Status;
  /** `namespace/name` of its agent. */
  pod?: string;
  condition?: ListedNode['condition'] & { stale: boolean };
};

const complaint = z.union([z.object({ message: z.string() }), z.object({ error: z.string() })]);

function complaintIn(body: string): string {
  try {
    const parsed = complaint.parse(JSON.parse(body));
    return 'message' in parsed ? parsed.message : parsed.error;
  } catch {
    return body.trim().slice(0, 200);
  }
}

/** What one node's agent answered, or why it did not. */
export interface Asked<T> {
  name: string;
  answer?: T;
  reason?: string;
}

export interface Question<T> {
  /** With its query: `history?since=60s`. */
  route: string;
  schema: z.ZodType<T>;
}

export async function askFor<T>(
  { route, schema }: Question<T>,
  pod: AgentPod | undefined,
  get: ProxyGet,
  seconds: number,
  token?: string,
): Promise<{ answer: T; reason?: undefined } | { answer?: undefined; reason: string }> {
  if (!pod) return { reason: 'no nodenet pod is on this node' };
  if (pod.phase !== 'Running') return { reason: `its pod is ${pod.phase}` };
  try {
    const { status, body } = await get(
      pod.path + route,
      token === undefined ? {} : { 'x-nodenet-token': token },
      seconds,
    );
    const refusal =
      token === undefined ? 'it wants a token: pass --token-file' : 'it refuses the token in --token-file';
    if (status === 401) return { reason: refusal };
    if (status === 404 && complaintIn(body).startsWith('try /')) return { reason: 'its agent is of an older release' };
    if (status !== 200) return { reason: complaintIn(body) || `status ${status}` };
    return { answer: schema.parse(JSON.parse(body)) };
  } catch (error) {
    const garbled = error instanceof SyntaxError || error instanceof z.ZodError;
    if (['ABORT_ERR', 'ECONNRESET'].includes(codeOf(error) ?? '')) return { reason: `no answer in ${seconds} s` };
    return { reason: garbled ? 'its answer is not a nodenet report' : messageOf(error) };
  }
}

export async function askAgent(
  pod: AgentPod | undefined,
  get: ProxyGet,
  seconds: number,
  token?: string,
): Promise<Contact> {
  const { answer: report, reason } = await askFor(
    { route: 'findings', schema: reportSchema },
    pod,
    get,
    seconds,
    token,
  );
  if (!report) return { agent: pod ? 'unreachable' : 'absent', reason };
  return report.stale
    ? { agent: 'stale', report, reason: `its last cycle was at ${report.checkedAt}` }
    : { agent: 'answered', report };
}

/** A node is healthy only on its agent's own fresh word. Without that, a fresh condition can still say that it is not. */
export function viewOf(node: ListedNode, pod: AgentPod | undefined, contact: Contact, now: number): NodeView {
  const age = (now - Date.parse(node.condition?.lastHeartbeatTime ?? '')) / 1000;
  const condition = node.condition && { ...node.condition, stale: !(age < CONDITION_EXPIRY_SECONDS) };
  const told = contact.report?.status ?? (condition && !condition.stale ? statusOf(condition) : 'unknown');
  const status = told === 'ok' && contact.agent !== 'answered' ? 'unknown' : told;
  return { name: node.name, status, ...contact, pod: pod && `${pod.namespace}/${pod.name}`, condition };
}

export const worstFirst = (a: { status: Status }, b: { status: Status }): number =>
  statuses.indexOf(a.status) - statuses.indexOf(b.status);
