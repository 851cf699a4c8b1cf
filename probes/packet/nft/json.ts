// nft's JSON is an open-ended tree of one-key objects. These read it without trusting its shape.

function isRecord(json: unknown): json is Record<string, unknown> {
  return typeof json === 'object' && json !== null && !Array.isArray(json);
}

export function isList(json: unknown): json is unknown[] {
  return Array.isArray(json);
}

export function member(json: unknown, key: string): unknown {
  return isRecord(json) && Object.hasOwn(json, key) ? json[key] : undefined;
}

export function membersOf(json: unknown): [string, unknown][] {
  return isRecord(json) ? Object.entries(json) : [];
}

/** `{ "jump": { "target": "x" } }` gives `['jump', { target: 'x' }]`. */
export function tagged(json: unknown): [tag: string, body: unknown] {
  return membersOf(json)[0] ?? ['', undefined];
}

export function textIn(json: unknown, key: string): string | undefined {
  const value = member(json, key);
  return typeof value === 'string' ? value : undefined;
}

export function numberIn(json: unknown, key: string): number | undefined {
  const value = member(json, key);
  return typeof value === 'number' && Number.isInteger(value) ? value : undefined;
}

/** nft prints a list of one as the item itself. */
export function listOf(json: unknown): unknown[] {
  if (json === undefined || json === null) return [];
  return isList(json) ? json : [json];
}

/** A set's element without its comment, timeout or counter. */
export function bare(element: unknown): unknown {
  return member(member(element, 'elem'), 'val') ?? element;
}

/** Every value below `json`, itself included. */
export function* descendants(json: unknown): Generator {
  yield json;
  for (const child of isList(json) ? json : membersOf(json).map(([, value]) => value)) yield* descendants(child);
}
