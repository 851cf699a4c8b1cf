// What the live Host keeps from one cycle to the next must never hide a change.
import { rmSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { liveMachine } from '../../probes/host/live.ts';
import { namespace, needsRoot, projectRoot } from '../lab/namespace.ts';

// It makes each change between two readings, and prints whether the second was the first again, and what it holds.
const READER = `
  import { execSync } from 'node:child_process';
  import { liveMachine } from '${projectRoot}probes/host/live.ts';
  const machine = liveMachine({ hostRoot: '/' });
  const read = () => machine.open(new AbortController().signal).links();
  for (const change of JSON.parse(process.argv[1])) {
    const before = await read();
    execSync(change);
    const after = await read();
    console.log(JSON.stringify({ kept: after === before, port: after.find(({ name }) => name === 'port') }));
  }`;

t.test('links are read again after any change to one', { skip: needsRoot('ip'), timeout: 120_000 }, async (t) => {
  const ns = await namespace(t);
  await ns.sh('ip link add br0 type bridge; ip link add port type veth peer name other');
  const flood = `for i in $(seq 2000); do echo link set other mtu $((1300 + i % 2)); done | ip -batch -`;
  const cases = [
    ['true', { kept: true }],
    ['ip link set port mtu 1400', { kept: false, port: { mtu: 1400 } }],
    ['ip address add 192.0.2.1/24 dev port', { port: { addresses: [{ cidr: '192.0.2.1/24' }] } }],
    ['ip address add 2001:db8::1/64 dev port', { port: { addresses: { length: 2 } } }],
    ['ip link set port address 02:00:00:00:00:07', { port: { mac: '02:00:00:00:00:07' } }],
    ['ip link set port master br0 up; sleep 2', { port: { master: 'br0' } }],
    ['ip link set port type bridge_slave hairpin on', { port: { port: { hairpin: true } } }],
    ['ip link set port arp off', { port: { noArp: true } }],
    [`${flood}; ip link set port mtu 1450; sleep 2`, { port: { mtu: 1450 } }],
    ['true', { kept: true }],
  ];
  const node = [process.execPath, '--import', import.meta.resolve('tsx'), '--input-type=module'];
  const { stdout } = await ns.exec([...node, '-e', READER, JSON.stringify(cases.map(([change]) => change))]);
  const seen = stdout.split('\n').map((line) => JSON.parse(line));
  for (const [index, [change, wanted]] of cases.entries()) t.match(seen[index], wanted, change);
});

t.test('leases are read again when their folder has changed', async (t) => {
  const root = t.testdir({ leases: { '10.244.1.2': '' } });
  const machine = liveMachine({ hostRoot: root });
  const read = () => machine.open(new AbortController().signal).cniLeases('/leases');
  await read();
  writeFileSync(`${root}/leases/10.244.1.2`, 'first');
  t.match(await read(), [{ sandbox: 'first' }], 'a file that was still being written');
  await sleep(5100);
  t.equal(await read(), await read(), 'a folder at rest is not read');
  rmSync(`${root}/leases/10.244.1.2`);
  writeFileSync(`${root}/leases/10.244.1.2`, 'second');
  t.match(await read(), [{ sandbox: 'second' }], 'an address that was leased again');
});
