// iptables prints a comment or a log prefix between quotation marks just as it was given, line breaks included. Such a
// text could end its rule early, or pose as another rule or as the end of the table.

const [QUOTE, BACKSLASH, SPACE, LF, CR] = Buffer.from('"\\ \n\r');
/** The first byte of U+2028 and U+2029, which end a line in JavaScript. */
const SEPARATOR = 0xe2;
/** A comment holds 255 bytes, each of which may be escaped. */
const MAX_BYTES = 512;
/** A quotation mark can also be part of an interface's or a chain's name, where it opens nothing. */
const TAKES_TEXT = /--[\w-]*(comment|prefix|string|path|name|id) $/;

/** iptables doubles every backslash of the text, so these cannot be mistaken. */
export const lineBreaks = new Map([
  ['n', '\n'],
  ['r', '\r'],
  ['L', '\u2028'],
  ['P', '\u2029'],
]);
const escapes = new Map([...lineBreaks].map(([letter, it]) => [Buffer.from(it).toString('latin1'), `\\${letter}`]));

const BLOCK_BYTES = 2 ** 16;

/** On the dump of a large node, this takes a quarter of the time of a walk over its bytes. */
function mayHoldBreak(dump: Buffer): boolean {
  for (let at = 0; at < dump.length; at += BLOCK_BYTES)
    if (/ "[^"\n\r\xe2\\]*[\n\r\xe2\\]/.test(dump.toString('latin1', at, at + BLOCK_BYTES + MAX_BYTES))) return true;
  return false;
}

/** Returns the rules with every line break inside quotation marks escaped. A dump that has none is not copied. */
export function oneLineEach(dump: Buffer): Buffer {
  if (!mayHoldBreak(dump)) return dump;
  const parts: Buffer[] = [];
  let copied = 0;
  for (let open = 0; open < dump.length; open++) {
    if (dump[open] !== QUOTE || dump[open - 1] !== SPACE) continue;
    let [close, breaks] = [open + 1, false];
    for (const end = Math.min(open + MAX_BYTES, dump.length); close < end; close++) {
      const byte = dump[close];
      if (byte === QUOTE) break;
      if (byte === BACKSLASH) close++;
      else if (byte === LF || byte === CR || byte === SEPARATOR) breaks = true;
    }
    const next = dump[close + 1];
    if (dump[close] !== QUOTE || !(next === SPACE || next === LF || next === CR || next === undefined)) continue;
    if (breaks) {
      if (!TAKES_TEXT.test(dump.toString('latin1', Math.max(0, open - 40), open))) continue;
      const text = dump
        .toString('latin1', open, close)
        .replace(/[\n\r]|\xe2\x80[\xa8\xa9]/g, (it) => escapes.get(it) ?? it);
      parts.push(dump.subarray(copied, open), Buffer.from(text, 'latin1'));
      copied = close;
    }
    open = close;
  }
  return parts.length === 0 ? dump : Buffer.concat([...parts, dump.subarray(copied)]);
}
