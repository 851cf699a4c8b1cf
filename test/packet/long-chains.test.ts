import t from 'tap';
import { LegacyDump } from '../../probes/host/netfilter-legacy.ts';
import { partialIptablesTable } from '../../probes/packet/iptables-table.ts';

t.test("a legacy dump gives each chain's own rules, in whatever order the chains come", async (t) => {
  const names = ['A', 'A-1', 'A-10', 'A1', 'B', 'EMPTY', 'a', 'z'];
  for (const order of [names, names.toReversed()]) {
    const rulesOf = (name) => (name === 'EMPTY' ? '' : `-A ${name} -j B\n-A ${name} -j RETURN\n`);
    const chains = ['PREROUTING', 'OUTPUT', ...order];
    const text = `*nat\n${chains.map((name) => `:${name} - [0:0]\n`).join('')}${chains.map(rulesOf).join('')}`;
    const dump = new LegacyDump('iptables-legacy-save', Buffer.from(text));
    for (const name of chains) t.equal(dump.chain(name), `:${name} - [0:0]\n${rulesOf(name)}`);
    t.equal(dump.chain('A-'), undefined);
  }
});

const line = (n) =>
  `-A KUBE-SERVICES -d 10.96.${n >> 8}.${n & 255}/32 -p tcp -m comment --comment "s/${n} cluster IP" -m tcp --dport 80 -j KUBE-SVC-${n}`;
const read = (lines) =>
  partialIptablesTable({ store: 'iptables-nft', family: 'ip', table: 'nat' }, '', async () => lines.join('\n')).rules(
    'KUBE-SERVICES',
  );

t.test('a long chain that was parsed before shows every change', async (t) => {
  const numbers = Array.from({ length: 600 }, (_, n) => n);
  for (const now of [numbers, numbers, [900, ...numbers], numbers.slice(5), [7, ...numbers], [1]]) {
    const rules = await read(now.map(line));
    t.same(
      rules.map(({ position, jumps }) => `${position} ${jumps}`),
      now.map((n, index) => `${index + 1} KUBE-SVC-${n}`),
    );
  }
});

t.test("the shortcut for kube-proxy's rules gives what the full parser gives", async (t) => {
  const [short, full] = await read([line(1), line(1).replace('--dport', '--destination-port')]);
  const plain = (rule) => ({ ...rule, text: '', position: 0, statements: [] });
  t.strictSame(plain(short), plain(full));
  t.not(short.statements.length, full.statements.length, 'the two took different ways');
});
