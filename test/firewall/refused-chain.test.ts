import t from 'tap';
import { nodenet } from '../lab/namespace.ts';
import { dial } from '../lab/node.ts';
import { firewallLab, onKernel } from './scenario.ts';

const CHECK = 'firewall.refused-chain';
const NATIVE = 'ct state related,established accept';
const own = ({ findings }) => findings.filter(({ check }) => check === CHECK);
const erred = ({ checks }) => checks.filter(({ status }) => status === 'error').map(({ reason }) => reason);

t.test("a rule of nft in iptables' table", onKernel(), async (t) => {
  const lab = await firewallLab(t, { proxy: 'iptables-nft' });
  const check = () => lab.node.check('--host-root', lab.root, '--only', 'firewall');
  await lab.run(
    'nft insert rule ip filter INPUT tcp dport 22 accept',
    `nft add table ip own; nft add chain ip own INPUT '{ type filter hook input priority 0; }'`,
    `nft add rule ip own INPUT ${NATIVE}`,
    'iptables-nft -S INPUT',
  );
  t.match(await check(), { status: 'ok' }, 'a rule that iptables can read, and one in another table, are fine');

  await lab.run(`nft insert rule ip filter INPUT ${NATIVE}`);
  await t.rejects(lab.run('iptables-nft -S INPUT'), /incompatible|Parsing nftables rule failed/);
  const report = await check();
  t.same(erred(report), []);
  t.match(report.findings, {
    length: 1,
    0: {
      check: CHECK,
      severity: 'warning',
      subject: 'ip filter/INPUT',
      evidence: { length: 2, 1: { text: /^ct state/ } },
    },
  });
  const snapshot = `${lab.root}/snapshot`;
  await lab.node.nodenet(['snapshot', snapshot, '--host-root', lab.root]);
  const replayed = JSON.parse(
    (await nodenet(['check', '-o', 'json', '--only', 'firewall', '--from', snapshot])).stdout,
  );
  t.same(
    [erred(replayed), replayed.findings.map(({ id }) => id)],
    [[], [report.findings[0].id]],
    'a snapshot shows it too',
  );

  await lab.run('iptables-nft -I FORWARD -m conntrack --ctstate NEW -j REJECT');
  t.not(await dial(lab.pod, lab.ip.apiService, 443), 'ok');
  const { problems, undecided } = await lab.inspect();
  t.match([undecided, problems], [undefined, { length: 1, 0: { evidence: [{ text: /--ctstate NEW -j REJECT/ }] } }]);
  await lab.run(...problems[0].remedy.commands);
  t.equal(await dial(lab.pod, lab.ip.apiService, 443), 'ok', 'a fault in another chain is still named and mended');

  await lab.run(`nft delete rule ip filter INPUT handle ${/\d+$/.exec(report.findings[0].evidence[1].source)[0]}`);
  await t.resolves(lab.run('iptables-nft -S INPUT'));
  t.same(own(await check()), []);
});

t.test('nothing on the node uses iptables-nft', onKernel('iptables-legacy'), async (t) => {
  const lab = await firewallLab(t, { proxy: 'iptables-legacy' });
  await lab.run(
    `nft add table ip filter; nft add chain ip filter INPUT '{ type filter hook input priority 0; }'`,
    `nft add rule ip filter INPUT ${NATIVE}`,
  );
  t.match(await lab.node.check('--host-root', lab.root, '--only', 'firewall'), { status: 'ok' });
});
