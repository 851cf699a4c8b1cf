// The firewall as the live Host reads it, through the real command.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { scratch, writeTree } from '../lab/host.ts';
import { namespace, needsRoot, nodenet, nodenetCommand } from '../lab/namespace.ts';
import { changeUnderAgent, large } from './large-tables.ts';

t.setTimeout(900_000);
const options = { skip: needsRoot('iptables-legacy', 'iptables-nft', 'nft', 'ipset'), timeout: 900_000 };
const incoming = ['--src', '192.0.2.9', '--in', 'eth0', '--dport', '80'];
const toNode = [...incoming, '--dst', '192.0.2.10'];

async function node(t, script, input) {
  const ns = await namespace(t);
  await ns.sh(
    `ip link add eth0 up type veth peer name far; ip link set far up; ip address add 192.0.2.10/24 dev eth0
    ip route add default via 192.0.2.1; sysctl -qw net.ipv4.ip_forward=1\n${script}`,
    { input },
  );
  const trace = async (args) => {
    const { stdout, stderr } = await ns.nodenet(['trace', '-o', 'json', ...args]);
    return stdout ? JSON.parse(stdout) : stderr;
  };
  return { ...ns, trace };
}

const inputChain = (table, chain, rules, more = '') =>
  `nft -f - <<<'table ${table} { ${more}\n chain ${chain} { type filter hook input priority 0; ${rules}; }\n}'`;

await t.test('reading a node with no firewall creates no table', options, async (t) => {
  const ns = await node(t, '');
  t.match(await ns.trace(toNode), { verdict: 'accept', fate: 'delivered', tables: { length: 0 } });
  t.equal(await ns.sh('cat /proc/net/ip_tables_names; nft list tables'), '');
});

await t.test('each table is read by the tool that shows it truly', options, async (t) => {
  const cases = [
    [
      "nft's sets among iptables' extensions",
      `nft add table ip filter; nft add set ip filter web '{ type inet_service; elements = { 80 }; }'
      iptables-nft -A INPUT -m conntrack --ctstate INVALID -j DROP
      nft add rule ip filter INPUT tcp dport '{ 22, 23 }' accept; nft add rule ip filter INPUT tcp dport @web drop`,
      'drop',
      /filter\/INPUT rule 3/,
    ],
    [
      "nft's chain in iptables' table",
      `iptables-nft -A INPUT -m comment --comment x -j ACCEPT\n${inputChain('ip filter', 'own', 'tcp dport 80 drop')}`,
      'drop',
      /^nftables ip filter\/own rule 1/,
    ],
    [
      'a set that iptables would not print',
      inputChain('ip filter', 'INPUT', 'tcp dport { 22, 23 } counter drop'),
      'accept',
      /^nftables ip filter\/INPUT policy/,
    ],
    [
      'a dormant table',
      `${inputChain('inet asleep', 'input', 'drop', 'flags dormant')}\niptables-nft -P INPUT DROP; nft add table ip filter '{ flags dormant; }'`,
      'accept',
      /^route/,
    ],
    [
      "a dormant table with one of iptables' extensions",
      "iptables-nft -A INPUT -j REJECT; nft add table ip filter '{ flags dormant; }'",
      'accept',
      /^route/,
    ],
    [
      'an ingress chain',
      `nft -f - <<<'table netdev edge { chain early { type filter hook ingress device eth0 priority 0; tcp dport 80 drop; }\n}'`,
      'drop',
      /^nftables netdev edge\/early/,
    ],
  ];
  for (const [name, script, verdict, source] of cases)
    t.match(await (await node(t, script)).trace(toNode), { verdict, decidedBy: { source } }, name);
});

await t.test(
  'legacy rules are read while the xtables lock is held, and broken tools are errors',
  options,
  async (t) => {
    const ns = await node(
      t,
      'mount -t tmpfs tmpfs /run; iptables-legacy -A INPUT -j DROP; iptables-nft -A INPUT -j ACCEPT',
    );
    await ns.sh('exec 9>/run/xtables.lock; flock 9; sleep 900 >&- 2>&- <&- &');
    t.match(await ns.trace(toNode), { verdict: 'drop', tables: ['iptables-legacy filter', 'iptables-nft filter'] });

    // Stand-ins for tools that misbehave.
    const broken = [
      ['iptables-legacy-save', 'true', /did not print the whole filter table/],
      ['iptables-legacy-save', "printf '*filter\\n:INPUT ACCEPT [0:0]\\n'", /did not print the whole filter table/],
      ['iptables-nft-save', 'echo hello', /printed something other than rules/],
      ['iptables-nft-save', 'echo "Warning: Extension mark revision 9 not supported" >&2', /could not show every rule/],
      ['nft', 'echo hello', /other than a list of tables/],
    ];
    const withTool = (name, script) => {
      const folder = writeTree(scratch(t), { [name]: { content: `#!/bin/sh\n${script}\n`, mode: 0o755 } });
      return ns.nodenet(['trace', ...toNode], { env: { PATH: `${folder}:${process.env.PATH}` } });
    };
    for (const [name, script, stderr] of broken)
      t.match(await withTool(name, script), { exitCode: 2, stdout: /^$/, stderr });
    const withoutNftables = await withTool(
      'nft',
      'echo "Unable to initialize Netlink socket: Protocol not supported" >&2; exit 3',
    );
    t.match(withoutNftables, { exitCode: 0, stdout: /Tables: iptables-legacy filter\n[^]*\nVerdict: drop/ });
  },
);

for (const [store, [load, input]] of Object.entries(large)) {
  await t.test(`a large ${store} table is read by chain, and whole for a snapshot`, options, async (t) => {
    const ns = await node(
      t,
      `${load}\nipset create barred hash:ip; ipset add barred 10.244.4.0; iptables-nft -A FORWARD -m set --match-set barred dst -j DROP`,
      input,
    );
    const folder = scratch(t);
    const spy = (name) => ({
      content: `#!/bin/sh\necho "${name} $*" >>${folder}/calls\nPATH=\${PATH#*:} exec ${name} "$@"\n`,
      mode: 0o755,
    });
    writeTree(folder, { nft: spy('nft'), 'iptables-nft-save': spy('iptables-nft-save') });
    const args = [...incoming, '--dst', '10.96.4.0'];
    const expected = { verdict: 'drop', packet: { dst: '10.244.4.0' } };
    const live = await ns.nodenet(['trace', '-o', 'json', ...args], { env: { PATH: `${folder}:${process.env.PATH}` } });
    t.match(JSON.parse(live.stdout), expected);
    const whole = { nftables: /"table":\{"family":"ip","name":"kube-proxy"/, 'iptables-nft': /save/ }[store];
    if (whole) t.notMatch(await ns.sh(`cat ${folder}/calls`), whole);

    const snapshot = join(folder, 'snapshot');
    await ns.nodenet(['snapshot', snapshot]);
    t.match(JSON.parse((await nodenet(['trace', '-o', 'json', '--from', snapshot, ...args])).stdout), expected);
  });
}

await t.test('a small table beside a large one is listed by chain, and nothing in it is lost', options, async (t) => {
  const [load, input] = large['iptables-nft'];
  const ns = await node(t, load, input);
  const folder = scratch(t);
  const content = `#!/bin/sh\necho "$*" >>${folder}/calls\nPATH=\${PATH#*:} exec iptables-nft "$@"\n`;
  writeTree(folder, { 'iptables-nft': { content, mode: 0o755 } });
  const jumps = 'iptables-nft -N EMPTY; iptables-nft -A INPUT -j EMPTY; iptables-nft -N KUBE-PROXY-CANARY';
  const cases = [
    [`${jumps}; iptables-nft -P INPUT DROP`, /filter\/INPUT policy/, 'by chain'],
    [
      'iptables-nft -N OWN; iptables-nft -A OWN -j DROP; iptables-nft -A INPUT -g OWN',
      /filter\/OWN rule 1/,
      'by chain',
    ],
    [inputChain('ip filter', 'own', 'policy drop').replace('priority 0', 'priority -1'), /filter\/own policy/, 'whole'],
    ['nft add rule ip filter own drop', /filter\/own rule 1/, 'whole'],
  ];
  for (const [change, source, way] of cases) {
    await ns.sh(`${change}\n: >${folder}/calls`);
    const env = { PATH: `${folder}:${process.env.PATH}` };
    const { stdout } = await ns.nodenet(['trace', '-o', 'json', ...toNode], { env });
    t.match(JSON.parse(stdout), { verdict: 'drop', decidedBy: { source } }, change);
    t.equal(/^-t filter -S$/m.test(await ns.sh(`cat ${folder}/calls`)) ? 'whole' : 'by chain', way);
  }
});

await t.test("a chain's fingerprint changes with its own rules, and with nothing else", options, async (t) => {
  const rules = (count) => Array.from({ length: count }, (_, port) => `tcp dport ${port} drop`).join('; ');
  for (const family of ['ip', 'ip6']) {
    const ns = await namespace(t);
    const script = `import { fingerprintsOf } from './probes/host/net/netfilter/nf-tables.ts';
      const found = await fingerprintsOf({ signal: new AbortController().signal }, { family: '${family}', table: 't' }, ['a', 'long', 'none']);
      console.log(JSON.stringify([...found.values()]));`;
    let before = [];
    const changedBy = async (input) => {
      await ns.exec(['nft', '-f', '-'], { input: `${input}\n` });
      const { stdout } = await ns.exec([process.execPath, '--import=tsx', '--input-type=module', '-e', script]);
      const now = JSON.parse(stdout);
      const changed = now.map((fingerprint, index) => fingerprint !== before[index]);
      before = now;
      return changed;
    };
    const table = `table ${family} t { chain a { tcp dport { 1, 2 } drop; }; chain long { ${rules(1000)}; }; }`;
    t.same(await changedBy(table), [true, true, true]);
    t.same(await changedBy(`table ${family} t { chain other { drop; }; }`), [false, false, false]);
    t.same(await changedBy(`add rule ${family} t long accept`), [false, true, false]);
    const [, handle] = /drop # handle (\d+)/.exec(await ns.sh(`nft -a list chain ${family} t a`));
    t.same(await changedBy(`replace rule ${family} t a handle ${handle} tcp dport { 1, 3 } drop`), [
      true,
      false,
      false,
    ]);
  }
});

await t.test('a chain of a large nftables table is read again when it changes', options, async (t) => {
  const ns = await node(t, ...large.nftables);
  t.match(await ns.sh(changeUnderAgent(nodenetCommand.join(' '))), /kube-proxy\/service-1024/);
});

await t.test('the command reads a UTF-16 file, prints the verdict last, and exits 2 on bad input', async (t) => {
  const file = join(scratch(t), 'rules');
  const rules =
    '\ufeff*filter\r\n:INPUT DROP [0:0]\r\n-A INPUT -p tcp -m comment --comment "web\x07" -m tcp --dport 80 -j REJECT\r\nCOMMIT\r\n';
  writeFileSync(file, rules, 'utf16le');
  const { stdout, exitCode } = await nodenet(['trace', '--rules', file, ...toNode]);
  t.equal(exitCode, 0);
  t.match(stdout, /^Tables: iptables filter$[^]*^input\n {2}iptables filter\/INPUT rule 1: .*web\\u0007/m);
  t.match(stdout, /\nVerdict: reject \(the sender sees "connection refused"\)$/);
  t.match(await nodenet(['trace', '--rules', file, ...incoming, '--dst', 'fd00::1']), {
    exitCode: 2,
    stderr: /both be IPv4/,
  });
  t.match(await nodenet(['trace', '--rules', '-', ...toNode], { input: '*filter\n' }), {
    exitCode: 2,
    stderr: /standard input: line 1: .*cut off/,
  });
});
