import { stripVTControlCharacters } from 'node:util';

const MAX_READ = 8000;
const MAX_SHOWN = 700;
const HIDDEN = '[hidden]';

const secretName = String.raw`[\w.-]*(?:passw(?:or)?d|pwd|passphrase|secret|token|credentials?|psk|key|auth(?:orization)?)`;
const value = String.raw`(?:(?:bearer|basic) +)?(?:\\*"[^"]*"?|'[^']*'?|[^\s,;]+)`;

/** In this order: a later pattern must not see half of what an earlier one hides whole. */
const patterns: [RegExp, string][] = [
  [/-----BEGIN [\s\S]*/g, HIDDEN],
  // Multus and other plugins print their whole config with an error, as JSON or as a list of bytes.
  [/\{\s*\\*"[\s\S]*?(?:\}(?![\s\S]*\})|$)/g, '{…}'],
  [/\[(?:\d{1,3}[ ,]+){8,}[\d ]*\]?/g, '[…]'],
  [/(\/\/)[^\s/]*@/g, `$1${HIDDEN}@`],
  [/(?<![\w.%-])[\w.%-]+:(?!\/\/)[^\s@/]+@(?!sha\d)/g, `${HIDDEN}@`],
  [/(:\/\/[^\s?"]*\?)[^\s"]+/g, `$1${HIDDEN}`],
  // runc prints a variable that it refuses, with its value.
  [/(environment variable:? \\*"[^="]*=)[\s\S]*/g, `$1${HIDDEN}`],
  [new RegExp(String.raw`(?<![\w.-])(${secretName}\\*"?\s*=\s*|--${secretName} +)${value}`, 'gi'), `$1${HIDDEN}`],
  // After a colon, these words go on with the sentence: "failed to read token: no such file".
  [
    new RegExp(
      String.raw`(?<![\w.-])(${secretName}\\*"?: *)(?! |(?:open|read|stat|no|not|failed|cannot|unable|invalid) )${value}`,
      'gi',
    ),
    `$1${HIDDEN}`,
  ],
  [/\b(bearer|basic) +[\w+/=.~-]{8,}/gi, `$1 ${HIDDEN}`],
  [/\beyJ[\w-]+\.[\w.-]+|\b[a-z0-9]{6}\.(?=[a-z]*\d)[a-z0-9]{16}\b/g, HIDDEN],
  // Long runs of letters and digits are keys, or ids that differ with each attempt.
  [/(?<![\w+])(?=[\w+]*\d)[A-Za-z0-9+]{24,}[\w+/=-]*/g, '…'],
];

/** Returns another program's error text as one short line, without the parts that can hold a secret. */
export function redact(text: string): string {
  const plain = stripVTControlCharacters(text.slice(0, MAX_READ));
  const safe = patterns.reduce((left, [pattern, shown]) => left.replace(pattern, shown), plain);
  const line = safe.replace(/[\s\p{Cc}]+/gu, ' ').trim();
  // The cause comes last, behind the words of each layer that passed it on.
  return line.length > MAX_SHOWN ? `${line.slice(0, MAX_SHOWN / 4)} … ${line.slice((-MAX_SHOWN * 3) / 4)}` : line;
}
