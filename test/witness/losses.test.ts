import t from 'tap';
import { NativeSocket } from '../../probes/host/native-socket.ts';
import { ask, attribute, openNetlink } from '../../probes/host/net/netlink.ts';
import { losses } from '../../probes/witness/losses.ts';
import { runCases } from '../lab/cases.ts';
import { judge, kubeletFiles } from '../lab/host.ts';
import { needsRoot } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';
import { keepSending } from './traffic.ts';

t.setTimeout(300_000);

// A card's errors cannot be staged, and the backlog belongs to the whole machine.
const dev = (name, packets, errors, dropped) => ({
  dev: `Inter-|\n face |\n${name}:9 ${packets} ${errors} ${dropped} 0 0 0 0 9 9 0 0 0 0 0 0`,
});
const hex = (number) => number.toString(16).padStart(8, '0');
const softnet = (passed, dropped) => ({
  softnet_stat: `${hex(passed)} ${hex(dropped)} 00000000\n${hex(1)} ${hex(0)} 00000000`,
});
const invalid = (count) => ({ 'stat/nf_conntrack': `entries found invalid\n${hex(1)} ${hex(0)} ${hex(count)}` });
const links = [{ name: 'eth0' }, { name: 'flannel.1', kind: 'vxlan' }].map((link) => ({ addresses: [], ...link }));

async function twoSamples(t, samples) {
  const memory = new Map();
  let result;
  for (const files of samples)
    result = await judge(t, losses, {
      files: kubeletFiles,
      memory,
      host: { links, networkStatistics: (path) => files[path] },
    });
  return result;
}

await t.test('counters from a stand-in', (t) =>
  runCases(t, twoSamples, [
    [
      "a card's errors",
      [dev('eth0', 100, 5, 0), dev('eth0', 1100, 55, 0)],
      {
        finds: { summary: /eth0/, evidence: [{ text: /50 packets had errors on eth0, receiving, while 1000 passed/ }] },
      },
    ],
    [
      'a full backlog',
      [softnet(0, 0), softnet(4096, 256)],
      { finds: { summary: /backlog/, evidence: [{ text: /256 packets/ }] } },
    ],
    ['errors of the past', [dev('eth0', 100, 500, 0), dev('eth0', 200, 500, 0)], 'pass'],
    ['a few errors among many packets', [dev('eth0', 0, 0, 0), dev('eth0', 90_000, 20, 0)], 'pass'],
    ['a link that was made again', [dev('eth0', 900, 500, 0), dev('eth0', 9, 20, 0)], 'pass'],
    ['a tunnel to a peer that is down', [dev('flannel.1', 0, 0, 0), dev('flannel.1', 9, 90, 0)], 'pass'],
    [
      "a link's drops are only told",
      [dev('eth0', 0, 0, 0), dev('eth0', 9, 0, 90)],
      { says: { passed: /90 packets were dropped on eth0/ } },
    ],
    ['INVALID is only told', [invalid(0), invalid(32)], { says: { passed: /32 packets were INVALID/ } }],
  ]),
);

await t.test('counters of the real kernel', { skip: needsRoot('iptables', 'nft') }, async (t) => {
  const { node, pod, controlPlane, ip, check } = await stageNode(t);
  const findings = async () => (await check('--only', 'witness.losses')).findings;
  function scopeIn(t, { pid }) {
    const ending = new AbortController();
    t.teardown(() => ending.abort());
    return { signal: ending.signal, netns: `/proc/${pid}/ns/net` };
  }

  await t.test('a security agent that queues DNS replies and does not keep up', async (t) => {
    const rule = 'FORWARD -p udp --sport 53 -j NFQUEUE --queue-num 7';
    const queue = await openNetlink('netfilter', scopeIn(t, node));
    // It binds queue 7, asks for packets' headers, has room for two, and gives no verdict.
    const settings = [
      [1, 0, 0, 2],
      [0, 0, 0, 0, 1],
      [0, 0, 0, 2],
    ].map((bytes, index) => attribute(index + 1, Buffer.from(bytes)));
    await ask(queue, 'one', 0x302, Buffer.from([0, 0, 0, 7]), ...settings).next();
    await node.sh(`iptables -t mangle -A ${rule}`);
    t.teardown(() => node.sh(`iptables -t mangle -D ${rule}`));
    const stop = await keepSending(pod, ip.dnsService, 53);
    t.equal(await dial(pod, ip.dnsService, 53, { protocol: 'udp', wait: 500 }), 'timeout');
    t.match(await findings(), [
      {
        severity: 'warning',
        summary: /queue 7/,
        evidence: [{ text: /packets were dropped/ }, { text: /--sport 53 -j NFQUEUE/ }],
      },
    ]);
    await stop();
    t.same(await findings(), [], 'counters that stand still');
  });

  await t.test('wrong checksums', async (t) => {
    const raw = await NativeSocket.open({ family: 'ipv4', type: 'raw', protocol: 17 }, scopeIn(t, controlPlane));
    const datagram = Buffer.from('0400211800091234ff', 'hex');
    const burst = () => Array.from({ length: 20 }, () => raw.send(datagram, { address: ip.node, port: 0 }));
    const timer = setInterval(burst, 50);
    const found = await findings().finally(() => clearInterval(timer));
    t.match(found, [{ severity: 'warning', summary: /^UDP packets arrive with a wrong checksum/ }]);
  });

  const closings = {
    'an iptables rule': [
      'iptables -A FORWARD -i cni0 ! -d 10.0.0.0/8 -j DROP',
      'iptables -D FORWARD -i cni0 ! -d 10.0.0.0/8 -j DROP',
    ],
    'an nftables rule': [
      `nft 'table inet own { chain out { type filter hook forward priority 0; iifname cni0 ip daddr != 10.0.0.0/8 counter drop; }; }'`,
      'nft delete table inet own',
    ],
  };
  for (const [name, [close, open]] of Object.entries(closings)) {
    await t.test(`${name} that closes egress counts once something tries`, async (t) => {
      await node.sh(close);
      t.teardown(() => node.sh(open));
      t.same(await findings(), []);
      t.teardown(await keepSending(pod, '203.0.113.9', 514));
      t.match(await findings(), [
        { severity: 'warning', summary: /stops pods from reaching the outside, and real packets/ },
      ]);
    });
  }
});
