import type { TableListing } from '../host/net/netfilter/listing.ts';
import { tableKey } from '../host/supposed/load.ts';

export interface Removed {
  owner: string;
  rules: number;
  /** Its owner writes them again with no help. */
  comesBack: boolean;
  note: string;
}

/** Who wrote a rule, told by its table or by a chain that it is in or leads to. The first that matches counts. */
const writers: [owner: string, mark: RegExp, comesBack: boolean, note: string][] = [
  [
    'the CNI plugins',
    /\bCNI-|^\w+ cni_/,
    false,
    "a pod's hostPorts and masquerading stay dead until the pod is recreated",
  ],
  [
    'the kubelet',
    /\bKUBE-FIREWALL/,
    true,
    'it writes them again when it restarts, or within a minute if the mangle table is flushed too',
  ],
  ['kube-router', /\bKUBE-(ROUTER|POD-FW|NWPLCY)/, true, 'it writes them again at its next sync'],
  [
    'kube-proxy',
    /\bKUBE-|^\w+ kube-proxy /,
    true,
    'it writes them again at its next full sync, which may be an hour away: restart it to end the wait',
  ],
  ['flannel', /\bFLANNEL-/, true, 'it writes them again within seconds'],
  ['flannel', /^\w+ flannel-ipv/, false, 'it writes its nftables rules only when it starts'],
  ['Calico', /\bcali[-:]|^\w+ calico /, true, 'Felix writes them again within minutes'],
  ['Cilium', /\bCILIUM_/, false, 'restart its agent to be sure that it writes them again'],
  ['Docker', /\bDOCKER/, false, 'it writes them only when it starts'],
  ['firewalld', /^\w+ firewalld /, false, 'it writes them only when it is reloaded'],
  ['ufw', /\bufw6?-/, false, 'it writes them only when it is reloaded'],
  ['the host', /^/, false, 'they are not in the file, and nothing known writes them again'],
];

/** One line for each rule, in a form that is the same after the rule has been loaded again. */
function rulesOf(listing: TableListing): string[] {
  const { text, objects = [] } = listing;
  const lasting = (key: string, value: unknown): unknown =>
    ['handle', 'packets', 'bytes'].includes(key) ? undefined : value;
  const rules =
    text === undefined
      ? objects.map((object) => JSON.stringify(object, lasting)).filter((json) => json.startsWith('{"rule"'))
      : (text.match(/^-A .*/gm) ?? []);
  return rules.map((rule) => `${tableKey(listing)} ${rule}`);
}

/** The rules that are in `before` and not in `after`, by who wrote them. What is lost for good comes first. */
export function removedRules(before: TableListing[], after: TableListing[]): Removed[] {
  const kept = new Set(after.flatMap(rulesOf));
  const lost = before.flatMap(rulesOf).filter((rule) => !kept.has(rule));
  const owners = lost.map((rule) => writers.findIndex(([, mark]) => mark.test(rule)));
  return writers
    .map(([owner, , comesBack, note], index) => ({
      owner,
      rules: owners.filter((it) => it === index).length,
      comesBack,
      note,
    }))
    .filter(({ rules }) => rules > 0)
    .sort((a, b) => Number(a.comesBack) - Number(b.comesBack));
}
