// The interval is an hour here, so whatever the agent notices, a notification has made it notice.
import { readFileSync } from 'node:fs';
import t from 'tap';
import { startAgent } from '../lab/agent.ts';
import { eventually, needsRoot } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';

t.setTimeout(400_000);

async function watchedNode(t, options) {
  const lab = await stageNode(t, options);
  const agent = await startAgent(t, ['--host-root', lab.root, '--interval', '1h'], { run: lab.node.nodenet });
  const get = async (path) => JSON.parse(await lab.node.sh(`curl -sSf '${agent.url}${path}'`));
  await eventually('the first cycle', () => get('/findings'));
  /** Runs shell lines on the node, and returns the first line after them in the log that has these fields. */
  async function after(script, fields, more = () => {}) {
    const from = agent.log.length;
    await lab.node.sh(script);
    more();
    const start = Date.now();
    const matches = (line) => Object.entries(fields).every(([key, value]) => line[key] === value);
    const line = await eventually(
      `${JSON.stringify(fields)} after ${script}`,
      () => agent.log.slice(from).find(matches),
      90,
    );
    t.comment(`${Date.parse(line.time) - start} ms from ${script.slice(0, 60)} to "${line.msg}"`);
    return line;
  }
  return { ...lab, agent, get, after };
}

const appeared = (check) => ({ msg: 'finding appeared', check, severity: 'critical' });
const cleared = (check) => ({ msg: 'finding cleared', check });

t.test('a change starts a pass, and is remembered', { skip: needsRoot('iptables-nft', 'nft', 'curl') }, async (t) => {
  const { node, pod, ip, agent, get, after } = await watchedNode(t);
  t.match(await get('/history'), { entries: { length: (await get('/findings')).findings.length }, notice: undefined });

  const rule = `FORWARD -d ${ip.peerSubnet} -j REJECT`;
  const { id } = await after(`iptables-nft -I ${rule}`, appeared('firewall.blocked-flow'));
  t.not(await dial(pod, ip.peerPod, 8080), 'ok');
  const report = await get('/findings');
  t.equal(report.status, 'critical');
  t.match(report.findings.find((it) => it.id === id).evidence.at(-1), {
    source: /^just before, at \S+, firewall rules changed by iptables-nft \(pid \d+/,
    text: `+ iptables-nft filter/FORWARD: -d ${ip.peerSubnet} -j REJECT`,
  });
  await after(`iptables-nft -D ${rule}`, { ...cleared('firewall.blocked-flow'), id });
  t.equal(await dial(pod, ip.peerPod, 8080), 'ok');
  const { entries } = await get('/history?since=1h');
  t.match(
    entries.filter((it) => it.id === id || it.section === 'firewall rules'),
    {
      length: 4,
      0: { kind: 'changed', lines: [/^\+ .*REJECT/], by: /^iptables-nft/ },
      1: { kind: 'appeared', after: [{ lines: [/^\+ .*REJECT/] }] },
      2: { kind: 'changed', lines: [/^- .*REJECT/] },
      3: { kind: 'cleared' },
    },
  );

  await after(`ip route replace blackhole ${ip.peerSubnet}`, { msg: 'routes changed' });
  await after(`ip route replace ${ip.peerSubnet} via ${ip.peer}`, { msg: 'routes changed' });
  await after(`ip rule add to ${ip.peerSubnet} prohibit`, appeared('route.blocked-flow'));
  await after(`ip rule del to ${ip.peerSubnet} prohibit`, cleared('route.blocked-flow'));
  await after('sysctl -qw net.ipv4.ip_forward=0', appeared('sysctl.ip-forward'));
  await after('sysctl -qw net.ipv4.ip_forward=1', cleared('sysctl.ip-forward'));
  t.same((await after('ip link set eth0 mtu 1600', { msg: 'links changed' })).lines, [
    '- eth0: up, MTU 1500',
    '+ eth0: up, MTU 1600',
  ]);
  t.same((await after('ip addr add 192.0.2.9/32 dev eth0', { msg: 'links changed' })).lines, [
    '+ eth0: address 192.0.2.9/32',
  ]);

  // Far more messages than the socket holds, while the agent cannot read them. The rule that matters is among those lost.
  const pid = Number(readFileSync(`/proc/${agent.child.pid}/task/${agent.child.pid}/children`, 'utf8'));
  const flood = `(echo '*nat'; echo ':KUBE-SVC-FLOOD -'; for i in $(seq 20000); do echo "-A KUBE-SVC-FLOOD -p tcp --dport $i"; done; echo COMMIT)`;
  process.kill(pid, 'SIGSTOP');
  await node.sh(`${flood} | iptables-nft-restore --noflush; iptables-nft -I ${rule}`);
  const { lines, by } = await after('true', { msg: 'firewall rules changed' }, () => process.kill(pid, 'SIGCONT'));
  t.match(lines, [/REJECT/]);
  t.equal(by, undefined, 'its notification was lost');
  await eventually('the finding', async () => (await get('/findings')).findings.some((it) => it.id === id));
  t.same(
    agent.log.filter(({ msg }) => /failed|only at the interval/.test(msg)),
    [],
  );
});

t.test(
  'pods and Services that come and go are no news',
  { skip: needsRoot('iptables-nft', 'nft', 'curl') },
  async (t) => {
    const { node, get, after } = await watchedNode(t);
    await after(
      'nft "add table inet count; add chain inet count out { type filter hook output priority 0; }; add rule inet count out oif eth0 meta l4proto { tcp, udp } ct state new counter"',
      { msg: 'firewall rules changed' },
    );
    const before = await get('/history');
    await node.sh(`for i in 1 2 3 4; do
    printf '*nat\n:KUBE-SVC-NEW%s -\n-A KUBE-SERVICES -d 10.96.9.%s -m comment --comment default/web -j KUBE-SVC-NEW%s\nCOMMIT\n' $i $i $i |
      iptables-nft-restore --noflush
    ip link add vethabcdef0$i type veth peer name vethfedcba0$i; ip link set vethabcdef0$i master cni0 up
    sleep 1; ip link del vethabcdef0$i
  done`);
    // A pass that sees this has seen all before it.
    await after('ip route add 192.0.2.0/24 dev eth0', { msg: 'routes changed' });
    t.match((await get('/history')).entries.slice(before.entries.length), { length: 1, 0: { section: 'routes' } });
    t.match(await node.sh('nft list table inet count'), 'counter packets 0 ', 'no probe was sent');
  },
);
