import { addressOf, contains, familyOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Problem } from '../finding.ts';
import { hostProcesses, links } from '../node/basics.ts';
import { packetModel } from '../node/packet-model.ts';
import { advise } from '../node/sysctl/change.ts';
import { interfacePath } from '../node/sysctl/key.ts';
import { isServiceLink, serviceAddresses } from '../packet/ipvs.ts';
import { shortList } from '../text.ts';

/** The programs that choose one node to answer ARP for a load balancer's address. */
const announcers: Record<string, string> = { speaker: 'MetalLB', 'kube-vip': 'kube-vip', 'openelb-speaker': 'OpenELB' };

/** With these values of `arp_ignore`, a link answers only for its own addresses, or for none. */
const STRICT = [1, 2, 8];

export const strictArp = defineCheck({
  id: 'proxy.strict-arp',
  title: "Under IPVS, the node does not answer ARP for a load balancer's address",
  about:
    "In IPVS mode every node has every Service's address, and Linux answers ARP on any link for any of its addresses. " +
    "So every node claims a load balancer's address, beside the one that MetalLB chose. Callers reach a node at " +
    'random, which fails with `externalTrafficPolicy: Local` and keeps a failover from working.',
  quietOn: [
    "kube-proxy's `strictARP`, or `arp_ignore` set by hand",
    "a load balancer whose addresses are outside the node's networks, as with BGP",
    "a cloud's load balancer, where nothing on the node announces addresses",
  ],
  symptoms: [],
  async run(facts) {
    const all = await facts.get(links);
    const bound = [...serviceAddresses(all)].filter((address) => familyOf(address) === 'ipv4');
    if (bound.length === 0) return skip('IPVS serves no Service');
    const announcer = (await facts.get(hostProcesses)).map(({ program }) => announcers[program]).find(Boolean);
    if (announcer === undefined) return skip("nothing here announces a load balancer's address");

    const model = await facts.get(packetModel);
    const problems: Problem[] = [];
    for (const { name, addresses } of all.filter((link) => link.carrier && !isServiceLink(link))) {
      const claimed = bound.filter(
        (it) =>
          addresses.some(({ cidr }) => contains(cidr, it)) && !addresses.some(({ cidr }) => addressOf(cidr) === it),
      );
      if (claimed.length === 0) continue;
      const path = interfacePath('all', 'arp_ignore');
      const [live, own] = await Promise.all([path, interfacePath(name, 'arp_ignore')].map((it) => model.sysctl(it)));
      // The higher value counts.
      if (live === undefined || STRICT.includes(Math.max(Number(live), Number(own ?? 0)))) continue;
      const announce = interfacePath('all', 'arp_announce');
      const { evidence, remedy } = await advise(facts, [
        { path, live, needed: '1', why: `${name} must answer only for its own addresses` },
        { path: announce, live: await model.sysctl(announce), needed: '2', why: 'the node must not ask in their name' },
      ]);
      problems.push({
        subject: name,
        severity: 'warning',
        summary: `kube-proxy's strictARP is off, so this node answers ARP for ${shortList(claimed)} whichever node ${announcer} has chosen`,
        impact: [
          `callers of ${shortList(claimed)} reach a node at random, and time out where it has no endpoint for them`,
        ],
        evidence,
        remedy: {
          ...remedy,
          text: "Set `ipvs.strictARP: true` in kube-proxy's config, and restart it on every node. The commands do the same on this node.",
        },
      });
    }
    return problems;
  },
});
