// The calls to the pod are real. The list of the node's waiting sockets is a stand-in.
import t from 'tap';
import { liveMachine } from '../../probes/host/live.ts';
import { stuckConnections } from '../../probes/witness/stuck-connections.ts';
import { fails, judge, options, works } from '../path/cases.ts';
import { PORT, stageLayout } from '../path/layout.ts';
import { openSpaces } from '../path/spaces.ts';

t.setTimeout(300_000);

await t.test('a pod that answers nothing, for a reason that nodenet does not read', options, async (t) => {
  const layout = await stageLayout(await openSpaces(t));
  const [node, [a, b]] = [layout.nodes[0], layout.pods];
  const live = liveMachine({ hostRoot: '/' }).open(AbortSignal.timeout(250_000));
  const waiting = { source: node.gateway, sport: 40_000, address: a.address, port: PORT, resends: 2 };
  const host = {
    stuckSockets: (pid) => (pid === undefined ? [waiting] : []),
    trackedConnections: { entries: [], complete: true },
    knock: (aim) => live.knock({ ...aim, netns: node.space.netns }),
  };
  const problems = async () => (await judge(t, stuckConnections, layout, { host })).problems;
  t.same(await problems(), [], 'an app that is too busy to take a connection');

  await a.space.sh('iptables-nft -A INPUT -p tcp --dport 20261 -j DROP');
  t.same(await problems(), [], 'a pod whose own firewall hides its closed ports');
  await a.space.sh('iptables-nft -F; sysctl -qw net.ipv4.conf.eth0.arp_ignore=8');
  await Promise.all([node, b].map(({ space }) => space.sh('ip neighbour flush all')));
  t.ok(await fails(b, a.address));
  t.match(await problems(), { length: 1, 0: { severity: 'warning', summary: /^Pod default\/a1 answers no packet/ } });

  await a.space.sh('sysctl -qw net.ipv4.conf.eth0.arp_ignore=0');
  await Promise.all([node, b].map(({ space }) => space.sh('ip neighbour flush all')));
  t.ok(await works(b, a.address));
  t.same(await problems(), []);
});
