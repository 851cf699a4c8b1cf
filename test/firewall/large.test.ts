// What is too large to list is asked, and what is kept from the last pass never hides a change.
import t from 'tap';
import { loads, plainNode, stranger } from '../bench/large.ts';
import { times } from '../bench/loads.ts';
import { eventually } from '../lab/namespace.ts';
import { expectConnections, expectQuiet, firewallLab, onKernel } from './scenario.ts';

const steady = { steady: true };

async function expectFound(t, lab, broken, rule) {
  await expectConnections(t, lab, broken, 'the connection fails');
  const { blockages, undecided } = await lab.inspect(steady);
  t.match([undecided, blockages.map(({ cause }) => cause.text)], [undefined, { length: 1, 0: rule }], 'it is named');
}

t.test('a running agent sees one address come and go', onKernel('ipset'), async (t) => {
  const lab = await firewallLab(t);
  const { pod } = lab.ip;
  const cases = {
    nftSet: [`nft add element inet guard banned '{ ${pod} }'`, ['add', 'delete'], /@banned/, 'nftSetHolds'],
    ipset: [`ipset add banned ${pod}`, ['add', 'del'], /--match-set banned/, 'ipsetHolds'],
    longChain: [`iptables-nft -A f2b-all -s ${pod} -j DROP`, ['-A', '-D'], `-s ${pod}/32 -j DROP`],
  };
  for (const [load, [ban, reversed, rule, method]] of Object.entries(cases)) {
    await t.test(`in a large ${load}`, async (t) => {
      await loads[load](lab, 8000);
      const { asked } = await expectQuiet(t, lab, "strangers' addresses raise nothing", steady);
      if (method) t.ok(asked.includes(method), 'the set is asked for single addresses');
      await lab.run(ban);
      await expectFound(t, lab, { api: 'timeout' }, rule);
      await lab.run(ban.replace(...reversed));
      await expectConnections(t, lab, { api: 'ok' });
      await expectQuiet(t, lab, 'the finding clears', steady);
    });
  }
});

t.test('a running agent sees changes that are no transaction of nftables', onKernel(), async (t) => {
  const lab = await firewallLab(t);
  const { pod } = lab.ip;
  const isQuiet = async () => (await lab.inspect(steady)).blockages.length === 0;
  const guard = (body, rules) =>
    `table ip guard { ${body}; chain c { type filter hook forward priority 0; ${rules}; }; }`;

  await t.test('a packet adds to a set', async (t) => {
    const rules = 'tcp dport 8080 add @seen { ip saddr }; ip saddr @seen drop';
    await lab.run(`nft '${guard('set seen { type ipv4_addr; flags dynamic; }', rules)}'`);
    await lab.inspect(steady);
    await expectConnections(t, lab, { api: 'ok' });
    await expectConnections(t, lab, { toPeerPod: 'timeout' });
    await expectFound(t, lab, { api: 'timeout' }, /@seen drop/);
    await lab.run('nft delete table ip guard');
  });

  await t.test('an element expires', async (t) => {
    const set = `set banned { type ipv4_addr; flags timeout; elements = { ${pod} timeout 12s }; }`;
    await lab.run(`nft '${guard(set, 'ip saddr @banned drop')}'`);
    await expectFound(t, lab, { api: 'timeout' }, /@banned drop/);
    await eventually('a quiet pass', isQuiet);
    await expectConnections(t, lab, { api: 'ok' });
    await lab.run('nft delete table ip guard');
  });

  await t.test('a table goes with the process that owns it', async (t) => {
    const owner = lab.node.start(['nft', '-i'], { stdin: 'pipe' });
    owner.stdin.write(`${guard('flags owner', `ip saddr ${pod} drop`)}\n`);
    await eventually('the table', async () => (await lab.run('nft list tables')).includes('guard'));
    await expectFound(t, lab, { api: 'timeout' }, `${pod} drop`);
    owner.stdin.end();
    await owner;
    await expectConnections(t, lab, { api: 'ok' });
    await expectQuiet(t, lab, 'the finding clears', steady);
  });

  await t.test('a route is added and deleted', async (t) => {
    await lab.run(`ip route add blackhole ${lab.ip.controlPlane}`);
    await expectFound(t, lab, { api: 'timeout' }, /blackhole/);
    await lab.run(`ip route del blackhole ${lab.ip.controlPlane}`);
    await expectQuiet(t, lab, 'the finding clears', steady);
  });
});

t.test('past a limit, the error names it, and is gone with the load', onKernel('ipset'), async (t) => {
  const lab = await plainNode(t);
  const { node } = lab;
  const entries = (make) => times(70_000, (index) => make(stranger(index)));
  const cases = {
    routes: [() => loads.routes(lab, 200_000), /about 150,000 routes/, 'ip route flush root 100.64.0.0/10'],
    'an nftables map': [
      () =>
        node.exec(['nft', '-f', '-'], {
          input: `table ip guard { map marks { type ipv4_addr : mark; elements = { ${entries((ip) => `${ip} : 1`).join()} }; }
            chain early { type filter hook prerouting priority -150; meta mark set ip saddr map @marks; }; }`,
        }),
      /the set marks of the nftables table guard has more than about 50,000 entries/,
      'nft delete table ip guard',
    ],
    'an ipset that cannot be asked': [
      async () => {
        const input = `create banned hash:net,iface maxelem 99999\n${entries((ip) => `add banned ${ip},eth0\n`).join('')}`;
        await node.exec(['ipset', 'restore'], { input });
        await node.sh('iptables-nft -t raw -I PREROUTING -m set --match-set banned src,src -j DROP');
      },
      /the ipset banned has more than about 50,000 entries/,
      'iptables-nft -t raw -D PREROUTING 1',
    ],
  };
  for (const [name, [load, reason, unload]] of Object.entries(cases)) {
    await load();
    const { status, checks } = await lab.check();
    const blocked = checks.find(({ id }) => id === 'firewall.blocked-flow');
    t.match([status, blocked], ['unknown', { status: 'error', reason }], name);
    await node.sh(unload);
  }
  t.equal((await lab.check()).status, 'ok');
});
