// Sends real packets through random firewalls, and compares what the kernel does with what the tracer says.
// As root: unshare --net node --import tsx test/packet/kernel/compare-firewalls.ts SEED PACKETS
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { liveMachine } from '../../../probes/host/live.ts';
import { describe } from '../../../probes/packet/branch.ts';
import { modelOf } from '../../../probes/packet/model.ts';
import { chainLabel } from '../../../probes/packet/rule.ts';
import { trace, traceReply } from '../../../probes/packet/trace.ts';
import { dice } from './dice.ts';
import { ipsets, iptablesRules, isGuard, nftTable } from './firewalls.ts';
import { addressesOf, buildStage, run, shell, sysctl } from './stage.ts';
import { address, families, nodeHosts, nodeLinks, peers, ports, realHosts, virtualHosts } from './topology.ts';

const PACKETS_PER_FIREWALL = 40;
const [seed = '1', wanted = '400'] = process.argv.slice(2);
const ask = shell();
const tool = (family, backend) => `${family === 'ipv4' ? 'iptables' : 'ip6tables'}-${backend}`;

function loadFirewall(d) {
  run(['nft', 'flush', 'ruleset']);
  run(['conntrack', '-F']);
  run(['ipset', '-exist', 'restore'], ipsets(d));
  const restore = (backend) => families.forEach((family) => run([`${tool(family, backend)}-restore`], iptablesRules(d, family)));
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
      if (chain) count({ store: `iptables-${backend}`, family: ip, table, chain }, isGuard(line) || /-m (limit|length|statistic)/.test(line) ? undefined : Number(packets));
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

function randomPacket(d, number) {
  // One family after the other, because they share the counters of inet tables.
  const family = families[Number(number % PACKETS_PER_FIREWALL >= PACKETS_PER_FIREWALL / 2)];
  const sender = d.pick(['node', ...Object.keys(peers)]);
  const own = peers[sender]?.hosts ?? nodeHosts;
  const others = [...realHosts, ...realHosts, ...virtualHosts].filter((host) => sender === 'node' || !own.some((it) => isDeepStrictEqual(it, host)));
  const packet = {
    src: address(family, d.chance(60) ? own[0] : d.pick(own)),
    dst: address(family, d.pick(others)),
    protocol: d.pick(['tcp', 'udp']),
    sport: d.pick([21000, 31000, 41000]) + (number % 8000),
    dport: d.pick(ports),
    in: peers[sender]?.port ?? peers[sender]?.link,
    outPort: sender === 'podA' ? 'vethB' : 'vethA',
  };
  return { family, sender, packet };
}

/** The machine at which an accepted branch arrives, if it has the branch's destination. */
function receiverOf({ verdict, fate, packet }) {
  if (verdict !== 'accept') return undefined;
  if (fate === 'delivered') return 'node';
  return Object.keys(peers).find((name) => peers[name].link === packet.out && addressesOf(peers[name].hosts).includes(packet.dst));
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
      const answered = reply && receiverOf(reply) === sender && tupleText(reply.packet) === tupleText({ src: dst, sport: dport, dst: src, dport: sport });
      const served = server && request.sent.protocol === 'udp' ? `${server} ${tupleText(request.packet)}` : undefined;
      exchanges.push({ request, reply, served, answered: Boolean(answered) });
    }
  }
  return exchanges;
}

const keyOf = (source) => source.replace(/ rule (\d+).*/, '#$1');

/** The rules that the kernel counted more or less often than the tracer. */
function differences({ request, reply }, { hits }) {
  const traced = [...request.steps, ...(reply?.steps ?? [])].map(({ source }) => keyOf(source));
  const wrong = [...hits].filter(([key, count]) => count !== traced.filter((it) => it === key).length);
  return wrong.map(([key, count]) => `${key} matched ${count} times`);
}

function agrees(exchange, seen) {
  const { request, reply, served, answered } = exchange;
  if (seen.served !== served || seen.answered !== answered) return false;
  if (seen.errno && request.verdict !== 'accept' && seen.errno !== request.errno) return false;
  const branches = reply ? [request, reply] : [request];
  const steps = branches.flatMap((branch) => branch.steps);
  // Branches that a doubt parted and that met again are kept as one, so only their deciding rule can be compared.
  if (steps.some(({ effect }) => effect?.includes('assumed')))
    return branches.every(({ verdict, decidedBy }) => verdict === 'accept' || seen.hits.get(keyOf(describe(decidedBy).source)) !== 0);
  return differences(exchange, seen).length === 0;
}

const machines = await buildStage();
const tally = { packets: 0, firewalls: 0, verdicts: {}, deciders: {}, translated: 0, answered: 0, disagreements: [] };
const bump = (counts, key) => (counts[key] = (counts[key] ?? 0) + 1);

while (tally.packets < Number(wanted) && tally.disagreements.length < 3) {
  const name = `${seed}/${tally.firewalls++}`;
  const d = dice(name);
  loadFirewall(d);
  const model = modelOf(liveMachine({ hostRoot: '/' }).open(new AbortController().signal));
  const counters = {};
  for (let number = 0; number < PACKETS_PER_FIREWALL; number++) {
    const { family, sender, packet } = randomPacket(d, tally.firewalls * PACKETS_PER_FIREWALL + number);
    const traced = await trace(model, packet);
    const exchanges = await predict(model, sender, traced);
    if (!exchanges) continue;

    const natives = (await model.tables(family)).filter(({ store }) => store === 'nftables');
    const before = counters[family] ?? (await readCounters(family, natives));
    const observe = async () => {
      const reports = await Promise.all(Object.entries(machines).map(async ([who, machine]) => [who, await machine.report()]));
      const [server, { served } = {}] = reports.find(([, report]) => report.served) ?? [];
      const { answered = false, errno } = await machines[sender].report();
      counters[family] = await readCounters(family, natives);
      const hits = new Map([...counters[family]].map(([key, count]) => [key, count - before.get(key)]));
      return { served: served && `${server} ${served}`, answered, errno, hits };
    };
    await machines[sender].send(packet);
    let seen = await observe();
    // A busy kernel may put a packet off for a moment.
    for (let tries = 0; tries < 3 && !exchanges.some((exchange) => agrees(exchange, seen)); tries++) seen = await sleep(50).then(observe);
    await Promise.all(Object.values(machines).map((machine) => machine.reset()));

    tally.packets++;
    bump(tally.verdicts, `${family} ${traced.verdict}`);
    const { decidedBy, rewrites } = traced.shown;
    if (traced.verdict === 'drop' || traced.verdict === 'reject') bump(tally.deciders, (decidedBy.rule ?? decidedBy.chain)?.store ?? decidedBy.kind);
    tally.translated += Number(rewrites.length > 0);
    tally.answered += Number(seen.answered);
    if (exchanges.some((exchange) => agrees(exchange, seen))) continue;
    const lines = (branch) => branch && [branch.verdict, branch.errno, ...branch.steps.filter(({ text }) => !/^(-A \S+|counter|-P \S+ ACCEPT|policy accept)$/.test(text)).map(({ source, text, effect }) => [source, text, effect].filter(Boolean).join(' | '))];
    const hits = differences(exchanges[0], seen);
    const predicted = exchanges.slice(0, 2).map(({ request, reply, ...rest }) => ({ ...rest, request: lines(request), reply: lines(reply) }));
    tally.disagreements.push({ firewall: name, packet, kernel: { ...seen, hits }, predicted });
  }
}
process.stdout.write(`${JSON.stringify(tally, null, 2)}\n`, () => process.exit(tally.disagreements.length > 0 ? 1 : 0));
