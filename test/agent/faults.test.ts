// A running agent on a staged node that is sick in one way after another.
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import t from 'tap';
import { startAgent } from '../lab/agent.ts';
import { troubles } from '../lab/cluster/agents.ts';
import { scratch, writeTree } from '../lab/host.ts';
import { rejectForwarding } from '../lab/incidents.ts';
import { eventually, namespace, needsRoot } from '../lab/namespace.ts';
import { iptablesServices } from '../lab/node-services.ts';
import { stageNode } from '../lab/node.ts';

const options = () => ({ skip: needsRoot('iptables', 'nft', 'curl'), timeout: 600_000 });
t.setTimeout(1_200_000);
t.jobs = 2;

/** The agent runs the firewall's tools again only after a change to the rules. */
const TOUCH_RULES = "nft 'add table inet brief; delete table inet brief'";
/** And it lists the links again only after a change to one. */
const TOUCH_LINKS = 'ip link set lo alias "touched-$RANDOM"';

// The machine's clock is not ours to set, so the agent's wall clock is shifted by the number in a file.
const shiftedClock = (file) =>
  `import { openSync, readSync } from 'node:fs';
  const [real, file, text] = [Date.now, openSync('${file}'), Buffer.alloc(20)];
  Date.now = () => real() + Number(text.toString('utf8', 0, readSync(file, text, { position: 0 })));`;

async function sickNode(t, staging) {
  const lab = await stageNode(t, {
    ...staging,
    kubelet: 'https',
    files: { '/etc/resolv.conf': 'nameserver 10.77.0.1\n' },
  });
  const folder = scratch(t);
  const [shims, shift] = [`${folder}/bin`, `${folder}/shift`];
  writeTree(folder, { '/bin': null, '/shift': '0', '/clock.mjs': shiftedClock(shift) });
  const env = { PATH: `${shims}:${process.env.PATH}`, NODE_OPTIONS: `--import=${folder}/clock.mjs` };
  const agent = await startAgent(t, ['--host-root', lab.root, '--interval', '200ms'], { run: lab.node.nodenet, env });
  const get = (path) => lab.node.sh(`curl -sSf -m 20 ${agent.url}${path}`);
  const reportWhere = (what, accept) =>
    eventually(
      what,
      async () => {
        const report = JSON.parse(await get('/findings'));
        if (!accept(report)) throw new Error(`${report.status}: ${troubles(report).join('; ')}`);
        return report;
      },
      120,
    );
  const healthy = () => reportWhere('status ok', ({ status }) => status === 'ok');
  async function cycles(count) {
    const seen = new Set();
    await eventually(
      `${count} cycles`,
      async () => seen.add(/^nodenet_last_cycle.* (.+)/m.exec(await get('/metrics'))[1]).size > count,
      240,
    );
  }
  const alarms = () =>
    agent.log
      .filter(({ msg, severity }) => msg === 'finding appeared' && severity !== 'info')
      .map(({ summary }) => summary);
  const status = (report, check) => report.checks.find(({ id }) => id === check).status;
  const before = await healthy();

  /** `stage` brings the fault about, and returns a function that ends it. */
  const survives = (name, { errs, because, spares }, stage) =>
    t.test(name, { timeout: 300_000 }, async (t) => {
      const end = await stage();
      const report = await reportWhere(`${errs} to err`, ({ checks }) =>
        checks.some(({ id, status, reason }) => id === errs && status === 'error' && because.test(reason)),
      ).finally(end);
      t.equal(report.status, 'unknown');
      t.same([status(report, spares), status(before, spares)], ['pass', 'pass'], `${spares} is spared`);
      await healthy();
      t.same(alarms(), [], 'it recovers, having raised no false finding');
    });

  const shim = (tools, script) => async () => {
    for (const tool of tools) writeFileSync(`${shims}/${tool}`, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
    await lab.node.sh(tools.includes('ip') ? TOUCH_LINKS : TOUCH_RULES);
    return () => tools.forEach((tool) => rmSync(`${shims}/${tool}`));
  };
  /** Runs shell lines until they are told to stop, or for two minutes. */
  const meanwhile = (script) => {
    const [started, stop] = [`${folder}/started`, `${folder}/stop`];
    const job = lab.node.start([
      'bash',
      '-ec',
      script.replaceAll('STARTED', `touch ${started}`).replaceAll('RUNNING', `[ ! -e ${stop} -a $SECONDS -lt 120 ]`),
    ]);
    return eventually('the fault to begin', () => lab.node.sh(`rm ${started}; echo yes`)).then(() => async () => {
      writeFileSync(stop, '');
      const { exitCode, stderr } = await job;
      rmSync(stop);
      if (exitCode !== 0) throw new Error(stderr);
    });
  };
  return { ...lab, ...agent, get, shift, folder, reportWhere, healthy, cycles, alarms, survives, shim, meanwhile };
}

const firewall = (because) => ({ errs: 'firewall.blocked-flow', because, spares: 'dns.loopback-resolver' });

t.test('tools', options(), async (t) => {
  const { survives, shim, node, meanwhile, folder } = await sickNode(t);
  const readers = ['iptables-nft', 'iptables-nft-save', 'nft'];
  await survives('one hangs', firewall(/did not finish in/), shim(readers, 'exec sleep 60'));
  await survives('one is killed', firewall(/was killed by SIGKILL/), shim(readers, 'kill -9 $$'));
  await survives('one floods', firewall(/printed too much/), shim(readers, 'exec yes'));
  await survives('one is refused', firewall(/Permission denied/), shim(readers, 'echo Permission denied >&2; exit 4'));
  for (const tools of [readers.slice(0, 2), ['nft'], ['ip']]) {
    await survives(`${tools[0]} prints garbage`, firewall(/./), shim(tools, 'head -c 2000 /dev/urandom'));
    await survives(`${tools[0]} prints nothing`, firewall(/./), shim(tools, 'true'));
  }
  await survives('they are missing', firewall(/is not installed/), () =>
    meanwhile(`cp /usr/sbin/nft ${folder}; mount -t tmpfs none /usr/sbin; ${folder}/${TOUCH_RULES}
      STARTED; while RUNNING; do sleep 0.1; done; umount -l /usr/sbin`),
  );
  t.equal(await node.sh('pgrep -c "^(yes)$" || true'), '0', 'no child is left behind');
});

t.test('a tool hangs while a fault is open', options(), async (t) => {
  const { shim, node, get, reportWhere, healthy, log } = await sickNode(t);
  const isRule = ({ check }) => check === 'firewall.blocked-flow';
  const undo = await rejectForwarding(node);
  const found = (await reportWhere('the fault', ({ findings }) => findings.some(isRule))).findings.find(isRule);
  const end = await shim(['iptables-nft', 'iptables-nft-save'], 'exec sleep 60')();
  const errs = ({ id, status }) => id === found.check && status === 'error';
  const report = await reportWhere('its check to err', ({ checks }) => checks.some(errs));
  t.equal(report.status, 'critical');
  t.match(report.findings.find(isRule), { id: found.id, since: found.since, lastConfirmed: String });
  t.match(await get('/metrics'), 'nodenet_causes{check="firewall.blocked-flow",severity="critical"} 1');
  const cleared = () => log.some(({ msg, check }) => msg === 'finding cleared' && check === found.check);
  t.notOk(cleared());
  end();
  await undo();
  await healthy();
  await t.resolves(eventually('the log to say so', cleared));
});

t.test('a tool hangs from the very start', options(), async (t) => {
  const node = await namespace(t);
  const folder = scratch(t);
  writeFileSync(`${folder}/ip`, `#!/bin/sh\ntouch ${folder}/hung; exec sleep 600\n`, { mode: 0o755 });
  const { url } = await startAgent(t, [], { run: node.nodenet, env: { PATH: `${folder}:${process.env.PATH}` } });
  await eventually('ip to hang', () => existsSync(`${folder}/hung`));
  const { status, host } = JSON.parse(await eventually('a report', () => node.sh(`curl -sf -m 20 ${url}/findings`)));
  t.same([status, typeof host.virtual], ['unknown', 'boolean']);
});

t.test('descriptors run out', options(), async (t) => {
  const { node, log, healthy, alarms } = await sickNode(t);
  const pid = await node.sh("pgrep -f '[m]ain.[jt]s serve'");
  const limit = (count) => node.sh(`prlimit --pid ${pid} --nofile=${count}:`);
  const erred = () => log.filter(({ msg }) => msg === 'check erred').length;
  // With none to spare every call fails, and with a few only some do.
  for (const count of [3, 26]) {
    const earlier = erred();
    await limit(count);
    await eventually(`checks to err with ${count} descriptors`, () => erred() > earlier).finally(() => limit(1024));
    await healthy();
  }
  t.same(alarms(), []);
  t.notOk(log.find(({ msg }) => msg === 'the cycle failed'));
});

t.test('files and servers', options(), async (t) => {
  const { survives, meanwhile, node, root } = await sickNode(t);
  const file = `${root}/etc/resolv.conf`;
  const resolver = (because) => ({ errs: 'dns.loopback-resolver', because, spares: 'firewall.blocked-flow' });
  const replaced = (make) => async () => {
    await node.sh(`ln ${file} ${file}.kept; ${make} ${file}.new; mv ${file}.new ${file}`);
    return () => node.sh(`mv ${file}.kept ${file}`);
  };
  await survives('a file is a FIFO', resolver(/resolv.conf: it is not a regular file/), replaced('mkfifo'));
  await survives('a file is huge', resolver(/resolv.conf: it is larger than/), replaced('truncate -s 20G'));

  // A FUSE mount that no daemon answers is as dead as a lost NFS server.
  mkdirSync(`${root}/dead`);
  await survives('a read never returns', resolver(/the read did not finish/), async () => {
    const mount = `exec 7<>/dev/fuse; mount -i -c -t fuse -o fd=7,rootmode=40000,user_id=0,group_id=0 dead ${root}/dead`;
    const unmount = await meanwhile(
      `${mount}; STARTED; while RUNNING; do sleep 0.1; done; exec 7>&-; umount -l -c ${root}/dead`,
    );
    const restore = await replaced('ln -s /dead/resolv.conf')();
    return () => restore().then(unmount);
  });

  await survives(
    'the runtime accepts and never answers',
    { errs: 'image.user', because: /containerd.sock/, spares: 'firewall.blocked-flow' },
    () => {
      const socket = `${root}/run/containerd/containerd.sock`;
      const serve = `${process.execPath} -e "net.createServer(() => {}).listen('${socket}')"`;
      return meanwhile(
        `mkdir -p ${root}/run/containerd; ${serve} & STARTED; while RUNNING; do sleep 0.1; done; rm ${socket}; kill $!`,
      );
    },
  );
});

for (const proxy of ['iptables-nft', 'iptables-legacy']) {
  t.test(`a restless node with ${proxy}`, options(), async (t) => {
    const { meanwhile, cycles, alarms, healthy, node, root, folder, services, ip, log } = await sickNode(t, { proxy });
    // Each sync renames every endpoint's chain, as kube-proxy does when endpoints change.
    const rules = iptablesServices(services, ip.clusterCidr);
    writeTree(folder, { '/a': rules, '/b': rules.replaceAll('KUBE-SEP-', 'KUBE-SEP-B') });
    const stop = await meanwhile(`STARTED; while RUNNING; do
      ${proxy}-restore ${folder}/a; ip link add vethgone type veth peer name vethgone2; ip link set vethgone master cni0 up
      printf '%064d\\r\\neth0' 9 >${root}/var/lib/cni/networks/lab/10.244.1.99; (exec -a coredns sleep 0.02) &
      ${proxy}-restore ${folder}/b; ip link del vethgone; rm ${root}/var/lib/cni/networks/lab/10.244.1.99
    done`);
    await cycles(12).finally(stop);
    await healthy();
    t.same(alarms(), [], 'rules, links, files and processes come and go with no false finding');

    const erred = () => log.filter(({ msg }) => msg === 'check erred').length;
    const earlier = erred();
    await node.sh('mount -t tmpfs none /run');
    const unlock = await meanwhile('exec 7>/run/xtables.lock; flock 7; STARTED; while RUNNING; do sleep 0.1; done');
    await cycles(2).finally(unlock);
    t.equal(erred(), earlier, 'it needs no xtables lock, so it can hold up nobody');
  });
}

t.test('the clock jumps, and the disk is read-only', options(), async (t) => {
  const { shift, cycles, get, node, root, alarms } = await sickNode(t);
  await node.sh(`mount --bind -o ro ${root} ${root}; mount -o remount,bind,ro /`);
  for (const hours of [6, 1, 0]) {
    writeFileSync(`${shift}`, `${hours * 3_600_000}`);
    await cycles(2);
    const { status, stale, checkedAt } = JSON.parse(await get('/findings'));
    t.same([status, stale, Math.round((Date.parse(checkedAt) - Date.now()) / 3_600_000) + 0], ['ok', undefined, hours]);
    t.equal(await get('/healthz'), 'ok');
  }
  t.same(alarms(), []);
});
