import { once } from 'node:events';
import { readdirSync, readlinkSync } from 'node:fs';
import t from 'tap';
import { NativeSocket } from '../../probes/host/native-socket.ts';
import { fingerprintsOf } from '../../probes/host/net/netfilter/nf-tables.ts';
import { ask, attributesIn, openNetlink, textOf } from '../../probes/host/net/netlink.ts';
import { namespace, needsRoot } from '../lab/namespace.ts';

const ECHO = `
  net.createServer((it) => it.pipe(it)).listen(7, '::', () => {
    const udp = dgram.createSocket('udp6').on('message', (data, from) => udp.send(data, from.port, from.address));
    udp.bind(7, () => console.log('ready'));
  });`;

t.test('sockets in another namespace', { skip: needsRoot('nft') }, async (t) => {
  const ns = await namespace(t);
  const ending = new AbortController();
  t.teardown(() => ending.abort());
  const scope = { signal: ending.signal, netns: `/proc/${ns.pid}/ns/net` };
  const own = readlinkSync('/proc/thread-self/ns/net');
  await once(ns.start([process.execPath, '-e', ECHO]).stdout, 'data');

  for (const [family, address] of [
    ['ipv4', '127.0.0.1'],
    ['ipv6', '::1'],
  ]) {
    const tcp = await NativeSocket.open({ family, type: 'stream' }, scope);
    await tcp.connect({ address, port: 7 });
    t.equal(tcp.local().address, address);
    const size = 8 * 2 ** 20;
    const sending = tcp.send(Buffer.alloc(size));
    let echoed = 0;
    while (echoed < size) echoed += (await tcp.receive()).data.length;
    await sending;
    t.equal(echoed, size, 'TCP sends more than its buffer holds, while it receives');
    tcp.close();

    const refused = await NativeSocket.open({ family, type: 'stream' }, scope);
    await t.rejects(refused.connect({ address, port: 9 }), { code: 'ECONNREFUSED' });
    refused.close();

    const udp = await NativeSocket.open({ family, type: 'datagram' }, scope);
    await udp.send(Buffer.from('hello'), { address, port: 7 });
    t.same(await udp.receive(), { data: Buffer.from('hello'), from: { address, port: 7 } });
    await udp.connect({ address, port: 9 });
    await udp.send(Buffer.from('hello'));
    await t.rejects(udp.receive(), { code: 'ECONNREFUSED' });
    udp.close();
    await t.rejects(udp.receive(), /closed/);
  }

  const icmp = await NativeSocket.open({ family: 'ipv4', type: 'raw', protocol: 1 }, scope);
  await icmp.send(Buffer.of(8, 0, 0xf7, 0xff, 0, 0, 0, 0), { address: '127.0.0.1', port: 0 });
  t.same([(await icmp.receive()).data[20], (await icmp.receive()).data[20]], [8, 0], 'an echo request and its reply');

  await ns.sh('nft "add table ip t; add chain ip t in { type filter hook input priority 0; }; add chain ip t other"');
  const prints = () => fingerprintsOf(scope, { family: 'ip', table: 't' }, ['in', 'other']);
  await ns.sh('nft add rule ip t other accept');
  const before = await prints();
  await ns.sh('nft add rule ip t in tcp dport 8 drop');
  const after = await prints();
  t.equal(after.size, 2);
  t.not(after.get('in'), before.get('in'), 'a changed chain has another fingerprint');
  t.equal(after.get('other'), before.get('other'));

  const files = readdirSync('/proc/self/fd').length;
  const dropped = await NativeSocket.open(
    { family: 'ipv4', type: 'stream' },
    { ...scope, signal: AbortSignal.timeout(500) },
  );
  await t.rejects(dropped.connect({ address: '127.0.0.1', port: 8 }), { name: 'TimeoutError' });
  t.equal(readdirSync('/proc/self/fd').length, files, 'the signal closes the socket');

  const route = await openNetlink('route', scope);
  const names = [];
  for await (const { body } of ask(route, 'all', 18, Buffer.alloc(16)))
    names.push(textOf(attributesIn(body.subarray(16)).get(3)));
  t.equal(names[0], 'lo');
  await t.rejects(ask(route, 'one', 18, Buffer.alloc(16)).next(), { code: 'EINVAL' });

  await t.rejects(NativeSocket.open({ family: 'ipv4', type: 'stream' }, { ...scope, netns: '/dev/null' }), {
    code: 'EINVAL',
  });
  t.equal(readlinkSync('/proc/thread-self/ns/net'), own, 'the process stays where it is');
});
