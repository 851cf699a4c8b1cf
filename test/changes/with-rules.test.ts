// The oracle is the real tool: each file is judged first, and then loaded on the node. RULE_FILES=200 makes the long run.
import { chmodSync, cpSync, writeFileSync } from 'node:fs';
import { execa } from 'execa';
import t from 'tap';
import { scratch } from '../lab/host.ts';
import { needsRoot, nodenet, projectRoot } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';
import { randomCases } from './random-rules.ts';

const COUNT = Number(process.env.RULE_FILES ?? 6);
const SEED = Number(process.env.RULE_SEED ?? 1);
t.setTimeout(300_000 + COUNT * 30_000);

const skip = needsRoot('iptables-nft', 'iptables-legacy', 'nft', 'ipset');
const ONLY = ['--only', 'firewall,route,sysctl,proxy,cni'];
const HEALTHY = `${projectRoot}examples/healthy.json.gz`;
const verdict = ({ status, findings }) => [status, ...findings.map((it) => `${it.severity} ${it.check} ${it.subject}`)];

function write(t, name, text) {
  const path = `${scratch(t)}/${name}`;
  writeFileSync(path, text);
  return path;
}

for (const [index, proxy] of ['iptables-nft', 'iptables-legacy'].entries()) {
  t.test(`random files on a node with ${proxy}`, { skip }, async (t) => {
    const { node, root, check } = await stageNode(t, { proxy });
    await node.sh('ipset create office hash:net; ipset add office 10.77.0.0/24');
    const saved = write(t, 'saved', `*raw\nCOMMIT\n${await node.sh(`${proxy}-save`)}\n`);
    const load = ({ name, text }) =>
      node.exec(name === 'rules.v4' ? [`${proxy}-restore`] : ['nft', '-f', '-'], { input: text, reject: false });
    const tally = { refused: 0, broken: 0, ok: 0 };

    for (const [number, { earlier, file }] of randomCases(SEED + index, COUNT / 2).entries()) {
      await node.sh(`nft flush ruleset; ${proxy}-restore ${saved}`);
      if (earlier) await load(earlier);
      const snapshot = `${scratch(t)}/node.json.gz`;
      const source = number % 3 === 2 ? ['--from', snapshot] : ['--host-root', root];
      if (number % 3 === 2) await node.nodenet(['snapshot', '--host-root', root, snapshot]);
      const judged = await node.nodenet([
        'check',
        '-o',
        'json',
        ...ONLY,
        ...source,
        '--with-rules',
        write(t, file.name, file.text),
      ]);
      const about = { earlier, file, stderr: judged.stderr };
      if ((await load(file)).failed) {
        t.match(
          judged,
          { exitCode: 2, stdout: /^$/, stderr: /: line \d+: .* refuses it: / },
          `file ${number} is refused`,
          about,
        );
        tally.refused++;
        continue;
      }
      const real = await check(...ONLY);
      t.same(judged.stdout && verdict(JSON.parse(judged.stdout)), verdict(real), `file ${number}`, about);
      tally[real.status === 'critical' ? 'broken' : 'ok']++;
    }
    t.comment(JSON.stringify(tally));
  });
}

t.test('a snapshot holds what is needed once a file has replaced the Service rules', { skip }, async (t) => {
  const { node, root } = await stageNode(t);
  const snapshot = `${scratch(t)}/node.json.gz`;
  await node.nodenet(['snapshot', '--host-root', root, snapshot]);
  const { checks } = await node.check(
    ...ONLY,
    '--from',
    snapshot,
    '--with-rules',
    write(t, 'rules.v4', '*nat\nCOMMIT\n'),
  );
  t.same(
    checks.filter(({ status }) => status === 'error'),
    [],
  );
});

t.test('it applies nothing, and tells what comes back from what is lost', { skip }, async (t) => {
  const { node, pod, ip, check } = await stageNode(t);
  await node.sh(
    `iptables-nft -t nat -N CNI-HOSTPORT-DNAT; iptables-nft -t nat -A OUTPUT -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT`,
  );
  const rules = () => node.sh('nft --stateless list ruleset');
  const before = await rules();
  const flush = write(t, 'nftables.conf', 'flush ruleset\n');
  const closed = write(t, 'rules.v4', '*filter\n:FORWARD DROP [0:0]\nCOMMIT\n');
  const report = await check('--with-rules', flush, '--with-rules', closed);
  t.match(report, {
    status: 'critical',
    loaded: [
      {
        command: 'nft -f',
        removes: [
          { owner: 'the CNI plugins', rules: 1, comesBack: false },
          { owner: 'the kubelet' },
          { owner: 'kube-proxy', comesBack: true },
        ],
      },
      { command: 'iptables-nft-restore', removes: [] },
    ],
  });
  t.match(verdict(report).join('\n'), /critical firewall.blocked-flow .*FORWARD.*policy/i);
  t.notOk(
    report.flows?.some(({ status }) => status === 'proven'),
    'no probe vouches for rules that it never met',
  );
  t.equal(await rules(), before);
  t.equal(await dial(pod, ip.peerPod, 8080), 'ok');
});

t.test('a bad file gets exit 2 and its line', { skip }, async (t) => {
  for (const [name, text, message] of [
    [
      'rules.v4',
      '*filter\n-A INPUT -p tcp --dport many -j DROP\nCOMMIT\n',
      /rules.v4: line 2: iptables-nft-restore refuses it: .*many/,
    ],
    ['rules.v4', '*filter\n-A INPUT -j NOWHERE\n-A INPUT -j DROP\nCOMMIT\n', /line 2: .*NOWHERE/],
    ['rules.v4', '*filter\n-A INPUT -j DROP\n', /line \d: .*COMMIT expected/],
    ['rules.v4', '-P INPUT DROP\n', /line 1: iptables-restore needs a line such as \*filter/],
    [
      'rules.v4',
      '*filter\n-A INPUT -m comment --comment "#" -vM /bin/true\nCOMMIT\n',
      /line 2: a file with --modprobe/,
    ],
    ['rules.v4', '*filter\n-A INPUT --modprobe=/bin/true\nCOMMIT\n', /line 2: a file with --modprobe is not loaded/],
    [
      'a.nft',
      '# mine\ntable inet t {\n\tchain c {\n\t\ttcp dport 22 acept\n\t}\n}\n',
      /a.nft: line 4: nft refuses it: syntax error/,
    ],
    ['a.nft', 'table inet t { chain c { iif ens9 accept; }; }\n', /line 1: .*Interface does not exist/],
    ['a.nft', '\ndelete rule ip filter FORWARD handle 4\n', /line 2: a handle means nothing/],
    ['a.nft', '# nothing\n', /it holds no rules/],
  ]) {
    const result = await nodenet(['check', '--from', HEALTHY, '--with-rules', write(t, name, text)]);
    t.match(result, { exitCode: 2, stdout: /^$/, stderr: message });
  }
});

t.test('with a snapshot it needs no root, and reads a file from Windows', { skip }, async (t) => {
  const home = scratch(t);
  for (const path of ['dist', 'package.json', 'examples/healthy.json.gz'])
    cpSync(projectRoot + path, `${home}/${path}`, { recursive: true });
  writeFileSync(
    `${home}/closed.nft`,
    '\ufefftable inet t {\r\n\tchain f {\r\n\t\ttype filter hook forward priority 0; policy drop\r\n\t}\r\n}',
  );
  writeFileSync(`${home}/rules.v6`, '*filter\n-A INPUT -s fd00::/8 -j DROP\nCOMMIT\n');
  chmodSync(home, 0o755);
  const run = (file) =>
    execa(
      process.execPath,
      ['dist/agent/main.js', 'check', '--from', 'examples/healthy.json.gz', '--with-rules', file],
      {
        ...{ cwd: home, uid: 65534, gid: 65534, reject: false },
      },
    );
  t.match(await run('closed.nft'), { exitCode: 1, stdout: /CRITICAL .*policy of t\/f/, stderr: /carriage returns/ });
  t.match(await run('rules.v6'), { exitCode: 0, stdout: /^As if after ip6tables-nft-restore rules.v6/ });
});

t.test("trace --rules takes nft's text form", { skip }, async (t) => {
  const rules = `define lan = ens3
    table inet host {
      chain input {
        type filter hook input priority filter; policy drop
        iif $lan tcp dport { 22, 10250 } accept
        iif "wg0" accept
      }
    }
    table netdev edge { chain in { type filter hook ingress device "eth9" priority 0; }; }`;
  const trace = (text, port) =>
    nodenet([
      'trace',
      '--rules',
      write(t, 'nftables.conf', text),
      '-o',
      'json',
      '--in',
      'ens3',
      '--src',
      '192.0.2.1',
      '--dst',
      '192.0.2.2',
      '--dport',
      port,
    ]);
  t.equal(JSON.parse((await trace(rules, '10250')).stdout).verdict, 'accept');
  t.equal(JSON.parse((await trace(rules, '80')).stdout).verdict, 'drop');
  t.match(await trace(rules.replace('wg0" accept', 'wg0" acept'), '80'), {
    exitCode: 2,
    stderr: /nftables.conf: line 6: nft refuses it/,
  });
});
