// Rule files of the kinds that people keep, drawn from a seed. Many of them break the node, and some are refused.
import fc from 'fast-check';

const pick = (...values) => fc.constantFrom(...values);
const some = (item, maxLength = 5) => fc.array(item, { maxLength });
const words = (...parts) => fc.tuple(...parts).map((all) => all.filter(Boolean).join(' '));
const lines = (...parts) => fc.tuple(...parts).map((all) => all.flat(9).filter(Boolean).join('\n'));

const iptablesRule = words(
  pick('-A INPUT', '-A FORWARD', '-A FORWARD', '-I FORWARD', '-A OUTPUT', '-A OWN'),
  pick('', '', '-s 10.244.0.0/16', '-d 10.244.0.0/16', '! -s 10.77.0.0/24', '-m set --match-set office src'),
  pick(
    '',
    '-p udp --dport 53',
    '-p tcp --dport 10250',
    '-p tcp -m multiport --dports 22,6443',
    '-m conntrack --ctstate ESTABLISHED,RELATED',
  ),
  pick('-j ACCEPT', '-j ACCEPT', '-j DROP', '-j REJECT', '-j RETURN'),
);
const policy = (chain) => pick('', `:${chain} ACCEPT [0:0]`, `:${chain} DROP [0:0]`);
const iptablesFile = lines(
  pick(
    '',
    '',
    '*nat\n:POSTROUTING ACCEPT [0:0]\n-A POSTROUTING -o eth0 -j MASQUERADE\nCOMMIT',
    '*raw\n-A PREROUTING -p udp -j NOTRACK\nCOMMIT',
  ),
  pick('*filter'),
  policy('INPUT'),
  policy('FORWARD'),
  pick(':OWN - [0:0]\n-A INPUT -i lo -j ACCEPT'),
  pick('', '-A FORWARD -j OWN', '-A INPUT -j OWN'),
  some(iptablesRule),
  pick('COMMIT\n'),
);

const nftRule = words(
  pick('', '', 'ip saddr $pods', 'ip daddr $pods', 'iif eth0', 'iifname "cni0"', 'ip saddr != 10.77.0.0/24'),
  pick('', 'udp dport 53', 'tcp dport { 22, 10250 }', 'tcp dport @ports', 'ct state established,related'),
  pick('accept', 'accept', 'drop', 'reject', 'counter drop'),
);
const nftChain = (hook) =>
  lines(
    pick(`chain ${hook} {\ntype filter hook ${hook} priority filter;`),
    pick('', 'policy accept;', 'policy drop;'),
    some(nftRule, 3),
    pick('}'),
  );
const nftFile = pick('inet filter', 'inet filter', 'ip own').chain((table) =>
  lines(
    pick('#!/usr/sbin/nft -f\ndefine pods = 10.244.0.0/16'),
    pick(
      '',
      '',
      '',
      'flush ruleset',
      'flush ruleset inet',
      `table ${table}\ndelete table ${table}`,
      `table ${table}\nflush table ${table}`,
      `delete table ${table}`,
    ),
    pick(`table ${table} {`),
    pick('set ports { type inet_service; }', 'set ports { type inet_service; elements = { 6443, 10250 } }'),
    some(pick('input', 'forward').chain(nftChain), 2),
    pick('}'),
    pick(
      '',
      '',
      '',
      '',
      'insert rule ip filter FORWARD ip daddr 10.244.2.0/24 counter drop',
      'flush chain ip nat KUBE-SERVICES',
    ),
    pick('\n'),
  ),
);

const file = fc.oneof(
  iptablesFile.map((text) => ({ name: 'rules.v4', text })),
  nftFile.map((text) => ({ name: 'nftables.conf', text })),
);

/** Each case is a file that the node has loaded before, if any, and the file to judge. */
export const randomCases = (seed, numRuns) =>
  fc.sample(fc.record({ earlier: fc.option(file, { freq: 2 }), file }), { seed, numRuns, unbiased: true });
