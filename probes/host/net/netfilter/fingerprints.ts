import { createHash } from 'node:crypto';
import type { NativeSocket } from '../../native-socket.ts';
import { ask, attribute, openNetlink } from '../netlink.ts';
import type { Scope } from '../run.ts';
import type { TableName } from './listing.ts';

/** The kernel's NFPROTO numbers. */
const familyNumbers: Partial<Record<string, number>> = { ip: 2, ip6: 10 };
const GET_RULE = 0xa07;
const [RULE_TABLE, RULE_CHAIN] = [1, 2];

/**
 * A hash of each chain's rules as the kernel holds them: it only tells whether the chain has changed. The kernel
 * answers that in a millisecond, where any listing by nft grows with the whole table. There are none if this fails.
 */
export async function fingerprintsOf(
  scope: Scope,
  { family, table }: TableName,
  chains: string[],
): Promise<Map<string, string>> {
  const number = familyNumbers[family];
  const fingerprints = new Map<string, string>();
  if (number === undefined || chains.length === 0) return fingerprints;
  const header = Buffer.of(number, 0, 0, 0);
  let socket: NativeSocket | undefined;
  try {
    socket = await openNetlink('netfilter', scope);
    for (const chain of chains) {
      const hash = createHash('sha256');
      const rules = ask(socket, 'all', GET_RULE, header, attribute(RULE_TABLE, table), attribute(RULE_CHAIN, chain));
      // Each answer's header holds the generation of the whole ruleset.
      for await (const { body } of rules) hash.update(body.subarray(header.length));
      fingerprints.set(chain, hash.digest('base64'));
    }
    return fingerprints;
  } catch {
    return new Map();
  } finally {
    socket?.close();
  }
}
