import * as z from 'zod';
import { canonical } from '../../address.ts';
import { runIn, type Scope } from './run.ts';

export interface Listener {
  protocol: 'tcp' | 'udp';
  /** `*` is every address of both families; `0.0.0.0` and `::` are every address of one. */
  address: string;
  port: number;
}

export interface Connection {
  local: string;
  localPort: number;
  remote: string;
  remotePort: number;
}

export interface SocketSource {
  listeners(): Promise<Listener[]>;
  /** Established TCP connections with this port at either end. */
  connections(port: number): Promise<Connection[]>;
}

const LIMIT = { mib: 4, about: '60,000 sockets' };

const protocol = z.enum(['tcp', 'udp']);

/** Reads `10.0.0.1:80`, `[::1]:80`, `*:80` and `127.0.0.53%lo:53`. */
function endpoint(text = ''): { address: string; port: number } {
  const colon = text.lastIndexOf(':');
  const address = text.slice(0, colon).replace(/%.*|[[\]]/g, '');
  return {
    address: address === '*' ? address : canonical(address),
    port: z.int().parse(Number(text.slice(colon + 1))),
  };
}

// The kernel filters for `ss`. /proc/net/tcp would list every socket of a busy node, in the CPU's byte order.
export function socketSource(scope: Scope): SocketSource {
  async function rows<T>(args: string[], parse: (columns: string[]) => T): Promise<T[]> {
    const { stdout, stderr } = await runIn(scope, 'ss', ['--no-header', '--numeric', ...args], LIMIT);
    const lines = stdout.toString().split('\n').filter(Boolean);
    if (lines.length === 0 && stderr) throw new Error(`ss failed: ${stderr.trim()}`);
    try {
      return lines.map((line) => parse(line.trim().split(/\s+/)));
    } catch (cause) {
      throw new Error('ss printed something other than a list of sockets', { cause });
    }
  }
  return {
    listeners: () =>
      rows(['--listening', '--tcp', '--udp'], (columns) => ({
        protocol: protocol.parse(columns[0]),
        ...endpoint(columns[4]),
      })),
    connections: (port) =>
      rows(['--tcp', 'state', 'established', `( sport = :${port} or dport = :${port} )`], (columns) => {
        const [local, remote] = [endpoint(columns[2]), endpoint(columns[3])];
        return { local: local.address, localPort: local.port, remote: remote.address, remotePort: remote.port };
      }),
  };
}
