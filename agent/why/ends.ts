// The two ends of a connection, as they are typed.
import { canonical, isAddress } from '../../probes/address.ts';
import { BadInput } from '../../probes/errors.ts';
import { didYouMean } from '../nearest.ts';

export type End =
  | { kind: 'pod'; namespace: string | undefined; name: string }
  | { kind: 'svc'; namespace: string | undefined; name: string }
  | { kind: 'node'; name: string }
  | { kind: 'ip'; address: string };

/** A port is a number, or a name that the pod or the Service gives it. */
export type Destination = End & { port: number | string | undefined };

/** The spellings that kubectl takes. */
const kinds = new Map<string, 'pod' | 'svc' | 'node'>([
  ...['pod', 'pods', 'po'].map((word) => [word, 'pod'] as const),
  ...['svc', 'service', 'services'].map((word) => [word, 'svc'] as const),
  ...['node', 'nodes', 'no'].map((word) => [word, 'node'] as const),
]);

const NAME = /^[a-z0-9][a-z0-9.-]*$/;
const forms = {
  FROM: 'pod/NAME, node/NAME or an IP address',
  TO: 'pod/NAME:PORT, svc/NAME[:PORT], node/NAME:PORT or IP:PORT',
};

function endOf(text: string, role: keyof typeof forms, typed: string): End {
  if (isAddress(text)) return { kind: 'ip', address: canonical(text) };
  const [word = '', ...names] = text.toLowerCase().split('/');
  const kind = kinds.get(word);
  const [name, namespace] = names.toReversed();
  if (kind && name && names.every((it) => NAME.test(it)) && names.length <= (kind === 'node' ? 1 : 2))
    return kind === 'node' ? { kind, name } : { kind, namespace, name };
  const guesses = kind || !NAME.test(name ?? '') ? [] : ['pod', 'svc', 'node'].map((it) => [it, ...names].join('/'));
  throw new BadInput(`${role} must be ${forms[role]}, not ${JSON.stringify(typed)}${didYouMean(text, guesses)}`);
}

export function parseSource(typed: string): End {
  const end = endOf(typed.trim(), 'FROM', typed);
  if (end.kind === 'svc') throw new BadInput(`a Service opens no connections: FROM must be ${forms.FROM}`);
  return end;
}

export function parseDestination(typed: string): Destination {
  const text = typed.trim();
  const [, bracketed, plain, port] = /^(?:\[(.+)\]|([^:]+))(?::([^:]+))?$/.exec(text) ?? [];
  const end = endOf(bracketed ?? plain ?? text, 'TO', typed);
  if (port === undefined) {
    if (end.kind === 'svc') return { ...end, port };
    const example = end.kind === 'ip' && end.address.includes(':') ? `[${end.address}]` : text;
    throw new BadInput(`TO needs a port, as in ${example}:80`);
  }
  const isNumber = /^\d+$/.test(port);
  if (isNumber && Number(port) >= 1 && Number(port) <= 65535) return { ...end, port: Number(port) };
  if (!isNumber && NAME.test(port) && (end.kind === 'pod' || end.kind === 'svc')) return { ...end, port };
  throw new BadInput(`the port must be a whole number from 1 to 65535, not ${JSON.stringify(port)}`);
}
