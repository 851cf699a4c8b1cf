// Makes random firewalls. Every rule counts its packets, so the kernel tells which rules a packet matched.
import { address, families, loopback, nodeHosts, ports, realHosts, subnet, virtualHosts } from './topology.ts';

const hooksOf = {
  raw: ['PREROUTING', 'OUTPUT'],
  mangle: ['PREROUTING', 'INPUT', 'FORWARD', 'OUTPUT', 'POSTROUTING'],
  nat: ['PREROUTING', 'INPUT', 'OUTPUT', 'POSTROUTING'],
  filter: ['INPUT', 'FORWARD', 'OUTPUT'],
  security: ['INPUT', 'FORWARD', 'OUTPUT'],
};
const links = ['eth1', 'eth2', 'br0', 'lo', 'eth*', 'b*'];
const hosts = [...realHosts, ...virtualHosts];
const marks = [1, 2, 4, 6];
const portRanges = [
  [50, 100],
  [443, 9000],
  [20000, 29999],
  [30000, 65535],
];
const subnets = [1, 2, 3, 4, 5, 8];

function values(d, family) {
  const host = () => address(family, d.pick(hosts));
  return {
    host,
    net: () => (d.chance(40) ? host() : subnet(family, d.pick(subnets))),
    span: () => `${address(family, [d.pick([1, 2, 3]), 2])}-${address(family, [d.pick([3, 4, 5]), 2])}`,
    port: (separator) => (d.chance(60) ? d.pick(ports) : d.pick(portRanges).join(separator)),
    target: () => (family === 'ipv4' && d.chance(10) ? loopback.ipv4 : address(family, d.pick(realHosts))),
    own: () => address(family, d.pick(nodeHosts)),
    withPort: (ip) => (family === 'ipv4' ? `${ip}:${d.pick(ports)}` : `[${ip}]:${d.pick(ports)}`),
  };
}

/** A rule's matches, of which no two are of one kind. */
const someOf = (d, makers, most) => (d.chance(4) ? [] : d.several(makers, most).map((make) => make()));

function iptablesRule(d, family, table, hook, chains) {
  const v = values(d, family);
  const not = () => (d.chance(25) ? '! ' : '');
  const side = () => d.pick(['src', 'dst']);
  const link = () => d.pick(links).replace('*', '+');
  const protocol = d.pick(['tcp', 'udp', undefined]);
  const mark = () => `${d.pick([0, ...marks])}/${d.pick([7, 6, 1])}`;
  const makers = [
    () => `${not()}-s ${v.net()}`,
    () => `${not()}-d ${v.net()}`,
    () => `-m iprange ${not()}--${side()}-range ${v.span()}`,
    () => `-m mark ${not()}--mark ${mark()}`,
    () => `-m connmark ${not()}--mark ${mark()}`,
    () =>
      `-m conntrack ${not()}--ctstate ${d.several(['NEW', 'ESTABLISHED', 'INVALID', 'UNTRACKED', 'DNAT', 'SNAT'], 3)}`,
    () => `-m state ${not()}--state ${d.several(['NEW', 'ESTABLISHED', 'RELATED', 'UNTRACKED'], 2)}`,
    () =>
      `-m conntrack ${d.pick([
        `${not()}--ctorigdst ${v.net()}`,
        `${not()}--ctreplsrc ${v.net()}`,
        `${not()}--ctorigdstport ${d.pick(ports)}`,
        `--ctstate NEW,UNTRACKED ${not()}--ctorigsrc ${v.net()}`,
        `${not()}--ctstatus ${d.pick(['CONFIRMED', 'SEEN_REPLY'])}`,
        `--ctdir ${d.pick(['ORIGINAL', 'REPLY'])}`,
      ])}`,
    () => `-m addrtype ${not()}--${side()}-type ${d.pick(['LOCAL', 'LOCAL', 'UNICAST'])}`,
    () =>
      `-m set ${not()}--match-set ${d.pick([`ips-${family} ${side()}`, `nets-${family} ${side()}`, `ports-${family} ${side()},${side()}`, `all ${side()}`])}`,
    () => `-m comment --comment "a \\"quoted\\" -j DROP"`,
  ];
  if (!['OUTPUT', 'POSTROUTING'].includes(hook)) makers.push(() => `${not()}-i ${link()}`);
  if (!['PREROUTING', 'INPUT'].includes(hook)) makers.push(() => `${not()}-o ${link()}`);
  if (hook === 'PREROUTING' && table !== 'nat')
    makers.push(() => `-m rpfilter ${d.several(['', '--loose', '--invert', '--validmark'], 2).join(' ')}`);
  if (hook === 'FORWARD')
    makers.push(
      () =>
        `-m physdev ${not()}${d.pick(['--physdev-is-bridged', '--physdev-in vethA', '--physdev-is-in', '--physdev-out vethB --physdev-is-bridged'])}`,
    );
  if (protocol) {
    makers.push(() => `-m ${protocol} ${not()}--${d.pick(['sport', 'dport', 'dport'])} ${v.port(':')}`);
    makers.push(() => `-m multiport ${not()}--${d.pick(['sports', 'dports', 'ports'])} ${v.port(':')},${v.port(':')}`);
  }
  if (protocol === 'tcp')
    makers.push(() => `-m tcp ${not()}${d.pick(['--syn', '--tcp-flags SYN,ACK SYN,ACK', '--tcp-flags ALL SYN'])}`);
  const matches = someOf(d, makers, 3);
  if (d.chance(3)) matches.push(d.pick(['-m limit --limit 1/hour --limit-burst 3', '-m length --length 0:50']));
  if (d.chance(3)) matches.push('-m statistic --mode random --probability 0.5');

  const rejections =
    family === 'ipv4'
      ? ['icmp-host-prohibited', 'icmp-port-unreachable']
      : ['icmp6-adm-prohibited', 'icmp6-port-unreachable'];
  const targets = [
    [3, () => '-j ACCEPT'],
    [2, () => '-j RETURN'],
    [1, () => ''],
    [3, () => `-j MARK ${d.pick(['--set-xmark', '--set-mark'])} ${mark()}`],
    [
      2,
      () => `-j CONNMARK ${d.pick([`--set-xmark ${mark()}`, '--save-mark --nfmask 6 --ctmask 7', '--restore-mark'])}`,
    ],
    [chains.length > 0 ? 6 : 0, () => `${d.chance(25) ? '-g' : '-j'} ${d.pick(chains)}`],
    [table === 'filter' ? 2 : table === 'nat' ? 0 : Number(d.chance(30)), () => '-j DROP'],
    [
      table === 'filter' ? 2 : 0,
      () => `-j REJECT --reject-with ${protocol === 'tcp' && d.chance(50) ? 'tcp-reset' : d.pick(rejections)}`,
    ],
    [table === 'raw' ? 2 : 0, () => d.pick(['-j NOTRACK', '-j CT --notrack'])],
  ];
  if (table === 'nat' && ['PREROUTING', 'OUTPUT'].includes(hook)) {
    targets.push([8, () => `-j DNAT --to-destination ${protocol ? v.withPort(v.target()) : v.target()}`]);
    targets.push([1, () => `-j REDIRECT${protocol ? ` --to-ports ${d.pick(ports)}` : ''}`]);
  }
  if (table === 'nat' && hook === 'POSTROUTING')
    targets.push([4, () => '-j MASQUERADE'], [3, () => `-j SNAT --to-source ${v.own()}`]);
  return [protocol ? `-p ${protocol}` : '', ...matches, d.weighted(targets)].join(' ');
}

/** Only the first packet and its reply are judged. Errors, resets and the rest of a handshake pass uncounted. */
export const isGuard = (text) => text.includes('guard');

export function iptablesRules(d, family) {
  const guards = [
    `-p ${family === 'ipv4' ? 'icmp' : 'icmpv6'}`,
    '-p tcp ! --tcp-flags SYN SYN',
    `-d ${family === 'ipv4' ? '224.0.0.0/4' : 'ff00::/8'}`,
  ];
  return Object.entries(hooksOf)
    .map(([table, hooks]) => {
      const [chains, rules] = [[], []];
      for (const hook of hooks) {
        const own = [hook, ...d.times(0, 2, (index) => `${hook}-${index}`)];
        const policy = table !== 'nat' && d.chance(table === 'filter' ? 10 : 1) ? 'DROP' : 'ACCEPT';
        chains.push(...own.map((chain) => `:${chain} ${chain === hook ? policy : '-'} [0:0]`));
        rules.push(...guards.map((guard) => `-A ${hook} ${guard} -m comment --comment guard -j ACCEPT`), `-A ${hook}`);
        for (const [index, chain] of own.entries())
          rules.push(
            ...d.times(0, 4, () => `-A ${chain} ${iptablesRule(d, family, table, hook, own.slice(index + 1))}`),
          );
      }
      return [`*${table}`, ...chains, ...rules, 'COMMIT\n'].join('\n');
    })
    .join('');
}

export function ipsets(d) {
  const lines = families.flatMap((family) => {
    const v = values(d, family);
    const create = (name, type) => `create ${name}-${family} ${type} family ${family === 'ipv4' ? 'inet' : 'inet6'}`;
    return [
      ...[create('ips', 'hash:ip'), create('nets', 'hash:net'), create('ports', 'hash:ip,port')],
      ...['ips', 'nets', 'ports'].map((name) => `flush ${name}-${family}`),
      ...d.times(0, 6, () => `add ips-${family} ${v.host()}`),
      ...d.times(1, 6, () => `add nets-${family} ${v.net()}${d.chance(30) ? ' nomatch' : ''}`),
      ...d.times(5, 40, () => `add ports-${family} ${v.host()},${d.pick(['tcp', 'udp'])}:${d.pick(ports)}`),
    ];
  });
  return [...lines, 'create all list:set', 'add all ips-ipv4', 'add all ips-ipv6', ''].join('\n');
}

const header = { ipv4: 'ip', ipv6: 'ip6' };

function nftRule(d, tableFamily, { type, hook, priority }, chains, declare) {
  const family = { ip: 'ipv4', ip6: 'ipv6' }[tableFamily] ?? d.pick(families);
  const [v, ip] = [values(d, family), header[family]];
  const keyType = `${family}_addr`;
  const not = () => (d.chance(25) ? '!= ' : '');
  const side = () => d.pick(['saddr', 'daddr']);
  const set = (items, most) => `{ ${d.several(items, most).join(', ')} }`;
  const protocol = d.pick(['tcp', 'udp']);
  const nets = subnets.map((number) => subnet(family, number));
  const services = () =>
    d
      .times(8, 30, () => `${v.host()} . ${d.pick(['tcp', 'udp'])} . ${d.pick(ports)}`)
      .filter((it, at, all) => all.indexOf(it) === at);
  const verdict = () =>
    d.pick([
      'accept',
      'return',
      'continue',
      ...(type === 'nat' ? [] : ['drop']),
      ...chains.flatMap((chain) => [`jump ${chain}`, `goto ${chain}`]),
    ]);
  const makers = [
    () => `${ip} saddr ${not()}${d.pick([v.net(), v.span(), set(nets, 3)])}`,
    () =>
      `${ip} daddr ${not()}${d.pick([v.net(), `@${declare('set', `type ${keyType}; flags interval`, d.several(nets, 4))}`])}`,
    () =>
      `${ip} daddr . meta l4proto . th dport ${not()}@${declare('set', `type ${keyType} . inet_proto . inet_service`, services())}`,
    () =>
      `${ip} saddr . th dport @${declare(
        'set',
        `type ${keyType} . inet_service; flags interval`,
        d.several(nets, 4).map((net) => `${net} . ${v.port('-')}`),
      )}`,
    () =>
      `${protocol} ${d.pick(['sport', 'dport', 'dport'])} ${d.pick([not() + v.port('-'), not() + set(ports, 3), '> 1000', '<= 443'])}`,
    () => `iifname ${not()}${d.pick([`"${d.pick(links)}"`, set(['eth1', 'eth2', 'br0', 'lo'], 2)])}`,
    () => `${d.pick(['oifname', 'oif', 'iif'])} ${not()}"${d.pick(links.slice(0, 4))}"`,
    () => `${d.pick(['meta', 'ct'])} mark & ${d.pick(marks)} ${d.pick(['==', '!='])} 0`,
    () => `ct state ${d.pick(['new', '!= new', 'established,related', 'untracked', 'invalid', '{ new, untracked }'])}`,
    () =>
      d.pick([
        'ct status dnat',
        'ct status snat',
        'ct status & dnat == 0',
        'ct direction reply',
        `ct original ${ip} daddr ${not()}${v.net()}`,
      ]),
    () => `fib ${side()} type ${not()}local`,
  ];
  if (tableFamily === 'inet') makers.push(() => `meta nfproto ${family}`);
  if (protocol === 'tcp')
    makers.push(() => d.pick(['tcp flags ack', 'tcp flags & (syn|ack) == syn', 'tcp flags != syn']));
  if (hook === 'prerouting')
    makers.push(
      () => `fib saddr . ${d.pick(['iif', 'mark . iif', 'mark'])} oif ${d.pick(['missing', 'exists', 'eth1'])}`,
    );
  const matches = someOf(d, makers, 2);
  if (d.chance(3)) matches.push(d.pick(['limit rate 1/hour burst 3 packets', 'meta length < 50']));

  // A counter cannot stand after a lookup that may end the rule, so those rules have none.
  const actions = [
    [2, () => 'counter accept'],
    [1, () => 'counter return'],
    [
      2,
      () =>
        `counter meta mark set ${d.pick([d.pick(marks), `meta mark | ${d.pick(marks)}`, 'meta mark & 5 ^ 2', 'ct mark'])}`,
    ],
    [1, () => `counter ct mark set ${d.pick([d.pick(marks), 'meta mark'])}`],
    [chains.length > 0 ? 4 : 0, () => `counter ${d.chance(25) ? 'goto' : 'jump'} ${d.pick(chains)}`],
    [1, () => `iifname vmap { ${d.several(links.slice(0, 4), 3).map((link) => `"${link}" : ${verdict()}`)} }`],
    [
      1,
      () =>
        `${ip} daddr . meta l4proto . th dport vmap @${declare(
          'map',
          `type ${keyType} . inet_proto . inet_service : verdict`,
          services().map((key) => `${key} : ${verdict()}`),
        )}`,
    ],
    [1, () => `meta mark set th dport map { ${d.several(ports, 3).map((port) => `${port} : ${d.pick(marks)}`)} }`],
    [Number(d.chance(30)), () => `numgen random mod 3 vmap { 0 : ${verdict()}, 1 : ${verdict()} }`],
    [type === 'nat' ? 0 : 1, () => 'counter drop'],
    [
      type === 'filter' && ['input', 'forward', 'output'].includes(hook) ? 2 : 0,
      () =>
        d.pick([
          'counter reject',
          `reject with ${family === 'ipv4' ? 'icmp' : 'icmpv6'} admin-prohibited`,
          ...(protocol === 'tcp' ? ['reject with tcp reset'] : []),
        ]),
    ],
    [priority < -200 ? 1 : 0, () => 'counter notrack'],
  ];
  if (type === 'nat' && ['prerouting', 'output'].includes(hook)) {
    const dnat = (to) => `meta l4proto ${protocol} counter dnat ${ip} ${to}`;
    actions.push(
      [5, () => dnat(`to ${d.chance(50) ? v.withPort(v.target()) : v.target()}`)],
      [2, () => dnat(`addr . port to numgen random mod 2 map { 0 : ${v.target()} . 80, 1 : ${v.target()} . 53 }`)],
      [1, () => `dnat ${ip} to th dport map { ${d.several(ports, 3).map((port) => `${port} : ${v.target()}`)} }`],
      [1, () => `meta l4proto ${protocol} counter redirect to :${d.pick(ports)}`],
    );
  }
  if (type === 'nat' && hook === 'postrouting')
    actions.push([4, () => 'counter masquerade'], [3, () => `snat ${ip} to ${v.own()}`]);
  return [...matches, d.weighted(actions)].join(' ');
}

export function nftTable(d, name) {
  const family = d.pick(['inet', 'inet', 'inet', 'ip', 'ip6']);
  const [sets, chains, rules] = [[], [], []];
  const declare = (kind, type, elements) => {
    sets.push(`add ${kind} ${family} ${name} s${sets.length} { ${type}; elements = { ${elements.join(', ')} }; }`);
    return `s${sets.length - 1}`;
  };
  d.times(2, 6, (number) => {
    const type = d.pick(['filter', 'filter', 'filter', 'filter', 'nat', 'nat', 'route']);
    const hook = type === 'route' ? 'output' : d.pick(hooksOf[type === 'nat' ? 'nat' : 'mangle']).toLowerCase();
    const priority = d.pick(
      type === 'nat' ? [-150, -100, 0, 100, 110] : [-310, -300, -150, -110, -90, -5, 0, 0, 10, 110],
    );
    const own = d.times(1, 3, (index) => `c${number}-${index}`);
    const policy = type !== 'nat' && d.chance(6) ? 'drop' : 'accept';
    chains.push(
      ...own.map(
        (chain, index) =>
          `add chain ${family} ${name} ${chain} ${index > 0 ? '' : `{ type ${type} hook ${hook} priority ${priority}; policy ${policy}; }`}`,
      ),
    );
    const add = (chain, rule) => rules.push(`add rule ${family} ${name} ${chain} ${rule}`);
    for (const guard of ['meta l4proto != { tcp, udp }', 'tcp flags & syn == 0'])
      add(own[0], `${guard} accept comment "guard"`);
    add(own[0], 'counter');
    for (const [index, chain] of own.entries())
      d.times(1, 4, () => add(chain, nftRule(d, family, { type, hook, priority }, own.slice(index + 1), declare)));
  });
  return [
    `add table ${family} ${name} ${d.chance(8) ? '{ flags dormant; }' : ''}`,
    ...chains,
    ...sets,
    ...rules,
    '',
  ].join('\n');
}
