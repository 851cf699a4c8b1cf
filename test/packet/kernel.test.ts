import t from 'tap';
import { namespace, needsRoot } from '../lab/namespace.ts';

t.setTimeout(900_000);
const options = { skip: needsRoot('iptables-legacy', 'iptables-nft', 'nft', 'ipset', 'conntrack'), timeout: 900_000 };

async function compare(t, script, count) {
  const command = [process.execPath, '--import', 'tsx', `test/packet/kernel/${script}`, 'ci', String(count)];
  const { stdout, stderr } = await (await namespace(t)).exec(command, { reject: false });
  if (!stdout) throw new Error(stderr);
  return JSON.parse(stdout);
}

await t.test('the tracer agrees with the kernel on packets through random firewalls', options, async (t) => {
  const { packets, verdicts, deciders, translated, answered, disagreements } = await compare(
    t,
    'compare-firewalls.ts',
    600,
  );
  t.same(disagreements, []);
  t.ok(packets >= 600);
  const kinds = ['ipv4', 'ipv6'].flatMap((family) =>
    ['accept', 'drop', 'reject'].map((verdict) => `${family} ${verdict}`),
  );
  t.hasOwnProps(verdicts, kinds, 'every verdict came up in both families');
  t.hasOwnProps(deciders, ['iptables-legacy', 'iptables-nft', 'nftables', 'route', 'sysctl']);
  t.ok(translated > 50 && answered > 50, 'many were translated, and many were answered');
  t.ok((verdicts['ipv4 unknown'] ?? 0) + (verdicts['ipv6 unknown'] ?? 0) < packets / 20, 'few are unknown');
});

await t.test('the tracer agrees with `ip route get` on random routes, rules and sysctls', options, async (t) => {
  const { answers, disagreements } = await compare(t, 'compare-routes.ts', 800);
  t.same(disagreements, []);
  t.hasOwnProps(
    answers,
    ['ipv4', 'ipv6'].flatMap((family) => ['routed', 'local', 'refused'].map((way) => `${family} ${way}`)),
  );
});
