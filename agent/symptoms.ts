import type { Check } from '../probes/check.ts';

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

/** How many characters of `symptom` stand in `text`, if all its parts do and in order. */
function score(symptom: string, text: string): number {
  const parts = normalise(symptom).split('…');
  let position = 0;
  for (const part of parts) {
    const found = text.indexOf(part.trim(), position);
    if (found < 0) return 0;
    position = found + part.trim().length;
  }
  return parts.join('').length;
}

/** The checks that explain an error, likeliest first: the more of the error a symptom accounts for, the likelier. */
export function matchSymptoms(error: string, checks: Check[]): Match[] {
  const text = normalise(error);
  return checks
    .flatMap((check) => check.symptoms.map((symptom) => ({ check, symptom, score: score(symptom, text) })))
    .filter((match) => match.score > 0)
    .sort((a, b) => b.score - a.score)
    .filter((match, index, all) => all.findIndex(({ check }) => check === match.check) === index);
}
