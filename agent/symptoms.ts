import type { Check } from '../probes/check.ts';
import { camelCase } from './condition.ts';

export interface Match {
  check: Check;
  symptom: string;
}

/** Evens out what differs between two pastes of one error: case, quoting, escapes, wrapping and Go's old wording. */
function normalise(text: string): string {
  return text
    .toLowerCase()
    .replace(/\\+[nt]/g, ' ')
    .replace(/[\\"'`‘’“”]/g, '')
    .replace(/\s+/g, ' ')
    .replaceAll('getsockopt:', 'connect:');
}

/** What `…` may stand for. In a long paste, parts that lie far apart belong to different errors. */
const GAP = '.{0,200}?';

/** How many characters of `symptom` stand in `text`, if all its parts do and in order. */
function score(symptom: string, text: string): number {
  const parts = normalise(symptom).split('…');
  const pattern = parts.map((part) => part.trim().replace(/[^\w ]/g, '\\$&')).join(GAP);
  return new RegExp(pattern).test(text) ? parts.join('').length : 0;
}

/** The checks that explain an error, likeliest first: the more of the error a symptom accounts for, the likelier. */
export function matchSymptoms(error: string, checks: Check[]): Match[] {
  const text = normalise(error);
  // The reason of nodenet's own Node condition and Events names the check that found the fault.
  const reported = checks
    .map((check) => ({ check, symptom: camelCase(check.id), score: Number.MAX_SAFE_INTEGER }))
    .filter(({ symptom }) => new RegExp(`\\b${symptom}\\b`).test(error));
  return checks
    .flatMap((check) => check.symptoms.map((symptom) => ({ check, symptom, score: score(symptom, text) })))
    .concat(reported)
    .filter((match) => match.score > 0)
    .sort((a, b) => b.score - a.score)
    .filter((match, index, all) => all.findIndex(({ check }) => check === match.check) === index);
}
