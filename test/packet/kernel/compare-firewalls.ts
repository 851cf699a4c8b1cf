// Sends real packets through random firewalls, and compares what the kernel does with what the tracer says.
// As root: unshare --net node --import tsx test/packet/kernel/compare-firewalls.ts SEED PACKETS [FIRST-FIREWALL]
import { isDeepStrictEqual } from 'node:util';
import { liveMachine } from '../../../probes/host/live.ts';
import { describe } from '../../../probes/packet/trace/branch.ts';
import { modelOf } from '../../../probes/packet/load.ts';
import { chainLabel } from '../../../probes/packet/rule.ts';
import { trace, traceReply } from '../../../probes/packet/trace/trace.ts';
import { dice } from './dice.ts';
import { ipsets, iptablesRules, isGuard, nftTable } from './firewalls.ts';
import { addressesOf, buildStage, run, shell, sysctl } from './stage.ts';
import { address, families, nodeHosts, nodeLinks, peers, ports, realHosts, virtualHosts } from './topology.ts';

const PACKETS_PER_FAMILY = 40;
const [seed = '1', wanted = '400', first = '0'] = process.argv.slice(2);
const MAX_DISAGREEMENTS = 3;
const tally = {
  packets: 0,
  firewalls: 0,
  verdicts: {},
  deciders: {},
  translated: 0,
  answered: 0,
  sentAgain: 0,
  disagreements: [],
};
const bump = (counts, key) => (counts[key] = (counts[key] ?? 0) + 1);
let sent = 0;
const ask = shell();
const tool = (family, backend) => `${family === 'ipv4' ? 'iptables' : 'ip6tables'}-${backend}`;

function loadFirewall(d) {
  run(['nft', 'flush', 'ruleset']);
  run(['conntrack', '-F']);
  run(['ipset', '-exist', 'restore'], ipsets(d));
  const restore = (backend) =>
    families.forEach((family) => run([`${tool(family, backend)}-restore`], iptablesRules(d, family)));
  restore('legacy');
  run(['nft', '-f', '-'], nftTable(d, 'first'));
  restore('nft');
  run(['nft', '-f', '-'], nftTable(d, 'second'));

  sysctl('net/ipv6/conf/all/forwarding', Number(d.chance(95)));
  for (const name of ['iptables', 'ip6tables']) sysctl(`net/bridge/bridge-nf-call-${name}`, Number(d.chance(75)));
  for (const link of ['all', ...Object.keys(nodeLinks)]) {
    sysctl(`net/ipv4/conf/${link}/forwarding`, Number(d.chance(95)));
    sysctl(`net/ipv4/conf/${link}/rp_filter`, d.pick([0, 0, 0, 0, 1, 2]));
    sysctl(`net/ipv4/conf/${link}/route_localnet`, Number(d.chance(30)));
  }
}

/** The packets that each rule has matched, by `chain#position`. The kernel is asked, not the tracer's readers. */
async function readCounters(family, natives) {
  const counts = new Map();
  const ip = family === 'ipv4' ? 'ip' : 'ip6';
  const positions = new Map();
  const count = (chain, packets) => {
    const label = chainLabel(chain);
    positions.set(label, (positions.get(label) ?? 0) + 1);
    if (packets !== undefined) counts.set(`${label}#${positions.get(label)}`, packets);
  };
  for (const backend of ['legacy', 'nft']) {
    let table;
    for (const line of (await ask(`${tool(family, backend)}-save -c`)).split('\n')) {
      if (line.startsWith('*')) table = line.slice(1);
      const [, packets, chain] = /^\[(\d+):\d+\] -A (\S+)/.exec(line) ?? [];
      if (chain)
        count(
          { store: `iptables-${backend}`, family: ip, table, chain },
          isGuard(line) || /-m (limit|length|statistic)/.test(line) ? undefined : Number(packets),
        );
    }
  }
  for (const table of natives) {
    for (const { rule } of JSON.parse(await ask(`nft -j list table ${table.family} ${table.table}`)).nftables) {
      const counter = rule?.expr.find((statement) => statement.counter)?.counter;
      // `dnat ip` in an inet table, and a copy of conntrack's mark, can end a rule after its counter.
      const inexact = rule && /"limit"|"length"|"value":\{"ct"|"dnat":\{"family"/.test(JSON.stringify(rule));
      if (rule) count({ store: 'nftables', ...rule }, inexact ? undefined : counter?.packets);
    }
  }
  return counts;
}

function randomPacket(d, family) {
  const sender = d.pick(['node', ...Object.keys(peers)]);
  const own = peers[sender]?.hosts ?? nodeHosts;
  const others = [...realHosts, ...realHosts, ...virtualHosts].filter(
    (host) => sender === 'node' || !own.some((it) => isDeepStrictEqual(it, host)),
  );
  const packet = {
    src: address(family, d.chance(60) ? own[0] : d.pick(own)),
    dst: address(family, d.pick(others)),
    protocol: d.pick(['tcp', 'udp']),
    sport: d.pick([21000, 31000, 41000]) + (sent++ % 1000),
    dport: d.pick(ports),
    in: peers[sender]?.port ?? peers[sender]?.link,
    outPort: sender === 'podA' ? 'vethB' : 'vethA',
  };
  return { sender, packet };
}

/** The machine at which an accepted branch arrives, if it has the branch's destination. */
function receiverOf({ verdict, fate, packet }) {
  if (verdict !== 'accept') return undefined;
  if (fate === 'delivered') return 'node';
  return Object.keys(peers).find(
    (name) => peers[name].link === packet.out && addressesOf(peers[name].hosts).includes(packet.dst),
  );
}

const tupleText = ({ src, sport, dst, dport }) => `${src} ${sport} ${dst} ${dport}`;

/** Each exchange that the tracer holds possible. `undefined` when a peer would be sent its own address. */
async function predict(model, sender, traced) {
  const exchanges = [];
  for (const request of traced.branches) {
    const server = receiverOf(request);
    const owns = (name, ip) => addressesOf(peers[name]?.hosts ?? []).includes(ip);
    if (owns(sender, request.packet.dst) || owns(server, request.packet.src)) return undefined;
    const arrival = peers[server] && { in: peers[server].link, inPort: peers[server].port };
    const replies = server ? (await traceReply(model, request, arrival)).branches : [undefined];
    for (const reply of replies) {
      const { src, sport, dst, dport } = request.sent;
      const answered =
        reply &&
        receiverOf(reply) === sender &&
        tupleText(reply.packet) === tupleText({ src: dst, sport: dport, dst: src, dport: sport });
      const served = server && request.sent.protocol === 'udp' ? `${server} ${tupleText(request.packet)}` : undefined;
      exchanges.push({ request, reply, served, answered: Boolean(answered) });
    }
  }
  return exchanges;
}

const keyOf = (source) => source.replace(/ rule (\d+).*/, '#$1');
const stepsOf = ({ request, reply }) => [...request.steps, ...(reply?.steps ?? [])];

/** Branches that a doubt parted and that met again are kept as one, so their steps are not all that can happen. */
const isExact = (exchange) => !stepsOf(exchange).some(({ effect }) => effect?.includes('assumed'));

/** The rules that the kernel counted more or less often than the tracer. */
function miscounted(exchanges, hits) {
  const traced = {};
  for (const { source } of exchanges.flatMap(stepsOf)) bump(traced, keyOf(source));
  return [...hits]
    .filter(([key, count]) => count !== (traced[key] ?? 0))
    .map(([key, count]) => `${key} matched ${count} times`);
}

function socketsAgree({ request, served, answered }, seen) {
  const wrongError = seen.errno && request.verdict !== 'accept' && seen.errno !== request.errno;
  return seen.served === served && seen.answered === answered && !wrongError;
}

function agrees(exchange, seen, hits) {
  if (!socketsAgree(exchange, seen)) return false;
  if (isExact(exchange)) return miscounted([exchange], hits).length === 0;
  const stopped = [exchange.request, exchange.reply].filter((branch) => branch && branch.verdict !== 'accept');
  return stopped.every(({ decidedBy }) => hits.get(keyOf(describe(decidedBy).source)) !== 0);
}

/** Sends packets, and gives what the sockets saw of each and what the rules counted of all. */
async function observe(cases, counters) {
  const everywhere = (call) =>
    Promise.all(Object.entries(machines).map(async ([who, machine]) => [who, await call(machine, who)]));
  await everywhere((machine, who) =>
    machine.send(cases.filter(({ sender }) => sender === who).map(({ packet }) => packet)),
  );
  // The servers answer in the first round, and the clients have the answers in the second.
  await everywhere((machine) => machine.report(false));
  const reports = await everywhere((machine) => machine.report(true));
  const seen = cases.map(({ sender, packet: { sport } }) => {
    const [server, report] = reports.find(([, each]) => each[sport]?.served) ?? [];
    const { answered = false, errno } = Object.fromEntries(reports)[sender][sport];
    return { served: server && `${server} ${report[sport].served}`, answered, errno };
  });
  const before = counters.last;
  counters.last = await counters.read();
  return { seen, hits: new Map([...counters.last].map(([key, count]) => [key, count - before.get(key)])) };
}

async function caseOf(model, { sender, packet }) {
  const traced = await trace(model, packet);
  return { sender, packet, traced, exchanges: await predict(model, sender, traced) };
}

/** Gives a description of the disagreement, if there is one. */
async function compareAlone(model, given, counters) {
  let account;
  // A busy machine can delay a packet, or send a SYN twice. The tracer's own errors show every time.
  for (let attempt = 1; attempt <= 3; attempt++) {
    const one = await caseOf(model, {
      ...given,
      packet: { ...given.packet, sport: given.packet.sport + 1000 * attempt },
    });
    const { seen, hits } = await observe([one], counters);
    if (one.exchanges.some((exchange) => agrees(exchange, seen[0], hits))) return undefined;
    tally.sentAgain++;
    const telling = ({ text }) => !/^(-A \S+|counter|-P \S+ ACCEPT|policy accept)$/.test(text);
    const lines = (branch) =>
      branch && [
        branch.verdict,
        branch.errno,
        ...branch.steps
          .filter(telling)
          .map(({ source, text, effect }) => [source, text, effect].filter(Boolean).join(' | ')),
      ];
    const predicted = one.exchanges
      .slice(0, 2)
      .map(({ request, reply, ...rest }) => ({ ...rest, request: lines(request), reply: lines(reply) }));
    account = {
      packet: one.packet,
      kernel: { ...seen[0], miscounted: miscounted(one.exchanges.slice(0, 1), hits) },
      predicted,
    };
  }
  return account;
}

async function compareFamily(name, d, model, family) {
  const all = await Promise.all(
    d.times(PACKETS_PER_FAMILY, PACKETS_PER_FAMILY, () => caseOf(model, randomPacket(d, family))),
  );
  const cases = all.filter(({ exchanges }) => exchanges);
  const natives = (await model.tables(family)).filter(({ store }) => store === 'nftables');
  const counters = { read: () => readCounters(family, natives) };
  counters.last = await counters.read();

  // Packets with one possible way go together: each one's sockets must agree, and every rule's count for all of them.
  const certain = cases.filter(({ exchanges }) => exchanges.length === 1 && isExact(exchanges[0]));
  const { seen, hits } = await observe(certain, counters);
  const expected = certain.map(({ exchanges }) => exchanges[0]);
  const agreed =
    miscounted(expected, hits).length === 0 && expected.every((exchange, index) => socketsAgree(exchange, seen[index]));
  if (!agreed) tally.sentAgain += certain.length;
  for (const one of cases.filter((each) => !agreed || !certain.includes(each))) {
    const account = tally.disagreements.length < MAX_DISAGREEMENTS && (await compareAlone(model, one, counters));
    if (account) tally.disagreements.push({ firewall: name, ...account });
  }

  for (const { traced, exchanges } of cases) {
    const { decidedBy, rewrites } = traced.shown;
    tally.packets++;
    bump(tally.verdicts, `${family} ${traced.verdict}`);
    if (['drop', 'reject'].includes(traced.verdict))
      bump(tally.deciders, (decidedBy.rule ?? decidedBy.chain)?.store ?? decidedBy.kind);
    tally.translated += Number(rewrites.length > 0);
    tally.answered += Number(exchanges.every(({ answered }) => answered));
  }
}

const machines = await buildStage();
while (tally.packets < Number(wanted) && tally.disagreements.length < MAX_DISAGREEMENTS) {
  const name = `${seed}/${Number(first) + tally.firewalls++}`;
  const d = dice(name);
  loadFirewall(d);
  const model = modelOf(liveMachine({ hostRoot: '/' }).open(new AbortController().signal));
  for (const family of families) await compareFamily(name, d, model, family);
}
process.stdout.write(`${JSON.stringify(tally, null, 2)}\n`, () => process.exit(tally.disagreements.length > 0 ? 1 : 0));
