// Makes random faults from what a node holds. It knows nothing of nodenet's checks, nor whether a fault does harm.
//
// A fault has `run`, a shell line for the node, or `between`, a rule for the switch. `names` says what a finding must
// hold to name it: any one of its lists, and all of that list's words.
import { quote } from 'shlex';
import { controlPlaneIp, nodeNetwork, podNetwork, serviceNetwork } from '../lab/cluster/addresses.ts';
import { firewallRule, firewallTable } from './firewall-faults.ts';

const randomMac = ({ below }) => `02:ba:d0:00:00:${(16 + below(200)).toString(16)}`;
const nearby = (address, { below }) => address.replace(/\d+$/, `${100 + below(100)}`);

function link(dice, { state }) {
  const { name, kind, master } = dice.pick(state.links);
  const set = (what, ...words) => ({ run: `ip link set ${name} ${what}`, names: [[name, ...words]] });
  const port = (flag, value) => set(`type bridge_slave ${flag} ${value}`, flag);
  return dice.pick([
    set('down', /down|carrier/i),
    { run: `ip link delete ${name}`, names: [[name, /gone|missing|exist|deleted|no link/i]] },
    set(`mtu ${dice.pick([576, 1000, 1300, 1400, 9000])}`, /mtu/i),
    set(`address ${randomMac(dice)}`, /\bmac\b/i),
    set(dice.pick(['arp off', 'promisc on', 'multicast off']), /arp|promisc|multicast/i),
    ...(master
      ? [
          set('nomaster', /bridge|master/i),
          port('hairpin', 'off'),
          dice.pick([port('isolated', 'on'), port('learning', 'off'), port('flood', 'off'), port('state', 0)]),
        ]
      : [kind === 'bridge' ? set('type bridge ageing_time 0', /ageing/) : set('master cni0', /bridge|master/i)]),
  ]);
}

function address(dice, { state, addresses }) {
  const [, ip, bits, device] = /^(\S+)\/(\d+).* dev (\S+)/.exec(dice.pick(state.addresses));
  const remove = `ip address delete ${ip}/${bits} dev ${device}`;
  const [other, length, host] = [dice.pick(addresses), dice.pick([8, 16, 25, 30, 32]), dice.pick(state.links).name];
  const names = [[ip], [device, /address/i]];
  return dice.pick([
    { run: remove, names },
    { run: `${remove}; ip address add ${nearby(ip, dice)}/${bits} dev ${device}`, names },
    { run: `ip address add ${ip}/${length} dev ${device}; ${remove}`, names },
    { run: `ip address add ${other}/${dice.pick([24, 32])} dev ${host}`, names: [[other, host]] },
  ]);
}

function route(dice, { state, addresses, ranges }) {
  const line = dice.pick(state.routes);
  const [, dst] = /^(?:local |broadcast )?(\S+)/.exec(line);
  const table = /table \S+/.exec(line)?.[0] ?? '';
  const named = (target) => [[target === 'default' ? /default|0\.0\.0\.0\/0/ : target, /route/i]];
  const way = () =>
    dice.pick([
      (target) => `${dice.pick(['blackhole', 'unreachable', 'prohibit'])} ${target}`,
      (target) => `${target} via ${dice.pick([controlPlaneIp, nearby(controlPlaneIp, dice), dice.pick(addresses)])}`,
      (target) => `${target} dev ${dice.pick(state.links).name}`,
    ]);
  const added = dice.pick([...addresses, ...ranges]);
  return dice.pick([
    { run: `ip route delete ${line}`, names: named(dst) },
    { run: `ip route replace ${way()(dst)} ${table}`, names: named(dst) },
    { run: `ip route replace ${line} mtu ${dice.pick([600, 1200, 9000])}`, names: [[dst, /mtu/i]] },
    { run: `ip route add ${way()(added)}`, names: named(added) },
  ]);
}

function routingRule(dice, { state, addresses, ranges }) {
  const line = dice.pick(state.rules);
  const target = dice.pick([...addresses, ...ranges]);
  const selector = dice.pick([
    `from ${target}`,
    `to ${target}`,
    `iif ${dice.pick(state.links).name}`,
    'fwmark 0x4000/0x4000',
    `ipproto ${dice.pick(['tcp', 'udp'])}`,
  ]);
  const pref = dice.pick([100, 20000, 40000]);
  const add = `ip rule add pref ${pref} ${selector}`;
  const names = [
    [/rule/i, `${pref}`],
    [/rule/i, selector],
  ];
  return dice.pick([
    {
      run: `ip rule delete ${line}`,
      names: [[/rule/i, new RegExp(`(lookup|table) ${line.split(' ').at(-1)}|${line.split(' ').at(-1)} table`)]],
    },
    { run: `${add} ${dice.pick(['blackhole', 'prohibit', 'unreachable'])}`, names },
    { run: `${add} lookup 77`, names },
    {
      run: `ip route add default ${dice.pick([`via ${controlPlaneIp}`, 'dev cni0'])} table 77; ${add} lookup 77`,
      names: [...names, ['table 77']],
    },
  ]);
}

function neighbour(dice, { state }) {
  const [ip, , device] = dice.pick(state.neighbours).split(' ');
  const names = [[ip, /neighbo|\barp\b/i]];
  return dice.pick([
    { run: `ip neighbour flush to ${ip} dev ${device} nud all`, names },
    { run: `ip neighbour replace ${ip} dev ${device} lladdr ${randomMac(dice)} nud permanent`, names },
  ]);
}

function fdb(dice, { state, addresses, pods }) {
  const names = [[/\bfdb\b|forwarding (database|entry)/i]];
  const pod = dice.pick(pods);
  const onBridge = { run: `bridge fdb replace ${pod.mac} dev ${dice.pick(pods).veth} master static sticky`, names };
  const tunnel = state.fdb.filter((line) => / dst /.test(line));
  if (tunnel.length === 0) return onBridge;
  const [mac, , device, , remote] = dice.pick(tunnel).split(' ');
  const replace = (how) => ({ run: `bridge fdb replace ${mac} dev ${device} ${how} self permanent`, names });
  return dice.pick([
    onBridge,
    { run: `bridge fdb delete ${mac} dev ${device} self`, names },
    replace(`dst ${dice.pick([nearby(remote, dice), dice.pick(addresses)])}`),
    replace(`dst ${remote} ${dice.pick(['port 4789', 'vni 2'])}`),
  ]);
}

/** A folder first, or the hundreds of settings of each pod's link would be all that is ever picked. */
function sysctl(dice, { state }) {
  const paths = [...state.sysctls.keys()].sort();
  const folderOf = (path) =>
    path
      .replace(/veth\w+/, 'veth')
      .replace(/(ipv6|neigh)\/.*/, '$1')
      .replace(/(?<=ipv4\/[a-z]+)_.*|[^/]*$/, '');
  const folder = dice.pick([...new Set(paths.map(folderOf))]);
  const path = dice.pick(paths.filter((it) => folderOf(it) === folder));
  const old = Number(state.sysctls.get(path));
  const value = dice.pick([0, 1, old > 2 ? old * 2 : 2].filter((it) => it !== old));
  return { run: `echo ${value} >/proc/sys/${path}`, names: [[path.split('/').at(-1)]] };
}

/** Changes or removes one value anywhere in a JSON document. */
function mutated(dice, text) {
  const document = JSON.parse(text);
  const leaves = (holder) =>
    Object.entries(holder).flatMap(([key, value]) => [
      [holder, key],
      ...(typeof value === 'object' ? leaves(value) : []),
    ]);
  const [holder, key] = dice.pick(leaves(document).filter(([holder]) => !Array.isArray(holder)));
  const old = holder[key];
  const changes = {
    boolean: () => !old,
    number: () => dice.pick([576, 1500, 9000]),
    string: () => (/\d/.test(old) ? old.replace(/\d+(?=\.0\/|\.0$|$)/, (it) => `${Number(it) + 7}`) : `${old}x`),
  };
  holder[key] = dice.chance(60) ? changes[typeof old]?.() : undefined;
  return JSON.stringify(document);
}

function cniFile(dice, { state }) {
  const paths = [...state.files.keys()];
  const config = paths.find((it) => it.endsWith('.conflist'));
  const path = dice.pick([config, dice.pick(paths)]);
  const names = [[path], [path.replace(/\/[^/]*$/, ''), path.split('/').at(-1)]];
  const changed = quote(mutated(dice, state.files.get(config).content.toString()));
  const extra = `/etc/cni/net.d/${dice.pick(['05', '90'])}-other.conflist`;
  return dice.pick([
    { run: `rm ${path}`, names: [...names, ...(path === config ? [['/etc/cni/net.d']] : [])] },
    { run: `truncate --size=${dice.pick([0, 40])} ${path}`, names },
    path === config ? { run: `echo ${changed} >${extra}`, names: [[extra]] } : { run: `chmod 644 ${path}`, names },
    { run: `echo ${changed} >${config}`, names: [[config]] },
  ]);
}

function between(dice, { node }) {
  const way = dice.pick(['', `iifname ${node.name} `, `oifname ${node.name} `]);
  const port = dice.pick([53, 4789, 8472, 10250]);
  const match = dice.pick([
    '',
    'ether type arp',
    'meta l4proto udp',
    'meta l4proto tcp',
    'meta l4proto icmp',
    `th dport ${port}`,
    `meta length > ${dice.pick([600, 1000, 1400])}`,
  ]);
  return { between: `${way}${match} drop`, names: [[/between/i]] };
}

const kinds = [
  [4, 'link', link],
  [2, 'address', address],
  [4, 'route', route],
  [2, 'routing rule', routingRule],
  [2, 'neighbour', neighbour],
  [1, 'FDB entry', fdb],
  [6, 'rule', firewallRule],
  [2, 'table', firewallTable],
  [3, 'sysctl', sysctl],
  [2, 'CNI file', cniFile],
  [1, 'between', between],
];

/** `targets` holds each node with its `state`, its `pods`, and the `addresses` that are in use anywhere. */
export function randomFault(dice, targets) {
  const target = dice.pick(targets);
  const ranges = [podNetwork, serviceNetwork, nodeNetwork, ...targets.map(({ node }) => node.podCidr)];
  return dice.weighted(
    kinds.map(([weight, kind, make]) => [weight, () => ({ kind, target, ...make(dice, { ...target, ranges }) })]),
  );
}
