// A name from the node stays a name in each language of a remedy, also after it has been printed. The real tools judge.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import t from 'tap';
import { printable } from '../../agent/terminal.ts';
import { nftDelete, usualNames } from '../../probes/flows/remedy/nft-commands.ts';
import { nftMethod } from '../../probes/flows/remedy/owners/nftables.ts';
import { deleteCommand, restoreCommands } from '../../probes/flows/remedy/rule-commands.ts';
import { advise } from '../../probes/node/sysctl/change.ts';
import { interfacePath } from '../../probes/node/sysctl/key.ts';
import { printableRemedy, sh } from '../../probes/shell.ts';
import { scratch, stagedFacts, writeTree } from '../lab/host.ts';
import { namespace } from '../lab/namespace.ts';
import { runRemedy } from '../sysctl/remedies.ts';
import { expectMended, firewallLab, onKernel, withRules } from './scenario.ts';

const RUNS = Number(process.env.NODENET_TEST_NAMES ?? 12);
const seed = Number(process.env.NODENET_TEST_SEED ?? 1);

const syntax = [...' \t\r\'"\\$`;|&#!*?[]{}()<>=%,./-\u001b\u0085\u00a0\u200b\u202e\u2028é'];
const words = ['a', 'B', '_', '0', 'drop', 'accept', 'in', 'handle', 'delete table inet other'];
const nameOf = (...more) =>
  fc.string({ unit: fc.constantFrom(...syntax, ...words, ...more), minLength: 1, maxLength: 6 });

const shown = (name) => printable(JSON.stringify(name));

/** The lines as someone would copy them from a terminal. */
const asPrinted = (remedy, part) => (printableRemedy({ text: '', ...remedy })[part] ?? []).map(printable);

await t.test('in a shell', async (t) => {
  const names = fc.sample(fc.oneof(nameOf('\n'), fc.string({ unit: 'binary' })), { numRuns: RUNS * 40, seed });
  const lines = names.map((name) => asPrinted({ commands: [sh`printf ${'%s\\0'} ${name}`] }, 'commands')[0]);
  const unsayable = (name) => /\n$|[\0\uFFFD]/.test(name);
  t.same(
    names.filter((_, index) => !lines[index]),
    names.filter(unsayable),
    'only a name that no shell can be given has no command',
  );
  for (const shell of ['sh', 'bash']) {
    const output = execFileSync(shell, { input: lines.filter(Boolean).join('\n'), encoding: 'utf8' });
    t.same(
      output.split('\0').slice(0, -1),
      names.filter((name) => !unsayable(name)),
      shell,
    );
  }
  const garbled = printableRemedy({ text: 'Move it.', commands: ['true'], undo: [sh`mv ${'caf\uFFFD'} b`] });
  t.strictSame(Object.keys(garbled), ['text'], 'a name that was not UTF-8 costs the whole remedy its lines');
});

const accepts = [
  { src: '10.244.0.0/16', dst: '10.0.0.1', protocol: 'tcp', dport: 30000, lastPort: 32767 },
  { protocol: 'udp', sport: 53, established: true },
  { protocol: 'ipip' },
  { dst: '10.244.0.0/16', translated: true },
];

await t.test('in nft', onKernel(), async (t) => {
  const space = await namespace(t);
  const nft = (...commands) => space.exec(['nft', '-j', JSON.stringify({ nftables: commands })]);
  const listed = async () =>
    JSON.parse(await space.sh('nft -j list ruleset')).nftables.map((it) =>
      it.rule ? { ...it.rule, handle: undefined } : it,
    );
  let expected;

  async function staysAName(table, chain) {
    const id = { family: 'inet', table, chain };
    await nft(
      { flush: { ruleset: null } },
      ...['other', table].map((name) => ({ add: { table: { family: 'inet', name } } })),
      { add: { chain: { family: 'inet', table, name: chain } } },
      { add: { rule: { ...id, expr: [{ drop: null }] } } },
    );
    const before = await listed();
    const site = { family: 'ipv4', table: id };
    const remedy = nftMethod().render(
      accepts.map((accept) => ({ site, accept, chain, before: { handle: 2 } })),
      'nodenet-abc123',
    );
    await space.sh(asPrinted(remedy, 'commands').join('\n'));
    const rules = (await listed()).filter((it) => it.table === table && it.chain === chain).map(({ expr }) => expr);
    t.strictSame(rules, (expected ??= rules), `${shown([table, chain])} gets the rules that a plain name gets`);
    await space.sh(asPrinted(remedy, 'undo').join('\n'));
    t.strictSame(await listed(), before, 'and undo takes back just those');
    await space.sh(printable(nftDelete(id, [2])));
    t.strictSame(await listed(), before.slice(0, -1), 'and a rule is deleted by its handle');
  }

  await staysAName('filter', 'input');
  t.equal(expected.length, accepts.length + 1);
  for (const chain of ['in accept; delete table inet other; insert rule inet fw in', 'drop', 'in put'])
    await staysAName('fw', chain);
  for (const [table, chain] of fc.sample(fc.tuple(nameOf('\n'), nameOf('\n')), { numRuns: RUNS, seed }))
    await staysAName(table, chain);
  const plain = usualNames.map((name) => `add table inet ${name}; add chain inet ${name} ${name}`);
  await t.resolves(space.exec(['nft', plain.join(';')]), 'no usual name is a keyword');
});

await t.test('in iptables', onKernel(), async (t) => {
  const space = await namespace(t);
  const pairs = fc.sample(fc.tuple(nameOf(), nameOf()), { numRuns: RUNS, seed });
  for (const [name, comment] of pairs) {
    const chain = `c${name.replace(/[ \t\r]/g, '')}`.slice(0, 9);
    const rules = () => space.sh(sh`iptables-nft -S ${chain} | tail -n +2`);
    await space.sh(sh`iptables-nft -F; iptables-nft -X; iptables-nft -N ${chain}
      iptables-nft -A ${chain} -m comment --comment ${comment} -j DROP`);
    const rule = { store: 'iptables-nft', family: 'ip', table: 'filter', chain, position: 1, text: await rules() };
    await space.sh(printable(deleteCommand(rule)));
    t.equal(await rules(), '', `${shown(rule.text)} is deleted`);
    await space.sh(restoreCommands([rule]).map(printable).join('\n'));
    t.equal(await rules(), rule.text, 'and put back');
  }
});

await t.test('in sysctl, sysctl.d and sed', onKernel('sysctl'), async (t) => {
  const space = await namespace(t);
  await space.sh('sysctl -qw net.ipv4.conf.default.rp_filter=0; ip link add other type bridge');
  const random = fc.sample(fc.tuple(nameOf(), nameOf('\n')), { numRuns: RUNS, seed });
  for (const [link, file] of [['th0.7', 'plain'], ['*', 'a'], ['=1', 'a'], ...random]) {
    // The kernel refuses a link's name that holds one of these.
    const device = `o${link.replace(/[\s/:%\u0085]/g, '')}`.slice(0, 5);
    const path = interfacePath(device, 'rp_filter');
    const conf = `/etc/sysctl.d/${file.replaceAll('/', '')}a.conf`
      .replace(/d\/\./, 'd/')
      .replace(/[\n\r\u2028]/g, '\t');
    const files = { [conf]: /^[\w.]+$/.test(device) ? `${path} = 1\n` : '' };
    const root = writeTree(scratch(t), files);
    const { remedy } = await advise(stagedFacts(t, { files }), [{ path, live: '0', needed: '2', why: '' }]);
    const values = () => space.sh(sh`cat ${`/proc/sys/${path}`} /proc/sys/net/ipv4/conf/other/rp_filter`);
    await space.sh(sh`ip link add name ${device} type bridge`);
    await space.sh(asPrinted(remedy, 'commands').join('\n'));
    t.equal(await values(), '2\n0', `${shown(device)} alone is set`);
    await space.sh(asPrinted(remedy, 'undo').join('\n'));
    t.equal(await values(), '0\n0', 'and set back');
    if (remedy.persist.length > 0) {
      await runRemedy(space, root, [...asPrinted(remedy, 'persist'), 'sysctl -qp /etc/sysctl.d/*.conf']);
      t.equal(await values(), '2\n0', `and kept by ${shown(conf)}`);
    }
    if (files[conf]) t.equal(readFileSync(root + conf, 'utf8'), `${path} = 2\n`);
    await space.sh(sh`ip link del dev ${device}`);
  }
});

await t.test("from a node's chain to a working remedy", onKernel(), async (t) => {
  const lab = await firewallLab(t);
  const name = 'in accept; delete table inet other; insert rule inet fw in';
  const chain = { family: 'inet', table: 'fw', name, type: 'filter', hook: 'forward', prio: 0, policy: 'drop' };
  const rules = ['nft add table inet other', 'nft add table inet fw'];
  await withRules(lab, [...rules, sh`nft -j ${JSON.stringify({ nftables: [{ add: { chain } }] })}`], () =>
    expectMended(t, lab, { broken: { api: 'timeout' }, closed: { peerToPod: 'timeout' } }),
  );
});
