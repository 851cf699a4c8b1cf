// All of a node that a fault may change: read once while it is healthy, and put back after each fault.
import { chmodSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';

const CNI_FOLDERS = ['/etc/cni/net.d', '/opt/cni/bin', '/run/flannel'];
/** Only settings that each network namespace has for itself. A few others below net/ belong to the whole machine. */
const OWN_SYSCTL =
  /^net\/(ipv[46]\/(conf|neigh)\/|ipv4\/(ip|icmp|tcp|udp|fib|fwmark)_|bridge\/|core\/somaxconn|netfilter\/nf_conntrack_(tcp|udp|icmp|generic|checksum))/;

const linesOf = (text) =>
  text
    .split('\n')
    .map((line) => line.trim())
    .filter(Boolean);
const without = (items, others) => items.filter((it) => !others.includes(it));

const READ = [
  'ip -j -d address',
  'ip -4 route show table all',
  'ip -4 rule',
  'ip -4 neighbour show nud all',
  'bridge fdb show',
  // Some cannot be read, and some hold no single number.
  "cd /proc/sys; find net -type f -perm -u+rw -exec grep -sxHE -- '-?[0-9]+' {} + || true",
];

async function readNetwork(node) {
  const [json, routes, rules, neighbours, fdb, sysctls] = (await node.sh(READ.join('; echo ====; '))).split('====');
  const links = JSON.parse(json).map((link) => ({
    name: link.ifname,
    index: link.ifindex,
    kind: link.linkinfo?.info_kind,
    data: link.linkinfo?.info_data,
    mtu: link.mtu,
    mac: link.address,
    master: link.master,
  }));
  const addresses = JSON.parse(json).flatMap(({ ifname, addr_info: all }) =>
    all
      .filter(({ family }) => family === 'inet')
      .map(
        ({ local, prefixlen, broadcast }) =>
          `${local}/${prefixlen}${broadcast ? ` brd ${broadcast}` : ''} dev ${ifname}`,
      ),
  );
  return {
    links,
    addresses,
    routes: linesOf(routes.replaceAll(' linkdown', '')),
    rules: linesOf(rules).map((line) => `pref ${line.replace(/:\s+/, ' ').replace(' [detached]', '')}`),
    neighbours: linesOf(neighbours)
      .filter((line) => / lladdr /.test(line) && !/NOARP/.test(line))
      .sort(),
    fdb: linesOf(fdb),
    sysctls: new Map(
      linesOf(sysctls)
        .filter((line) => OWN_SYSCTL.test(line))
        .map((line) => line.split(':')),
    ),
  };
}

async function readFirewall(node) {
  const native = 'nft list tables | { grep kube-proxy || true; } | while read -r table; do nft -a list $table; done';
  const [iptables, ip6tables, nft] = (
    await node.sh(`iptables-save; echo ====; ip6tables-save; echo ====; ${native}`)
  ).split('====\n');
  return { iptables, ip6tables: ip6tables.replace(/====$/, ''), nft: nft ?? '' };
}

function cniPaths({ root }) {
  const inFolder = (folder) => readdirSync(root + folder).map((name) => `${folder}/${name}`);
  return CNI_FOLDERS.filter((folder) => statSync(root + folder, { throwIfNoEntry: false })).flatMap(inFolder);
}

export async function readState(node) {
  const files = cniPaths(node).map((path) => [
    path,
    { content: readFileSync(node.root + path), mode: statSync(node.root + path).mode },
  ]);
  return { ...(await readNetwork(node)), ...(await readFirewall(node)), files: new Map(files) };
}

export function restoreFiles(node, { files }) {
  for (const path of cniPaths(node)) if (!files.has(path)) rmSync(node.root + path);
  for (const [path, { content, mode }] of files) {
    const file = node.root + path;
    const now = statSync(file, { throwIfNoEntry: false });
    if (now?.mode === mode && readFileSync(file).equals(content)) continue;
    rmSync(file, { force: true });
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, content);
    chmodSync(file, mode);
  }
}

export async function restoreFirewall(node, { iptables, ip6tables, nft }) {
  await node.exec(['nft', '-f', '-'], { input: `flush ruleset\n${nft}\n` });
  await node.exec(['iptables-restore'], { input: iptables });
  await node.exec(['ip6tables-restore'], { input: `${ip6tables}\n` });
}

function linkMaker({ name, index, kind, data, mtu }, pods) {
  const add = `ip link add ${name} index ${index} mtu ${mtu} type ${kind}`;
  if (kind === 'vxlan')
    return `${add} id ${data.id} local ${data.local} dev ${data.link} dstport ${data.port} nolearning`;
  const pod = pods.find(({ veth }) => veth === name);
  if (!pod) return add;
  return `${add} peer name eth0 address ${pod.mac} mtu ${mtu} netns ${pod.sandbox}
    nsenter --net=${pod.sandbox} sh -ec 'ip address add ${pod.cidr} brd + dev eth0; ip link set eth0 up; ip route add default via ${pod.gateway}'`;
}

function linkSettings({ name, kind, mtu, mac, master }) {
  const address = name === 'lo' ? '' : `address ${mac}`;
  return [
    `link set ${name} ${address} mtu ${mtu} arp on promisc off multicast ${name === 'lo' ? 'off' : 'on'} ${master ? `master ${master}` : 'nomaster'} up`,
    ...(master ? [`link set ${name} type bridge_slave hairpin on isolated off learning on flood on state 3`] : []),
    ...(kind === 'bridge' ? [`link set ${name} type bridge ageing_time 30000`] : []),
  ];
}

/** `plugIn` joins the node to the switch again, if its uplink was deleted. */
export async function restoreNetwork(node, healthy, pods, plugIn) {
  const batch = (tool, lines) =>
    lines.length > 0 && node.exec([tool, '-force', '-batch', '-'], { input: `${lines.join('\n')}\n`, reject: false });
  let now = await readNetwork(node);
  const has = (links, { name }) => links.some((it) => it.name === name);
  const missing = healthy.links.filter((link) => !has(now.links, link));
  if (missing.some(({ name }) => name === 'eth0')) await plugIn();
  for (const link of missing.filter(({ name }) => name !== 'eth0')) await node.sh(linkMaker(link, pods));
  await batch('ip', [
    ...now.links
      .filter((link) => link.kind !== 'veth' && !has(healthy.links, link))
      .map(({ name }) => `link delete ${name}`),
    ...healthy.links.flatMap(linkSettings),
    ...without(now.addresses, healthy.addresses).map((it) => `address delete ${it}`),
    ...healthy.addresses.map((it) => `address replace ${it}`),
  ]);

  now = await readNetwork(node);
  const fixed = (lines) =>
    lines.filter((line) => /PERMANENT/.test(line)).map((line) => line.replace('PERMANENT', 'nud permanent'));
  const byKernel = (line) => / proto kernel /.test(line);
  await batch('ip', [
    ...without(now.rules, healthy.rules).map((it) => `rule delete ${it}`),
    ...without(healthy.rules, now.rules).map((it) => `rule add ${it} protocol kernel`),
    ...without(now.routes, healthy.routes).map((it) => `route delete ${it}`),
    ...without(healthy.routes, now.routes)
      .sort((a, b) => byKernel(b) - byKernel(a))
      .map((it) => `route replace ${it}`),
    ...without(fixed(now.neighbours), fixed(healthy.neighbours)).map((it) => `neighbour delete ${it}`),
    ...fixed(healthy.neighbours).map((it) => `neighbour replace ${it}`),
  ]);
  const set = (lines) =>
    lines.filter((line) => / dst | static/.test(line)).map((line) => line.replace(/master \S+/, 'master'));
  await batch('bridge', [
    ...without(set(now.fdb), set(healthy.fdb)).map((it) => `fdb delete ${it}`),
    ...without(set(healthy.fdb), set(now.fdb)).map((it) => `fdb append ${it}`),
  ]);
  // Some sysctls change others, so every one is compared again after a change.
  for (let turn = 0; turn < 3; turn++) {
    const changed = [...healthy.sysctls].filter(([path, value]) => (now.sysctls.get(path) ?? value) !== value);
    if (changed.length === 0) break;
    await node.sh(changed.map(([path, value]) => `echo ${value} >/proc/sys/${path} || true`).join('\n'));
    now = await readNetwork(node);
  }
}
