import { packetModel } from '../node/packet-model.ts';
import { routeTo } from '../packet/route/query.ts';
import { trace } from '../packet/trace/trace.ts';
import type { Connection, Explanation, PathNode } from './connection.ts';

/** Follows a connection there and back through the nodes at hand. Whatever lies beyond them is `unseen`. */
export async function explainConnection(nodes: PathNode[], connection: Connection): Promise<Explanation> {
  const { from, to, protocol, sport } = connection;
  const node = nodes.find(({ name }) => name === from.node) ?? nodes[0];
  const unknown = { verdict: 'unknown', causes: [], clear: false, attempts: [] } satisfies Partial<Explanation>;
  if (!node || from.kind !== 'node') return { ...unknown, hops: [], unseen: ['the source'] };
  const model = await node.facts.get(packetModel);
  const src = from.address ?? (await routeTo(model, { dst: to.address })).src ?? to.address;
  const { shown } = await trace(model, { src, dst: to.address, protocol, sport, dport: to.port });
  const hop = { place: `node ${node.name}`, node: node.name, direction: 'request', steps: shown.steps } as const;
  return { ...unknown, hops: [hop], unseen: [`everything beyond ${node.name}`] };
}
