import type { Check } from '../../probes/check.ts';
import { BadInput } from '../../probes/errors.ts';
import { checks } from '../../probes/registry.ts';
import { decodeText } from '../../probes/text.ts';
import { readInput } from '../input.ts';
import { didYouMean } from '../nearest.ts';
import type { Options } from '../options.ts';
import { block } from '../render/text.ts';
import { type Match, matchSymptoms } from '../symptoms.ts';
import { colour, print, toJson } from '../terminal.ts';

const MAX_TEXT_MIB = 16;

const heading = ({ id, title }: Check): string => `${colour.bold(id)}: ${title}`;

function pageText(check: Check): string[] {
  return [heading(check), '', check.about, '', ...block('errors', check.symptoms), ...block('quiet on', check.quietOn)];
}

function nextSteps(matches: Match[]): string[] {
  const only = matches.length > 0 ? ` --only ${matches.map(({ check }) => check.id).join()}` : '';
  return [
    '',
    'Next, find the node and the cause:',
    ...block('anywhere', ['nodenet cluster'], colour.bold),
    ...block('on a node', [`nodenet check${only}`], colour.bold),
  ];
}

function matchesText(matches: Match[], text: string): string[] {
  const ids = checks.map(({ id }) => id);
  if (matches.length > 0) {
    const entries = matches.flatMap(({ check, symptom }) => ['', heading(check), ...block('matched', [symptom])]);
    return ['Checks that explain this error, likeliest first:', ...entries, ...nextSteps(matches)];
  }
  if (/^[a-z]+\.[a-z-]+$/.test(text)) return [`${text} is not a check${didYouMean(text, ids)}`];
  return ['No check is known to explain this error. It may still have a cause that a check finds.', ...nextSteps([])];
}

export async function explain(words: string[], { output }: Options): Promise<number> {
  const piped = words.join() === '-' || (words.length === 0 && !process.stdin.isTTY);
  const text = (piped ? decodeText(await readInput('-', MAX_TEXT_MIB)) : words.join(' ')).trim();
  if (text === '') throw new BadInput("explain needs a check's id, an area, or an error's text");

  const named = checks.filter(({ id }) => id === text || id.startsWith(`${text}.`));
  const matches = named.length > 0 ? [] : matchSymptoms(text, checks);
  if (output === 'json') {
    print(toJson({ checks: [...named, ...matches.map(({ check, symptom }) => ({ ...check, matched: symptom }))] }));
  } else if (named.length > 0) {
    print(named.flatMap((check) => (check.id === text ? pageText(check) : [heading(check)])));
  } else print(matchesText(matches, text));
  return named.length + matches.length > 0 ? 0 : 1;
}
