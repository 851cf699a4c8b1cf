import t from 'tap';
import { LegacyDump } from '../../probes/host/net/netfilter/legacy.ts';
import { partialIptablesTable } from '../../probes/packet/iptables/table.ts';
import { namespace, needsRoot } from '../lab/namespace.ts';

t.test("a real legacy dump gives each chain's own rules", { skip: needsRoot('iptables-legacy') }, async (t) => {
  const names = ['z', 'A-10', 'Empty', 'A1', 'a', 'A', 'FORWARD', 'A-1', 'Zürich'];
  const rulesOf = (name) =>
    ['Empty', 'INPUT'].includes(name) ? '' : `-A ${name} -s 10.0.0.1/32\n-A ${name} -j RETURN\n`;
  const chains = [...names, 'PREROUTING', 'INPUT', 'OUTPUT'];
  const input = `*nat\n${names.map((name) => `:${name} -\n`).join('')}${chains.map(rulesOf).join('')}COMMIT\n`;
  const saved = await (await namespace(t)).sh('iptables-legacy-restore; iptables-legacy-save', { input });
  const dump = new LegacyDump(
    'iptables-legacy-save',
    Buffer.from(saved.slice(saved.indexOf('*'), saved.indexOf('COMMIT'))),
  );
  for (const name of chains) t.equal(dump.chain(name).replace(/^:.*\n/, ''), rulesOf(name), name);
  t.equal(dump.chain('A-'), undefined);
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
  const plain = (rule) => ({ ...rule, text: '', position: 0, statements: [], only: undefined });
  t.strictSame(plain(short), plain(full));
  t.not(short.statements.length, full.statements.length, 'the two took different ways');
});
