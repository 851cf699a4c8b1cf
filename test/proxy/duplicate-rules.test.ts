import t from 'tap';
import { duplicateRules } from '../../probes/proxy/duplicate-rules.ts';
import { judge, kubeletFiles, scratch } from '../lab/host.ts';
import { namespace, needsRoot } from '../lab/namespace.ts';
import { inspector, run } from './inspector.ts';

t.setTimeout(600_000);

const times = (count, line) => Array.from({ length: count }, (_, index) => line(index)).join('\n');
const accept = '-A KUBE-ROUTER-INPUT -p tcp -m comment --comment "it\'s a node port" -m tcp --dport 30000 -j ACCEPT';
const onMark = '-A KUBE-ROUTER-INPUT -m mark --mark 0x10000/0x10000 -j RETURN';

t.test('rules that cannot be read', async (t) => {
  const host = { firewallTables: () => Promise.reject(new Error('permission denied')) };
  t.match(await judge(t, duplicateRules, { host, files: kubeletFiles }), { undecided: 'permission denied' });
  t.match(await judge(t, duplicateRules, { host }), { skipped: /not a Kubernetes node/ });
});

t.test('on the kernel', { skip: needsRoot('iptables-legacy', 'iptables-nft', 'nft'), timeout: 300_000 }, async (t) => {
  const space = await namespace(t);
  const node = inspector(space, scratch(t));

  for (const tool of ['iptables-nft', 'iptables-legacy']) {
    const load = (rules) =>
      space.exec([`${tool}-restore`], {
        input: `*filter\n:KUBE-ROUTER-INPUT - [0:0]\n-A INPUT -j KUBE-ROUTER-INPUT\n${rules}\nCOMMIT\n`,
      });
    const silent = {
      'distinct rules': times(500, (port) => `-A KUBE-ROUTER-INPUT -p tcp --dport ${port + 1} -j ACCEPT`),
      'a few copies': times(6, () => accept),
      'returns on a mark': times(
        80,
        (port) => `-A KUBE-ROUTER-INPUT -p tcp --dport ${port + 1} -j MARK --set-mark 0x10000\n${onMark}`,
      ),
    };
    for (const [name, rules] of Object.entries(silent)) {
      await load(rules);
      t.same(await node.problems(duplicateRules), [], `${tool}: ${name}`);
    }

    const memory = new Map();
    const seen = [];
    for (const count of [3, 8, 14, 14]) {
      await load(times(count, () => accept));
      seen.push((await node.problems(duplicateRules, { memory })).length);
    }
    t.same(seen, [0, 0, 1, 1], `${tool}: a pile that grows`);

    const deny = '-A KUBE-ROUTER-INPUT -p udp -j DROP';
    await load(
      `${onMark}\n${times(200, () => `${accept}\n${deny}`)}\n${onMark}\n${times(60, () => '-A INPUT -j KUBE-ROUTER-INPUT')}`,
    );
    const [worst, lesser] = await node.problems(duplicateRules);
    t.match(worst, {
      subject: `${tool} filter/KUBE-ROUTER-INPUT`,
      severity: 'warning',
      evidence: [{}, { text: /^200 copies of that rule; 398 surplus/ }],
    });
    t.match(lesser, { subject: `${tool} filter/INPUT`, explainedBy: [{ subject: worst.subject }] });
    await run(space, [...worst.remedy.commands, ...lesser.remedy.commands]);
    t.same(await node.problems(duplicateRules), []);
    const left = (await space.sh(`${tool} -S KUBE-ROUTER-INPUT`)).split('\n').slice(1);
    t.same(
      left.map((rule) => rule.split(' ').at(-1)),
      ['RETURN', 'ACCEPT', 'DROP', 'RETURN'],
      'the first copies stay, in order',
    );
  }

  const input = `table inet host { chain input { type filter hook input priority 0;\n${times(70, () => 'tcp dport 22 counter accept')}\n}\n}`;
  await space.exec(['nft', '-f', '-'], { input });
  const [native] = await node.problems(duplicateRules);
  t.match(native, { subject: 'nftables inet host/input' });
  await run(space, native.remedy.commands);
  t.equal(await space.sh('nft list table inet host | grep -c "dport 22"'), '1');
});
