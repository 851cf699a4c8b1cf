import * as z from 'zod';
import { runIn, runJson, type Scope } from '../net/run.ts';

/** A rule by its tool and its place. With neither a position nor a handle, it is the chain's policy. */
export interface CountedRule {
  /** `nft`, `iptables-nft`, `ip6tables-legacy` and so on. */
  tool: string;
  family: string;
  table: string;
  chain: string;
  position?: number;
  handle?: number;
}

const counter = z.object({ counter: z.object({ packets: z.number() }).optional().catch(undefined) });
const listing = z.object({
  nftables: z.array(z.object({ rule: z.object({ handle: z.number(), expr: z.array(counter) }).optional() })),
});

/** Gives `undefined` where nothing counts, as for an nftables policy or a rule with no `counter`. */
export async function packetsCounted(scope: Scope, rule: CountedRule): Promise<number | undefined> {
  const { tool, family, table, chain, position, handle } = rule;
  if (tool === 'nft') {
    if (handle === undefined) return undefined;
    // nft parses its arguments again, so the names go as JSON.
    const request = JSON.stringify({ nftables: [{ list: { chain: { family, table, name: chain } } }] });
    const { nftables } = await runJson(scope, 'nft', ['-j', '-t', request], listing);
    const found = nftables.find((it) => it.rule?.handle === handle)?.rule;
    return found?.expr.find((it) => it.counter)?.counter?.packets;
  }
  const which = position === undefined ? [] : [String(position)];
  const { stdout } = await runIn(scope, tool, ['--wait', '-t', table, '-v', '-S', chain, ...which]);
  const [line = ''] = stdout.toString().split('\n', 1);
  const packets = / -c (\d+) \d+/.exec(line.replace(/"(\\.|[^"\\])*"/g, ''))?.[1];
  return packets === undefined ? undefined : Number(packets);
}
