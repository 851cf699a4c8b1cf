import { families, type Family } from '../address.ts';
import { defineCheck } from '../check.ts';
import { defineFact } from '../facts.ts';
import type { Problem } from '../finding.ts';
import type { Host } from '../host/host.ts';
import type { RefusedChain } from '../host/net/netfilter/listing.ts';
import { kubeletPresence } from '../node/installation.ts';
import { nftChainRules } from '../packet/nft/table.ts';
import { shortList } from '../text.ts';

const MAX_SHOWN = 5;

/** Chains of programs that check their rules with iptables again and again. The kubelet does so only once. */
const KEPT_UP = /\b(KUBE-(SERVICES|FORWARD|ROUTER)|cali-|FLANNEL-|CILIUM_|CNI-)/;

async function refusedAndNeeded(host: Host, family: Family): Promise<RefusedChain[]> {
  const refused = await host.refusedChains(family);
  if (refused.length === 0) return [];
  const listings = (await host.firewallTables(family)).filter(({ store }) => store !== 'iptables-legacy');
  return listings.some(({ text, objects }) => KEPT_UP.test(JSON.stringify([text, objects]))) ? refused : [];
}

const refusedChains = defineFact(async (host, facts) => {
  await facts.get(kubeletPresence);
  return (await Promise.all(families.map((family) => refusedAndNeeded(host, family)))).flat();
});

function problemOf({ family, table, chain, objects }: RefusedChain): Problem {
  const program = family === 'ip6' ? 'ip6tables' : 'iptables';
  const rules = nftChainRules({ store: 'nftables', family, table }, chain, objects) ?? [];
  const handles = shortList(rules.map(({ handle }) => String(handle)));
  return {
    subject: `${family} ${table}/${chain}`,
    severity: 'warning',
    summary: `${program} refuses the chain ${chain} of its ${table} table, because nft added a rule there that it cannot read`,
    impact: [
      `kube-proxy and the pod network cannot check or repair their rules in ${chain}, so they may stop updating, and k3s and kube-router may crash`,
      `${program}-save leaves out the whole ${table} table`,
    ],
    evidence: [
      { source: `${program}-nft -t ${table} -S ${chain}`, text: 'fails: it cannot read the chain' },
      ...rules.slice(0, MAX_SHOWN).map(({ handle, text }) => ({
        source: `nftables ${family} ${table}/${chain} handle ${String(handle)}`,
        text,
      })),
    ],
    remedy: {
      // Deleting an ACCEPT, or moving it to another table, can shut the node off, so no command is safe everywhere.
      text:
        `First write the same rule with ${program}, at the same place. A rule that only drops or logs can go to an nftables table of its own instead. ` +
        `Then remove the old one with \`nft delete rule\` and its handle (${handles}), and change the script or file that adds it.`,
    },
  };
}

export const refusedChain = defineCheck({
  id: 'firewall.refused-chain',
  title: 'iptables can read every chain of its own tables',
  about:
    "iptables-nft keeps its rules in nftables, where nft can add to them. It refuses a chain that holds a rule in nft's own " +
    'form, such as `ct state established accept`, and so do the programs that call it. nodenet asks iptables for each ' +
    'chain that holds such a rule. It reads a refused chain with nft, which does not show the options of the other rules ' +
    'there, and all other chains with iptables.',
  quietOn: [
    'rules of nft in tables of their own',
    'a simple rule of nft that iptables can read',
    'a node where neither kube-proxy nor the pod network uses iptables-nft',
  ],
  symptoms: ["is incompatible, use 'nft' tool", 'Parsing nftables rule failed', 'Error: cmp sreg undef'],
  run: async (facts) => (await facts.get(refusedChains)).map(problemOf),
});
