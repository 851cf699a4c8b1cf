import { getSystemErrorMap } from 'node:util';

/** What was asked for does not apply to this machine, or comes from an optional source that it lacks. */
export class Absent extends Error {
  override name = 'Absent';
}

/** A flag, file or archive that the user gave cannot be used. The message names the cause. */
export class BadInput extends Error {
  override name = 'BadInput';
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The `code` of a system error, such as ENOENT. */
export function codeOf(error: unknown): string | undefined {
  return error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}

/** The system's own words for an error, without the path that Node adds. */
export function reasonOf(error: unknown): string {
  const errno = error instanceof Error && 'errno' in error ? Number(error.errno) : 0;
  return getSystemErrorMap().get(errno)?.[1] ?? messageOf(error);
}

/**
 * A snapshot does not hold what was asked for, because an older release took it. This is no failure: a check that needs
 * the answer is skipped. Code that older checks share must go on without it, by `recordedOr`.
 */
export class NotRecorded extends Absent {}

/** Returns `fallback` where a snapshot lacks the answer. Choose the value with which older releases' results stay. */
export async function recordedOr<T, F>(answer: Promise<T>, fallback: F): Promise<T | F> {
  return answer.catch((error: unknown) => {
    if (error instanceof NotRecorded) return fallback;
    throw error;
  });
}
