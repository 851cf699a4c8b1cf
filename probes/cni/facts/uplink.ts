import type { Family } from '../../address.ts';
import type { Facts } from '../../facts.ts';
import type { Link } from '../../host/net/links.ts';
import { links } from '../../node/basics.ts';
import { packetModel } from '../../node/packet-model.ts';
import { routeTo } from '../../packet/route/query.ts';

/** The interface by which the node would send to another machine. */
export async function uplinkTo(facts: Facts, address: string): Promise<Link | undefined> {
  const { type, device } = await routeTo(await facts.get(packetModel), { dst: address });
  return type === 'unicast' ? (await facts.get(links)).find(({ name }) => name === device) : undefined;
}

/** A documentation address stands for the world outside. It is only looked up. */
export function defaultUplink(facts: Facts, family: Family): Promise<Link | undefined> {
  return uplinkTo(facts, family === 'ipv4' ? '203.0.113.1' : '2001:db8:ffff::1');
}
