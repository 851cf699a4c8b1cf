// Loads random routes, rules and sysctls, and compares `ip route get` with the tracer.
// As root: unshare --net node --import tsx test/packet/kernel/compare-routes.ts SEED LOOKUPS
import { liveMachine } from '../../../probes/host/live.ts';
import { iptablesTable } from '../../../probes/packet/iptables/table.ts';
import { modelOf } from '../../../probes/packet/load.ts';
import { routeTo } from '../../../probes/packet/route/query.ts';
import { trace } from '../../../probes/packet/trace/trace.ts';
import { dice } from './dice.ts';
import { refuseSharedNamespace, run, shell, sysctl } from './stage.ts';
import { address, families, subnet, withPrefix } from './topology.ts';

const LOOKUPS_PER_TABLE = 50;
const [seed = '1', wanted = '400'] = process.argv.slice(2);
const links = ['eth1', 'eth2', 'eth3'];
const tables = ['main', 'main', 'main', '100', '200'];
const flagOf = (family) => (family === 'ipv4' ? '-4' : '-6');
const ask = shell();

const host = (d, family) => address(family, [1 + d.below(8), d.pick([1, 2, 2, 9])]);
const prefix = (d, family) =>
  d.pick([
    subnet(family, 1 + d.below(8)),
    subnet(family, 4 + d.below(5)),
    host(d, family),
    family === 'ipv4' ? '10.0.4.0/22' : 'fd00:4::/30',
  ]);

function randomRoute(d, family) {
  const via = (number) => `via ${address(family, [number, 2])}`;
  const where = `${d.chance(20) ? 'default' : prefix(d, family)} table ${d.pick(tables)} metric ${d.pick([10, 20, 2000])}`;
  return d.weighted([
    [6, () => `${where} ${via(1 + d.below(2))}`],
    [2, () => `${where} dev ${d.pick(links)}`],
    [1, () => `${where} nexthop ${via(1)} nexthop ${via(2)}`],
    [3, () => `${d.pick(['blackhole', 'unreachable', 'prohibit', 'throw'])} ${where}`],
  ]);
}

function randomRule(d, family, priority) {
  const selectors = [
    `from ${prefix(d, family)}`,
    `to ${prefix(d, family)}`,
    `iif ${d.pick([...links, 'lo'])}`,
    `fwmark ${d.pick(['1', '2/2', '0/1'])}`,
    `ipproto ${d.pick(['tcp', 'udp'])}`,
    `dport ${d.pick(['80', '1-100'])}`,
  ];
  const action = d.weighted([
    [6, () => `lookup ${d.pick(['100', '200'])}`],
    [1, () => `lookup ${d.pick(tables)} suppress_prefixlength ${d.pick([0, 24])}`],
    [1, () => d.pick(['blackhole', 'unreachable', 'prohibit', 'nop'])],
    [1, () => `goto ${priority + 1 + d.below(3)}`],
  ]);
  return `priority ${priority} ${d.chance(15) ? 'not ' : ''}${d.several(selectors, 2).join(' ')} ${action}`;
}

async function loadRouting(d, family) {
  const ip = `ip ${flagOf(family)}`;
  await ask(`${ip} route flush proto 99 table all; for at in 1 2 3 4 5; do ${ip} rule delete priority $at; done`);
  const lines = [
    ...d.times(3, 14, () => `route add ${randomRoute(d, family).replace(' table', ' proto 99 table')}`),
    ...d.times(0, 5, (index) => `rule add ${randomRule(d, family, index + 1)}`),
  ];
  // A route that is there already is refused, which does no harm.
  await ask(`echo '${lines.join('\n')}' | ${ip} -force -batch -`);
  for (const link of ['all', ...links]) {
    sysctl(`net/ipv4/conf/${link}/forwarding`, Number(d.chance(90)));
    sysctl(`net/ipv4/conf/${link}/rp_filter`, d.pick([0, 0, 1, 2]));
    for (const name of ['src_valid_mark', 'accept_local'])
      sysctl(`net/ipv4/conf/${link}/${name}`, Number(d.chance(15)));
  }
  return lines;
}

async function kernelAnswer(family, { src, dst, protocol, dport, mark, in: arrival }) {
  const from = src === undefined ? '' : `from ${src}`;
  const text = await ask(
    `ip -j ${flagOf(family)} route get ${dst} ${from} ${arrival ? `iif ${arrival}` : ''} mark ${mark} ipproto ${protocol} sport 49152 dport ${dport} 2>&1`,
  );
  if (!text.startsWith('[')) return { way: 'refused', complaint: text.trim() };
  const [{ type, dev, gateway }] = JSON.parse(text);
  return { way: type === 'local' ? 'local' : `${dev} ${gateway ?? 'direct'}` };
}

const waysOf = (hops, device) =>
  hops
    .filter((hop) => device === undefined || hop.device === device)
    .map((hop) => `${hop.device} ${hop.gateway ?? 'direct'}`);

async function tracerAnswer(model, family, query) {
  if (query.in === undefined) {
    const { type, hops } = await routeTo(model, query);
    return { ways: type === 'unicast' ? waysOf(hops) : [type === 'local' ? 'local' : 'refused'] };
  }
  const marking = iptablesTable(
    { store: 'iptables', family, table: 'raw' },
    `-A PREROUTING -j MARK --set-mark ${query.mark}`,
  );
  const { branches } = await trace({ ...model, tables: async () => [marking] }, query);
  const ways = ({ fate, route, packet }) =>
    fate === 'left' ? waysOf(route.hops, packet.out) : [fate ? 'local' : 'refused'];
  return { ways: branches.flatMap(ways), steps: branches[0].steps };
}

refuseSharedNamespace();
sysctl('net/ipv6/conf/default/accept_dad', 0);
sysctl('net/ipv6/conf/all/forwarding', 1);
// eth3 has no address, which rp_filter treats differently.
const setup = links.flatMap((link, index) => [
  `link add ${link} up type veth peer name far${index}`,
  `link set far${index} up`,
  ...(index < 2 ? families.map((family) => `address add ${withPrefix(family, [index + 1, 1])} dev ${link}`) : []),
]);
run(['ip', '-batch', '-'], ['link set lo up', ...setup].join('\n'));

const tally = { lookups: 0, answers: {}, disagreements: [] };
for (let round = 0; tally.lookups < Number(wanted) && tally.disagreements.length < 3; round++) {
  const d = dice(`${seed}/${round}`);
  const family = families[round % 2];
  const routing = await loadRouting(d, family);
  const model = modelOf(liveMachine({ hostRoot: '/' }).open(new AbortController().signal));
  for (let count = 0; count < LOOKUPS_PER_TABLE; count++, tally.lookups++) {
    const arrival = d.pick([...links, undefined]);
    const src = arrival ? host(d, family) : address(family, [1 + d.below(2), 1]);
    const query = {
      src,
      dst: host(d, family),
      in: arrival,
      mark: d.below(4),
      protocol: d.pick(['tcp', 'udp']),
      dport: d.pick([53, 80, 443]),
    };
    const [kernel, tracer] = [await kernelAnswer(family, query), await tracerAnswer(model, family, query)];
    const kind = `${family} ${kernel.way.includes(' ') ? 'routed' : kernel.way}`;
    tally.answers[kind] = (tally.answers[kind] ?? 0) + 1;
    if (!tracer.ways.includes(kernel.way)) tally.disagreements.push({ round, routing, query, kernel, tracer });
  }
}
process.stdout.write(`${JSON.stringify(tally, null, 2)}\n`, () => process.exit(tally.disagreements.length > 0 ? 1 : 0));
