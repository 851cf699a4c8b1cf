// One odd rule beside a real REJECT must cost no more than itself.
import t from 'tap';
import { oneLineEach } from '../../probes/host/net/netfilter/quoted.ts';
import { firewallLab, onKernel, withRules } from '../firewall/scenario.ts';
import { dial } from '../lab/node.ts';

// As bash writes them between $' and '.
const comments = {
  'ends in CR': String.raw`pasted\r`,
  'holds LF': String.raw`two\nlines`,
  'holds U+2028': String.raw`a\xe2\x80\xa8b`,
  'is not UTF-8': String.raw`caf\xe9`,
  'poses as a rule': String.raw`x\n-A FORWARD -j ACCEPT\n#`,
  'poses as the end of the table': String.raw`x\nCOMMIT\n*nat\n`,
};
const REJECT = '-j REJECT --reject-with icmp-host-prohibited';
const blamed = ({ problems, undecided }) => [
  undecided,
  problems.map(({ evidence }) => /REJECT|reject/.test(evidence[0].text)),
];

for (const proxy of ['iptables-legacy', 'iptables-nft']) {
  t.test(proxy, onKernel('iptables-legacy', 'ipset'), async (t) => {
    const lab = await firewallLab(t, { proxy });
    const odd = {
      ...Object.fromEntries(
        Object.entries(comments).map(([name, text]) => [
          `a comment that ${name}`,
          `${proxy} -I FORWARD -m comment --comment $'${text}'`,
        ]),
      ),
      'a comment with quotes and a backslash': String.raw`${proxy} -I FORWARD -m comment --comment $'" \\n\n\\'`,
      'a log prefix with CR': String.raw`${proxy} -I FORWARD -j NFLOG --nflog-prefix $'a\rb'`,
      'an interface that starts with a quote': String.raw`${proxy} -I FORWARD -i '"x' -m comment --comment $'a\nb' -j DROP`,
      'a chain whose name holds U+2028': String.raw`${proxy} -N $'a\xe2\x80\xa8b'; ${proxy} -I FORWARD -j $'a\xe2\x80\xa8b'`,
      "a comment on a set's element": String.raw`ipset create s hash:ip comment; ipset add s 192.0.2.9 comment $'a\ncreate s x'
        ${proxy} -I FORWARD -m set --match-set s src -j DROP`,
      "nft's comments": `nft add table inet t; nft add chain inet t c '{ type filter hook forward priority 0; }'
        ${Object.values(comments)
          .map((text) => `nft add rule inet t c counter comment $'"${text}"'`)
          .join('\n')}`,
    };
    for (const [name, line] of Object.entries(odd)) {
      await withRules(lab, [`${proxy} -I FORWARD ${REJECT}`, line], async () => {
        t.same(blamed(await lab.inspect()), [undefined, [true]], name);
      });
    }

    await lab.run(String.raw`${proxy} -I FORWARD -m comment --comment $'a\nb\r' ${REJECT}`);
    t.not(await dial(lab.pod, lab.ip.apiService, 443), 'ok');
    const result = await lab.inspect();
    t.same(blamed(result), [undefined, [true]], 'the rule at fault has such a comment itself');
    await lab.run(...result.problems[0].remedy.commands);
    t.equal(await dial(lab.pod, lab.ip.apiService, 443), 'ok');
  });
}

t.test('a line break is found wherever it lies in a long dump', async (t) => {
  const rule = (comment) => `-A INPUT -m comment --comment "${comment}" -j DROP\n`;
  for (let offset = 2 ** 16 - 300; offset < 2 ** 16; offset += 37) {
    const dump = (comment) => `${'#'.repeat(offset)}\n${rule('a'.repeat(200) + comment)}`;
    t.ok(String(oneLineEach(Buffer.from(dump('\n')))) === dump('\\n'), `at ${offset}`);
  }
});
