import { isAddress, withPort } from '../../probes/address.ts';
import { errorClasses } from './classes.ts';
import { sh } from '../../probes/shell.ts';

/** What an error's text tells about the connection that failed. */
export interface ErrorReading {
  class: string;
  meaning: string;
  /** An address or a name. */
  host?: string;
  port?: number;
  protocol: 'tcp' | 'udp';
  /** The name that was looked up. */
  name?: string;
  /** The pod that the text is about, as `NAMESPACE/NAME` or `NAME`. */
  pod?: string;
  /** Set when the node itself made the call, for a probe or an image. It is empty when the text does not name the node. */
  node?: string;
}

const MAX_LINE_LENGTH = 4000;
const HOST = String.raw`(?<host>\[[\da-f:.]+\]|[a-z\d][\w.-]*)`;
const PORT = String.raw`(?<port>\d{1,5})\b`;

/** Where each kind of program puts the destination. The most exact comes first. */
const destinations = [
  String.raw`->${HOST}:${PORT}`, // Go, after the source
  String.raw`(?:dial (?:tcp|udp)[46]?|lookup \S+ on|server) ${HOST}:${PORT}`,
  String.raw`upstream: "\w+://${HOST}:${PORT}`, // nginx
  String.raw`\bE[A-Z]{6,} (?<host>[\da-f:.]+):${PORT}`, // Node, with no brackets around IPv6
  String.raw`host='${HOST}', port=${PORT}`, // Python's urllib3
  String.raw`\('(?<host>[\w:.-]+)', ${PORT}`, // Python's asyncio
  String.raw`to ${HOST} port ${PORT}`, // curl
  String.raw`at "${HOST}"(?: \(\S+\))?, port ${PORT}`, // libpq
  String.raw`/(?<host>\d+(?:\.\d+){3}|\[[\da-f:]+\]):${PORT}`, // Java, after the name
  String.raw`(?<scheme>https?)://${HOST}(?::${PORT})?`,
  String.raw`(?<![\w.:])(?<host>\d+(?:\.\d+){3}|\[[\da-f:]+\]|[a-z][\w.-]*\.svc[\w.]*):${PORT}`,
  String.raw`(?:[Cc]onnect(?:ion)? to|host) ${HOST}:${PORT}`,
  String.raw`remote host \((?<host>[\da-f:.]+)\)`, // BusyBox
].map((pattern) => new RegExp(pattern));

const NAME = String.raw`([a-z\d][\w.-]*[a-z\d])`;
const lookedUp = [
  String.raw`(?:lookup|UnknownHostException:|ENOTFOUND|EAI_AGAIN|resolve host:|can't find|in upstream|bad address|resolve) ["']?${NAME}`,
  String.raw`${NAME} could not be resolved`,
  String.raw`host='${NAME}'`,
].map((pattern) => new RegExp(pattern));

function destinationIn(line: string): Pick<ErrorReading, 'host' | 'port'> {
  const { host, port, scheme } = destinations.map((pattern) => pattern.exec(line)?.groups).find(Boolean) ?? {};
  const usual = scheme === undefined ? undefined : scheme === 'https' ? 443 : 80;
  const number = port === undefined ? usual : Number(port);
  return { host: host?.replace(/[[\]]/g, ''), port: number && number < 2 ** 16 ? number : undefined };
}

function podIn(text: string, line: string): string | undefined {
  const logged = /\bpod="?([a-z\d-]+\/[a-z\d.-]+)/.exec(line)?.[1];
  const described = /^Name: +([a-z\d.-]+)\s+Namespace: +([a-z\d-]+)/m.exec(text);
  return logged ?? described?.slice(1).reverse().join('/');
}

function callingNode(text: string, line: string): string | undefined {
  if (!/(Readiness|Liveness|Startup) probe (failed|errored)|pull(ing)? image/i.test(line)) return undefined;
  return /^Node: +([a-z\d.-]+)/m.exec(text)?.[1] ?? '';
}

/** Reads the last line that holds a network error. Returns `undefined` when no line does. */
export function readError(text: string): ErrorReading | undefined {
  // Logs often hold an error inside a quoted string.
  const lines = text.split('\n').map((line) => line.slice(0, MAX_LINE_LENGTH).replace(/\\+"/g, '"'));
  const index = lines.findLastIndex((line) => errorClasses.some(({ pattern }) => pattern.test(line)));
  const line = lines[index] ?? '';
  const found = errorClasses.find(({ pattern }) => pattern.test(line));
  if (!found) return undefined;
  const isLookup = found.name === 'name not found' || found.name === 'lookup failed';
  // A stack trace names the destination on another line than the cause.
  const nearby = [line, ...lines.slice(Math.max(0, index - 40), index + 3).reverse()];
  const server = /(?:lookup \S+ on |->)(\S+:53)\b/.exec(line)?.[1];
  const places = isLookup ? [server === undefined ? '' : `->${server}`] : nearby;
  return {
    class: found.name,
    meaning: found.meaning,
    ...places.map(destinationIn).find(({ host }) => host !== undefined),
    protocol: isLookup || /\b(dial|read|write) udp/.test(line) ? 'udp' : 'tcp',
    name: isLookup ? lookedUp.map((pattern) => pattern.exec(line)?.[1]).find(Boolean) : undefined,
    pod: podIn(text, line),
    node: callingNode(text, line),
  };
}

/** A Service's DNS name gives its `svc/` form. A name with more dots lies outside the cluster. */
function serviceOf(host: string): string | undefined {
  const [, name, namespace] =
    /^(?:[\w-]+\.)??([\w-]+)\.([\w-]+)\.svc(?:\.|$)/.exec(host) ?? /^([\w-]+)(?:\.([\w-]+))?$/.exec(host) ?? [];
  if (name === undefined || /^(com|org|net|io|dev)$/.test(namespace ?? '')) return undefined;
  return namespace === undefined ? `svc/${name}` : `svc/${namespace}/${name}`;
}

/** The `nodenet why` line that follows up on the error. Words in capitals are for the reader to fill in. */
export function whyCommand({ class: kind, host, port, protocol, name, pod, node }: ErrorReading): string | undefined {
  if (kind === 'sandbox' || host === 'localhost' || /^(127\.|::1$)/.test(host ?? '')) return undefined;
  const caller = node === undefined ? `pod/${pod ?? 'CLIENT_POD'}` : `node/${node || 'POD_NODE'}`;
  const from = port === 10250 ? 'node/CONTROL_PLANE_NODE' : caller;
  if (kind === 'name not found') {
    const service = serviceOf(name ?? '');
    if (service !== undefined) return `nodenet why ${from} ${service}`;
  }
  const known = host !== undefined && isAddress(host);
  if (protocol === 'udp' && !known) return `nodenet why ${from} svc/kube-system/kube-dns:53 --proto udp`;
  const service = known ? undefined : serviceOf(host ?? '');
  const address = known ? withPort(host, 0).replace(/:0$/, '') : 'ADDRESS';
  const to = service === undefined ? `${address}:${port ?? 'PORT'}` : `${service}${port ? `:${port}` : ''}`;
  const more = protocol === 'udp' ? ' --proto udp' : kind === 'reset' || kind.startsWith('TLS') ? ' --probe' : '';
  return sh`nodenet why ${from} ${to}` + more;
}
