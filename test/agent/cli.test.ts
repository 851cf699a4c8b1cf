import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { gunzipSync, gzipSync } from 'node:zlib';
import { execa } from 'execa';
import t from 'tap';
import { scratch } from '../lab/host.ts';
import { namespace, needsRoot, nodenet, nodenetCommand } from '../lab/namespace.ts';

t.setTimeout(300_000);
t.jobs = 2;
const example = (name) => `examples/${name}.json.gz`;
const folder = scratch(t);
const file = (name, content) => (writeFileSync(`${folder}/${name}`, content), `${folder}/${name}`);
const whole = readFileSync(example('healthy'));
const edited = (changes) => gzipSync(JSON.stringify({ ...JSON.parse(gunzipSync(whole)), ...changes }));

t.test('each example gives its diagnosis, and nothing else', async (t) => {
  for (const [name, expected] of Object.entries({
    healthy: [],
    'firewall-reject': ['firewall.blocked-flow'],
    'dns-upstream': ['firewall.blocked-flow', 'dns.dnsmasq-upstream'],
    'image-group': ['image.user', 'image.architecture'],
    'route-localnet': ['sysctl.route-localnet'],
    'leftover-calico': ['cni.stale-config'],
  })) {
    const { stdout, exitCode } = await nodenet(['check', '--from', example(name), '-o', 'json']);
    const { findings, checks } = JSON.parse(stdout);
    const causes = findings
      .filter(({ severity, causedBy }) => severity !== 'info' && !causedBy)
      .map(({ check }) => check);
    t.same(
      [exitCode, causes, checks.filter(({ status }) => status === 'error')],
      [expected.length > 0 ? 1 : 0, expected, []],
      name,
    );
  }
});

t.test('a snapshot of format 1 still opens', async (t) => {
  const from = ['--from', 'test/snapshots/frozen/format-1.json.gz', '-o', 'json'];
  const report = JSON.parse((await nodenet(['check', ...from])).stdout);
  t.match(report, { node: 'node1', status: 'critical', findings: [{ check: 'firewall.blocked-flow' }] });
  const packet = ['--src', '10.244.1.200', '--dst', '10.96.0.1', '--dport', '443', '--in', 'cni0'];
  t.match(JSON.parse((await nodenet(['trace', ...from, ...packet])).stdout), {
    verdict: 'reject',
    packet: { dst: '10.77.0.1', dport: 6443 },
  });
});

t.test('wrong usage and bad input get exit 2 and one line that names the cause', async (t) => {
  const from = (name, content) => ['check', '--from', file(name, content)];
  for (const [args, message] of [
    [['chek'], /unknown command 'chek'\n\(Did you mean check\?\)/],
    [['check', '--hostroot', '/'], /unknown option '--hostroot'/],
    [['check', '--only', 'firewal'], /firewal is not a check or an area; did you mean firewall\?/],
    [['check', '--host-root', '/no/such'], /--host-root \/no\/such: no such file or directory/],
    [
      ['check', '--config', file('bad.yaml', '\nintervl: 5s')],
      /bad.yaml:2: intervl is not a known key; did you mean interval\?/,
    ],
    [['serve', '--tls-key-file', 'key'], /must be given together/],
    [['check', '--from', 'nowhere'], /cannot read nowhere: no such file or directory/],
    [from('empty', ''), /is empty/],
    [from('other', '{"status":"ok"}'), /is not a nodenet snapshot/],
    [from('cut', whole.subarray(0, -100)), /is cut off/],
    [from('cut.json', gunzipSync(whole).subarray(0, -100)), /is cut off/],
    [
      from('garbled', Buffer.from(whole.toString('latin1').replaceAll('\n', '\r\n'), 'latin1')),
      /is damaged|is cut off/,
    ],
    [
      from('newer', edited({ formatVersion: 2, agentVersion: '9.0.0', recording: 0 })),
      /format 2, newer .* upgrade to 9.0.0/,
    ],
    [
      from('timeless', edited({ recording: { baseline: {}, main: { 'clock()': { value: { now: 'x' } } } } })),
      /is damaged at .*clock/,
    ],
    [from('hollow', edited({ recording: {} })), /is damaged at recording.baseline/],
  ]) {
    const { exitCode, stdout, stderr } = await nodenet(args);
    t.match({ exitCode, stdout, stderr }, { exitCode: 2, stdout: /^$/, stderr: message }, args.join(' '));
    t.match(stderr, /^nodenet: (?!internal).*(\n\(.*)?$/);
  }
  t.match(await nodenet([]), { exitCode: 2, stderr: /^Usage: nodenet/ });
});

t.test('a snapshot that unpacks past the limit is refused within a cap on memory', async (t) => {
  const bomb = file('bomb', Buffer.concat(Array(4096).fill(gzipSync(Buffer.alloc(2 ** 20, ' ')))));
  const result = await execa('prlimit', ['--data=1073741824', ...nodenetCommand, 'check', '--from', bomb], {
    reject: false,
    timeout: 60_000,
  });
  t.match(result, { exitCode: 2, stderr: /unpacks to more than the limit of 256 MiB/ });
});

t.test('help, version, colour and --only', async (t) => {
  t.match(await nodenet(['--version']), { exitCode: 0, stdout: JSON.parse(readFileSync('package.json')).version });
  t.match(await nodenet(['serve', '--help']), { exitCode: 0, stdout: /--listen[^]*--host-root/ });
  const args = ['check', '--from', example('firewall-reject')];
  t.notMatch((await nodenet(args, { env: { CI: 'true' } })).stdout, '\x1b[');
  const onTerminal = await execa('script', ['-qec', [...nodenetCommand, ...args].join(' '), '/dev/null'], {
    reject: false,
    env: { TERM: 'xterm', NO_COLOR: '' },
  });
  t.match(onTerminal, { exitCode: 1, stdout: '\x1b[31mCRITICAL' });
  const { stdout, exitCode } = await nodenet([...args, '--only', 'conntrack'], { env: { NODENET_OUTPUT: 'json' } });
  t.same([exitCode, new Set(JSON.parse(stdout).checks.map(({ id }) => id.split('.')[0]))], [0, new Set(['conntrack'])]);
});

t.test('a silence in the config turns the exit code', async (t) => {
  const config = file('quiet.yaml', 'silences: [{check: sysctl.route-localnet, reason: being moved}]');
  t.match(await nodenet(['--config', config, 'check', '--from', example('route-localnet')]), {
    exitCode: 0,
    stdout: /OK[^]*SILENCED[^]*being moved/,
  });
});

t.test('diff shows the line that matters', async (t) => {
  const changes = async (a, b) => {
    const { stdout, exitCode } = await nodenet(['diff', example(a), example(b), '-o', 'json']);
    return [
      exitCode,
      ...JSON.parse(stdout)
        .sections.filter(({ name }) => name !== 'findings')
        .flatMap(({ changes }) => changes.map(({ side, text }) => side + text)),
    ];
  };
  t.same(await changes('healthy', 'healthy'), [0]);
  t.match(await changes('healthy', 'firewall-reject'), { length: 2, 0: 1, 1: /^\+.*FORWARD: -j REJECT/ });
  t.match((await changes('healthy', 'leftover-calico')).join('\n'), /^\+.*10-calico.conflist/m);
  t.match(
    (await nodenet(['diff', example('route-localnet'), example('healthy')])).stdout,
    /^- .*route_localnet.*0\n\+ .*route_localnet.*1$/m,
  );
});

t.test('on a machine that is not a node', { skip: needsRoot('iptables', 'nft') }, async (t) => {
  const machine = await namespace(t);
  const root = scratch(t);
  const report = await machine.check('--host-root', root);
  t.match(report, {
    status: 'ok',
    findings: { length: 0 },
    notice: /not a Kubernetes node/,
    host: { kernel: String, virtual: Boolean },
  });
  t.equal(await machine.sh("awk '/lo:/ { print $3 }' /proc/net/dev"), '0', 'it sent nothing');

  await t.test('a snapshot goes to standard output, or replaces a file whole or not at all', async (t) => {
    const snapshot = (target, options) => machine.nodenet(['snapshot', target, '--host-root', root], options);
    const { stdout } = await snapshot('-', { encoding: 'buffer', stripFinalNewline: false });
    t.match(await nodenet(['check', '--from', '-'], { input: stdout }), {
      exitCode: 0,
      stdout: /not a Kubernetes node/,
    });

    const target = `${root}/out/node.json.gz`;
    mkdirSync(`${root}/out`);
    t.equal((await snapshot(target)).exitCode, 0);
    t.same([readdirSync(`${root}/out`), statSync(target).mode & 0o777], [['node.json.gz'], 0o600]);
    await machine.sh(`mount -t tmpfs -o size=4k full ${root}/out; echo earlier >${target}`);
    t.match(await snapshot(target), {
      exitCode: 2,
      stderr: `nodenet: cannot write ${target}: no space left on device`,
    });
    t.equal(await machine.sh(`cat ${root}/out/*`), 'earlier');
  });
});
