import { withPort } from '../../probes/address.ts';
import type { Check } from '../../probes/check.ts';
import { BadInput } from '../../probes/errors.ts';
import { checks } from '../../probes/registry.ts';
import { decodeText } from '../../probes/text.ts';
import { type ErrorReading, readError, whyCommand } from '../explain/read-error.ts';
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

function nextSteps(matches: Match[], why: string | undefined, node = ''): string[] {
  const only = matches.length > 0 ? ` --only ${matches.map(({ check }) => check.id).join()}` : '';
  return [
    '',
    'Next, find the node and the cause:',
    ...block('this path', why === undefined ? [] : [why], colour.bold),
    ...block('anywhere', [`nodenet cluster ${node}`.trim()], colour.bold),
    ...block('on a node', [`nodenet check${only}`], colour.bold),
  ];
}

function readingText({ class: kind, meaning, host, port, protocol, name }: ErrorReading): string[] {
  const to = host !== undefined && port !== undefined ? `${withPort(host, port)}/${protocol}` : host;
  return [
    `The error's class is ${colour.bold(kind)}.`,
    ...block('name', name === undefined ? [] : [name]),
    ...block('to', to === undefined ? [] : [to]),
    ...block('means', [meaning]),
    '',
  ];
}

const NO_MATCH = 'No check is known to explain this error. It may still have a cause that a check finds.';

/** What nodenet prints that is neither an error nor the id of a check. */
const ownWords: [RegExp, string][] = [
  [/^preflight\.[a-z]+$/, 'This is a finding of `nodenet check --preflight`. docs/changes.md lists them.'],
  [
    /^(service\.[a-z-]+|policy\.denied|pod\.not-running|connection\.unexplained)$/,
    'This is a cause that `nodenet why` names. docs/why.md lists them.',
  ],
  [/\bCheckErred\b/, 'nodenet found no fault on that node, but a check could not look. The message names the check.'],
  [/\bNoProblemFound\b/, 'nodenet found no fault on that node.'],
];

function errorText(text: string, reading: ErrorReading | undefined, matches: Match[]): string[] {
  const ids = checks.map(({ id }) => id);
  const own = ownWords.find(([pattern]) => pattern.test(text))?.[1];
  if (matches.length === 0 && /^[a-z]+\.[a-z-]+$/.test(text))
    return [own ?? `${text} is not a check${didYouMean(text, ids)}`];
  const entries = matches.flatMap(({ check, symptom }) => ['', heading(check), ...block('matched', [symptom])]);
  // This is how `kubectl describe node` starts.
  const node = /^Name: +([a-z\d.-]+)\s+Roles:/m.exec(text)?.[1];
  return [
    ...(reading ? readingText(reading) : []),
    ...(matches.length > 0
      ? ['Checks that explain this error, likeliest first:', ...entries]
      : [(!reading && own) || NO_MATCH]),
    ...nextSteps(matches, reading && whyCommand(reading), node),
  ];
}

export async function explain(words: string[], { output }: Options): Promise<number> {
  const piped = words.join() === '-' || (words.length === 0 && !process.stdin.isTTY);
  const given = piped ? decodeText(await readInput('-', MAX_TEXT_MIB)) : words.join(' ');
  // Text that is copied from a web page or a chat has no-break spaces.
  const text = given.replaceAll('\u00a0', ' ').trim();
  if (text === '') throw new BadInput("explain needs a check's id, an area, or an error's text");

  const named = checks.filter(({ id }) => id === text || id.startsWith(`${text}.`));
  const matches = named.length > 0 ? [] : matchSymptoms(text, checks);
  const reading = named.length > 0 ? undefined : readError(text);
  if (output === 'json') {
    const found = [...named, ...matches.map(({ check, symptom }) => ({ ...check, matched: symptom }))];
    print(toJson({ checks: found, error: reading && { ...reading, next: whyCommand(reading) } }));
  } else if (named.length > 0) {
    print(named.flatMap((check) => (check.id === text ? pageText(check) : [heading(check)])));
  } else print(errorText(text, reading, matches));
  return reading || named.length + matches.length > 0 ? 0 : 1;
}
