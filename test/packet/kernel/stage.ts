// Builds the topology around this process, which must be in a network namespace of its own.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readlinkSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { endpoint } from './endpoint.ts';
import { address, families, loopback, nodeHosts, nodeLinks, peers, subnet, withPrefix } from './topology.ts';

export const run = (command, input) =>
  execFileSync(command[0], command.slice(1), { input, encoding: 'utf8', stdio: 'pipe' });

/** Runs commands through one small shell, which starts them in a fraction of the time that Node takes. */
export function shell() {
  const child = spawn('sh', { stdio: ['pipe', 'pipe', 'ignore'] });
  const chunks = child.stdout.setEncoding('utf8')[Symbol.asyncIterator]();
  return async (command) => {
    child.stdin.write(`${command}; printf '\\0'\n`);
    let text = '';
    while (!text.endsWith('\0')) {
      const { value, done } = await chunks.next();
      if (done) throw new Error(`the shell ended during ${command}`);
      text += value;
    }
    return text.slice(0, -1);
  };
}

export const sysctl = (path, value) => writeFileSync(`/proc/sys/${path}`, String(value));

export function refuseSharedNamespace() {
  if (JSON.parse(run(['ip', '-j', 'link'])).length > 1)
    throw new Error('this needs a new network namespace: run it under `unshare --net`');
}

const quiet = ['ipv4/tcp_synack_retries=0', 'ipv4/icmp_ratemask=0', 'ipv6/icmp/ratelimit=0'].concat(
  ['all', 'default'].flatMap((where) =>
    [
      'ipv4/conf/%/send_redirects=0',
      'ipv4/conf/%/accept_redirects=0',
      'ipv4/conf/%/rp_filter=0',
      'ipv6/conf/%/accept_redirects=0',
      'ipv6/conf/%/accept_dad=0',
    ].map((setting) => setting.replace('%', where)),
  ),
);
const quieten = ['sysctl', '-qw', ...quiet.map((setting) => `net/${setting}`)];
const addAddresses = (link, hosts) =>
  families.flatMap((family) =>
    hosts.map(([host, cidr]) => `address add ${cidr ? withPrefix(family, host) : address(family, host)} dev ${link}`),
  );
export const addressesOf = (hosts) => families.flatMap((family) => hosts.map((host) => address(family, host)));

async function startPeer({ link, port, hosts }) {
  const script = fileURLToPath(new URL('endpoint.ts', import.meta.url));
  const child = spawn('unshare', ['--net', process.execPath, '--import', 'tsx', script], {
    stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
  });
  await once(child, 'message');
  if (readlinkSync(`/proc/${child.pid}/ns/net`) === readlinkSync('/proc/self/ns/net'))
    throw new Error('the peer has no namespace of its own');
  const inside = (command, input) => run(['nsenter', `--net=/proc/${child.pid}/ns/net`, ...command], input);
  inside(quieten);
  run([
    'ip',
    'link',
    'add',
    port ?? link,
    'up',
    ...(port ? ['master', link] : []),
    'type',
    'veth',
    'peer',
    'name',
    'eth0',
    'netns',
    `${child.pid}`,
  ]);
  const gateways = families.map((family) => `route add default via ${address(family, [nodeLinks[link], 1])}`);
  const lines = [
    'link set lo up',
    'link set eth0 up',
    ...addAddresses(
      'eth0',
      hosts.map((host, index) => [host, index === 0]),
    ),
    ...gateways,
  ];
  inside(['ip', '-batch', '-'], lines.join('\n'));
  const call = (method) => async (argument) => {
    child.send([method, argument]);
    return (await once(child, 'message'))[0];
  };
  await call('listen')(addressesOf(hosts));
  return { send: call('send'), report: call('report') };
}

/** Gives each machine's endpoint by name. */
export async function buildStage() {
  refuseSharedNamespace();
  run(quieten);
  run(['ip', '-batch', '-'], 'link set lo up\nlink add br0 address 02:00:00:00:00:01 up type bridge mcast_snooping 0');
  const started = await Promise.all(Object.entries(peers).map(async ([name, peer]) => [name, await startPeer(peer)]));
  run(
    ['ip', '-batch', '-'],
    Object.entries(nodeLinks)
      .flatMap(([link, number]) => addAddresses(link, [[[number, 1], true]]))
      .join('\n'),
  );
  for (const family of families) {
    const via = (number) => `via ${address(family, [number, 2])}`;
    const routes = [
      `${subnet(family, 4)} ${via(1)}`,
      `${subnet(family, 5)} ${via(2)}`,
      `blackhole ${subnet(family, 6)}`,
      `prohibit ${subnet(family, 7)}`,
      `${subnet(family, 4)} ${via(2)} table 100`,
      `${subnet(family, 8)} ${via(2)} table 100`,
      `${subnet(family, 8)} ${via(1)}`,
    ];
    run(
      ['ip', family === 'ipv4' ? '-4' : '-6', '-batch', '-'],
      [...routes.map((route) => `route add ${route}`), 'rule add fwmark 2/2 lookup 100'].join('\n'),
    );
  }
  await endpoint.listen([...addressesOf(nodeHosts), ...Object.values(loopback)]);
  return { node: endpoint, ...Object.fromEntries(started) };
}
