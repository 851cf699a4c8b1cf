// Stages a little of everything that nodenet reads from the kernel as bytes, and tells what it read.
// It runs in an empty network namespace, on a CPU of either byte order. It asks for no refusal, because the emulated
// machine gives none to any program.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { liveMachine } from '../../probes/host/live.ts';
import { openLine } from '../../probes/host/net/line.ts';
import { watchNetwork } from '../../probes/host/net/netlink-watch.ts';
import { baseChainsOf, largeSetsOf, rulesetVersion } from '../../probes/host/net/netfilter/nf-tables.ts';

const ip = (lines, pid = process.pid) =>
  execFileSync('nsenter', [`--net=/proc/${pid}/ns/net`, 'ip', '-batch', '-'], { input: `${lines}\n` });
const nft = (lines) => execFileSync('nft', ['-f', '-'], { input: `${lines}\n` });

async function until(read) {
  for (let turn = 0; turn < 300; turn++, await sleep(200)) {
    const value = await read();
    if (value.length > 0) return value;
  }
  return [];
}

/** A pod at 10.1.2.4 and fd00:1:2::4. The node drops the answers from its port 81. */
async function stage() {
  const pod = spawn('unshare', ['--net', 'busybox', 'sh', '-c', 'echo up; exec busybox cat']);
  await once(pod.stdout, 'data');
  ip(`link set lo up
    link add uplink mtu 1400 type veth peer name eth0 mtu 1400 netns ${pod.pid}
    address add 10.1.2.3/24 dev uplink
    address add fd00:1:2::3/64 dev uplink nodad
    link set uplink up`);
  const inPod = `address add 10.1.2.4/24 dev eth0
    address add fd00:1:2::4/64 dev eth0 nodad
    link set eth0 up
    route add default via 10.1.2.3`;
  ip(inPod, pod.pid);
  const many = Array.from({ length: 8000 }, (_, n) => `172.16.${n >> 8}.${n & 255}`);
  nft(`table ip own {
      set many { type ipv4_addr; elements = { ${many.join(', ')} }; }
      chain out { type filter hook output priority -7; ct state invalid counter; }
      chain forward { type filter hook forward priority 300; policy drop; }
    }
    table inet late {
      chain in { type filter hook input priority 0; tcp sport 81 drop; }
    }`);
  return pod;
}

async function notifications(signal) {
  const heard = { route: [], netfilter: [] };
  for (const part of Object.keys(heard)) watchNetwork(part, { signal }, (it) => heard[part].push(it)).catch(() => {});
  let turn = 0;
  const change = (part, how) => until(async () => (how(), await sleep(200), heard[part].slice(-1)));
  const [route] = await change('route', () => ip(`route add 10.9.${++turn}.0/24 via 10.1.2.4`));
  const [{ writer }] = await change('netfilter', () => nft('add rule ip own out counter'));
  return { route, chains: writer.chains, process: writer.process.replace(/\(pid [1-9]\d{0,6}\b.*/, '(pid)') };
}

export async function kernelBytes() {
  const ended = new AbortController();
  const scope = { signal: ended.signal };
  const machine = liveMachine({ hostRoot: '/' });
  const host = () => machine.open(ended.signal);
  const pod = await stage();
  const server = createServer((socket) => socket.on('error', () => {}).write('hello')).listen(8080, '10.1.2.3');
  await once(server, 'listening');
  const calls = ['10.1.2.4', 'fd00:1:2::4'].map((address) => connect(81, address).on('error', () => {}));
  const table = { family: 'ip', table: 'own' };
  const netns = `/proc/${pod.pid}/ns/net`;
  const flow = ({ source, address, port }) => `${source} ${address} ${port}`;
  const line = await openLine({ address: '10.1.2.3', port: 8080, protocol: 'tcp' }, netns, ended.signal);
  await line.connect();

  const [version, routes] = [await rulesetVersion(scope), await host().routes('ipv4')];
  const read = {
    stuck: await until(async () => {
      const sockets = await host().stuckSockets();
      return sockets.length === calls.length ? sockets.map(flow).sort() : [];
    }),
    fromPod: [String(await line.receive()), line.pathMtu()],
    tracked: (await host().trackedConnections('answered', 0)).entries.filter(({ port }) => port === 8080).map(flow),
    glance: (await host().namespaces()).find(({ pid }) => pid === pod.pid).glance,
    baseChains: (await baseChainsOf(scope, 'ip')).map(({ chain }) => `${chain.hook} ${chain.prio} ${chain.policy}`),
    largeSets: (await largeSetsOf(scope, table)).asked,
    holds: await Promise.all(['172.16.1.2', '2.1.16.172'].map((it) => host().nftSetHolds('ip', 'own', 'many', it))),
    unchanged: [(await rulesetVersion(scope)) === version, (await host().routes('ipv4')) === routes],
    notifications: await notifications(ended.signal),
    changed: [(await rulesetVersion(scope)) !== version, (await host().routes('ipv4')).length > routes.length],
  };
  ended.abort();
  for (const call of calls) call.destroy();
  server.close();
  pod.stdin.end();
  return read;
}
