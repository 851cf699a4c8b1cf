import t from 'tap';
import { NotRecorded } from '../../probes/errors.ts';
import { describe } from '../../probes/packet/trace/branch.ts';
import { edited } from '../../probes/packet/edit.ts';
import { firewallLines, routingLines } from '../../probes/packet/outline.ts';
import { routeTo } from '../../probes/packet/route/query.ts';
import { trace, traceReply } from '../../probes/packet/trace/trace.ts';
import { lookup, podToPeer, route, stagedModel } from './staged.ts';

t.setTimeout(900_000);

const forward = (...rules) => ({
  tables: { filter: ['-N a', '-N b', ...rules.map((rule) => rule.replace(/^(?!-[APN] )/, '-A FORWARD '))] },
});
const limit = '-m limit --limit 3/min';
const half = '-m statistic --mode random --probability 0.5';
const service = (...endpoints) =>
  endpoints.map(
    (to, at) =>
      `-A PREROUTING -d 10.96.0.1 -p tcp ${at < endpoints.length - 1 ? half : ''} -j DNAT --to-destination ${to}`,
  );
const toService = { ...podToPeer, dst: '10.96.0.1' };

await t.test('what cannot be known clouds the verdict only when it changes it', async (t) => {
  const cases = [
    ['a limited log', [`${limit} -j LOG`], 'accept'],
    ['a limited jump that returns', [`${limit} -j a`, '-A a -j LOG'], 'accept'],
    ['a limited accept above an accept', [`${limit} -j ACCEPT`, '-j ACCEPT', '-P FORWARD DROP'], 'accept'],
    ['a limited drop above a drop', [`${limit} -j DROP`, '-j DROP'], 'drop'],
    ['an unknown match beside one that fails', ['-m bpf --object-pinned /x -p udp -j DROP'], 'accept'],
    ['a mark that nothing reads', [`${limit} -j MARK --set-mark 1`], 'accept'],
    ['a limited accept above a drop', [`${limit} -j ACCEPT`, '-P FORWARD DROP'], 'unknown', 1],
    [
      'a mark that a drop reads',
      [`${limit} -j MARK --set-mark 2`, `${limit} -j MARK --or-mark 1`, '-m mark --mark 1/1 -j DROP'],
      'unknown',
      2,
    ],
    ['an unknown target', ['-j TARPIT'], 'unknown', 1],
    ['an unknown option', ['-p tcp -m tcp --tcp-option 5 -j DROP'], 'unknown', 1],
    ['an ipset that cannot be found', ['-m set --match-set gone src -j DROP'], 'unknown', 1],
    ['a proxy', ['-p tcp -j TPROXY --on-port 1'], 'unknown', 1],
    ['a random drop', [`${half} -j DROP`], 'mixed'],
    ['a certain random drop', ['-m statistic --mode random --probability 1.00000000000 -j DROP'], 'drop'],
  ];
  for (const [name, rules, verdict, position] of cases) {
    const traced = await trace(stagedModel(forward(...rules)), podToPeer);
    t.same([traced.verdict, traced.doubt?.at.rule.position], [verdict, position], name);
  }
});

await t.test('a queue accepts while its program keeps up, and drops without one', async (t) => {
  const bound = (number, { waiting = 0, lost = 0 } = {}) =>
    `    ${number}  4321 ${waiting} 2 65531 ${lost}     0    50000  1\n`;
  const older = () => Promise.reject(new NotRecorded('an older snapshot'));
  const cases = [
    ['a program', '--queue-num 1', bound(1), 'accept'],
    ['a few packets lost long ago', '--queue-num 1', bound(1, { lost: 3 }), 'accept'],
    ['no program', '--queue-num 1', bound(2), 'drop'],
    ['no module', '--queue-num 1', undefined, 'drop'],
    ['no program, with bypass', '--queue-num 1 --queue-bypass', '', 'accept'],
    ['a program that loses packets', '--queue-num 1 --queue-bypass', bound(1, { lost: 900 }), 'unknown'],
    ['a program that has stalled', '--queue-num 1', bound(1, { waiting: 1024 }), 'unknown'],
    ['a program on each queue', '--queue-balance 1:2', bound(1) + bound(2), 'accept'],
    ['a program on some queues', '--queue-balance 1:2', bound(2), 'unknown'],
    ['an older snapshot', '--queue-num 1', older, 'unknown'],
    ['an older snapshot, with bypass', '--queue-num 1 --queue-bypass', older, 'accept'],
  ];
  for (const [name, options, listing, verdict] of cases) {
    const host = { networkStatistics: listing === older ? older : () => listing };
    const traced = await trace(stagedModel({ ...forward(`-j NFQUEUE ${options}`), host }), podToPeer);
    t.equal(traced.verdict, verdict, name);
  }
});

await t.test('a hundred doubts that do not matter leave one branch', async (t) => {
  const { branches } = await trace(stagedModel(forward(...Array(100).fill(`${limit} -j a`), '-A a -j LOG')), podToPeer);
  t.match(branches, { length: 1, 0: { doubts: { length: 0 } } });
});

await t.test('endpoints that fare differently are mixed, and a doubt about one is unknown', async (t) => {
  const nat = service('10.244.2.1:80', '10.244.2.2:80', '10.244.2.3:80');
  const traced = (...rules) => trace(stagedModel({ tables: { nat, ...forward(...rules).tables } }), toService);
  const mixed = await traced(
    `${limit} -j MARK --set-mark 1`,
    '-d 10.244.2.2 -j a',
    '-A a -j REJECT --reject-with icmp-host-prohibited',
  );
  t.match(mixed, {
    verdict: 'mixed',
    shown: {
      errno: 'EHOSTUNREACH',
      packet: { dst: '10.244.2.2' },
      stack: [{ position: 2 }],
      base: { chain: 'FORWARD' },
    },
  });
  t.equal((await traced('-d 10.244.2.2 -j DROP', `-d 10.244.2.3 ${limit} -j DROP`)).verdict, 'unknown');
});

await t.test('a sysctl that stops a packet is named with a value that lets it through', async (t) => {
  const strayPod = { ...podToPeer, src: '10.244.9.9' };
  const cases = [
    [{ sysctls: { 'net/ipv4/conf/cni0/forwarding': '0' } }, podToPeer, 'net/ipv4/conf/cni0/forwarding', '1'],
    [
      { sysctls: { 'net/ipv4/conf/cni0/forwarding': '0', 'net/ipv4/ip_forward': '0' } },
      podToPeer,
      'net/ipv4/ip_forward',
      '1',
    ],
    [{ sysctls: { 'net/ipv4/conf/all/rp_filter': '1' } }, strayPod, 'net/ipv4/conf/all/rp_filter', '2'],
    [{ tables: { nat: service('127.0.0.1:988') } }, toService, 'net/ipv4/conf/cni0/route_localnet', '1'],
  ];
  for (const [node, packet, path, needed] of cases) {
    const model = stagedModel(node);
    t.match((await trace(model, packet)).shown, { verdict: 'drop', decidedBy: { kind: 'sysctl', path, needed } });
    t.equal((await trace(edited(model, [{ kind: 'sysctl', path, value: needed }]), packet)).verdict, 'accept');
  }
});

await t.test('a reply from the same bridge is translated back only when netfilter sees the bridge', async (t) => {
  const path = 'net/bridge/bridge-nf-call-iptables';
  const reply = async (value) => {
    const model = stagedModel({ tables: { nat: service('10.244.1.6:8080') }, sysctls: { [path]: value } });
    return (await traceReply(model, (await trace(model, toService)).shown)).shown;
  };
  t.match(await reply('1'), { verdict: 'accept', packet: { src: '10.96.0.1', sport: 80, out: 'cni0' } });
  t.match(await reply('0'), { verdict: 'drop', decidedBy: { path, value: '0' } });
  t.match(await reply(undefined), { verdict: 'drop', decidedBy: { path, value: 'missing' } });
});

await t.test('the reply to an untracked packet starts a connection of its own', async (t) => {
  const model = stagedModel({
    tables: {
      raw: ['-A PREROUTING -i cni0 -j NOTRACK'],
      ...forward('-m conntrack --ctdir REPLY -j ACCEPT', '-i eth0 -j DROP').tables,
    },
  });
  const { shown } = await trace(model, { ...podToPeer, protocol: 'udp' });
  t.equal((await traceReply(model, shown)).verdict, 'drop');
});

await t.test('a protocol without ports meets no port match', async (t) => {
  const model = stagedModel({
    tables: { filter: ['-P INPUT DROP', '-A INPUT -p udp ! --dport 1 -j ACCEPT', '-A INPUT -p ipencap -j ACCEPT'] },
  });
  const packet = { src: '192.0.2.11', dst: '192.0.2.10', in: 'eth0' };
  t.match((await trace(model, { ...packet, protocol: 'ipip' })).shown, {
    fate: 'delivered',
    decidedBy: { rule: { position: 2 } },
  });
  t.same(describe((await trace(model, { ...packet, protocol: 'esp' })).shown.decidedBy), {
    source: 'iptables-nft filter/INPUT policy',
    text: '-P INPUT DROP',
  });
});

await t.test('routing', async (t) => {
  const routes = [route('10.244.2.0/24', undefined, { type: 'blackhole', table: '7' })];
  const discover = { src: '0.0.0.0', dst: '255.255.255.255', protocol: 'udp', dport: 67, in: 'eth0' };
  t.equal((await trace(stagedModel(), discover)).shown.fate, 'delivered');
  const udpByBridge = {
    routes: [route('0.0.0.0/0', 'cni0', { table: '7' })],
    sysctls: { 'net/ipv4/conf/all/rp_filter': '1' },
  };
  const stray = { src: '10.244.9.9', dst: '10.244.1.1', protocol: 'udp', dport: 53, in: 'cni0' };
  const withRule = async (more) =>
    (await trace(stagedModel({ ...udpByBridge, rules: [lookup(5, '7', { ipproto: '17', ...more })] }), stray)).verdict;
  t.same(
    [await withRule({}), await withRule({ iif: 'lo' })],
    ['accept', 'drop'],
    "rp_filter ignores a protocol rule that is for the node's own packets",
  );
  const byUser = stagedModel({ routes, rules: [lookup(5, '7', { others: ['uid_start'] })] });
  t.match(await trace(byUser, { ...podToPeer, src: '192.0.2.10', in: undefined }), {
    verdict: 'unknown',
    doubt: { at: { rule: { priority: 5 } } },
  });
  t.match(await routeTo(stagedModel(), { dst: '198.51.100.1' }), {
    device: 'eth0',
    gateway: '192.0.2.1',
    src: '192.0.2.10',
    text: 'default via 192.0.2.1 dev eth0',
  });
});

await t.test('edits are laid over the rules without moving them', async (t) => {
  const model = stagedModel(forward('-p tcp -j DROP', '-j REJECT'));
  const { rule } = (await trace(model, podToPeer)).shown.decidedBy;
  const after = async (...edits) => (await trace(await edited(model, edits).again(), podToPeer)).shown;
  const insert = (before, accept) => ({ kind: 'insert', chain: rule, before, accept });
  t.match(await after(insert(1, { src: '10.244.0.0/16', in: 'cni*', protocol: 'tcp', dport: 80 })), {
    verdict: 'accept',
    decidedBy: { rule: { position: 0 } },
  });
  t.match(await after(insert(1, { established: true }), insert(2, {}), insert(undefined, {})), {
    verdict: 'drop',
    decidedBy: { rule: { position: 1 } },
  });
  t.match(await after({ kind: 'delete', rule }), { verdict: 'reject', decidedBy: { rule: { position: 2 } } });
});

await t.test('a chain that vanished is read again, and is an error if it stays away', async (t) => {
  const staged = (texts) => {
    let reading = 0;
    const listing = () => [
      { store: 'iptables-nft', family: 'ip', table: 'filter', partial: true, text: texts[reading] ?? texts[0] },
    ];
    return stagedModel({
      host: {
        firewallTables: listing,
        forgetFirewall: () => reading++,
        iptablesChain: () => undefined,
        nftChain: () => undefined,
      },
    });
  };
  t.equal((await trace(staged(['-A FORWARD -j gone', '-P FORWARD DROP']), podToPeer)).verdict, 'drop');
  await t.rejects(trace(staged(['-A FORWARD -j gone']), podToPeer), /filter\/gone is jumped to, but does not exist/);
});

await t.test('past a limit the tracer refuses', async (t) => {
  const numbers = Array.from({ length: 30 }, (_, number) => number);
  const doubling = numbers.flatMap((n) => [`-N c${n + 1}`, `-A c${n} -j c${n + 1}`, `-A c${n} -j c${n + 1}`]);
  const refuses = (rules, message) => t.rejects(trace(stagedModel(forward(...rules)), podToPeer), message);
  await refuses(['-j a', '-A a -j b', '-A b -g a'], /more than 256 jumps deep/);
  await refuses(['-j c0', ...doubling], /matches more than 250000 rules/);
  await refuses(
    numbers.map((n) => `${limit} -j MARK --or-mark ${2 ** n}`),
    /more than 10000 ways/,
  );
});

await t.test('a chain is found in a dump too long to index', async (t) => {
  const filler = Array.from({ length: 30_000 }, (_, n) => `-A KUBE-SEP-${n} -s 10.244.3.4/32 -j KUBE-MARK-MASQ`);
  const model = stagedModel(forward('-j KUBE-SEP-7', ...filler, '-A KUBE-SEP-7 -j DROP'));
  t.match((await trace(model, podToPeer)).shown.decidedBy.rule, { chain: 'KUBE-SEP-7', position: 2 });
});

await t.test("outlines leave out Services, pods and the node's own addresses", async (t) => {
  const node = (address, hash) =>
    stagedModel({
      address,
      routes: [route(`10.244.1.${hash}/32`, `cali${hash}abcdef`)],
      tables: {
        filter: [`:INPUT DROP [${hash}:1]`, `-A INPUT -d ${address}/32 -j ACCEPT`],
        nat: [
          '-N KUBE-SERVICES',
          `-A KUBE-SERVICES -d 10.96.0.${hash}/32 -j KUBE-SVC-${hash}`,
          `-A KUBE-SVC-${hash} -j DROP`,
        ],
      },
    });
  const [a, b] = [node('192.0.2.10', 1), node('192.0.2.11', 2)];
  t.same(await firewallLines(a), [
    'iptables-nft filter/INPUT: policy drop',
    'iptables-nft filter/INPUT: -d <address of eth0> -j ACCEPT',
  ]);
  t.same(await firewallLines(b), await firewallLines(a));
  t.same(await routingLines(b), await routingLines(a));
  t.ok((await routingLines(a)).includes('ipv4 route default via 192.0.2.1 dev eth0'));
});
