import t from 'tap';
import { acceptRa } from '../../probes/sysctl/accept-ra.ts';
import { eventually, needsRoot } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';
import { runRemedy } from './remedies.ts';
import { flannelNode } from './stand-in.ts';
import { judgeCases, link } from './verdict.ts';

const route = (protocol, device = 'eth0') => ({ type: 'unicast', dst: '::/0', protocol, hops: [{ device }] });
const node = ({ accepts = '1', heard = 3, routes = [], subnets = ['fd00:244::/64'] }) =>
  flannelNode({
    sysctls: { 'net/ipv6/conf/eth0/forwarding': '1', 'net/ipv6/conf/eth0/accept_ra': accepts },
    links: [{ ...link('eth0', '10.0.0.5/24'), carrier: true }],
    networkStatistics: `Icmp6InRouterSolicits  \t9\nIcmp6InRouterAdvertisements  \t${heard}\n`,
    network: { subnets },
    routes,
  });

t.test('judges an uplink that forwards', (t) =>
  judgeCases(t, acceptRa, [
    ['the route is gone', node({}), { finds: { severity: 'warning', summary: /has no IPv6 default route/ } }],
    ['the route has yet to expire', node({ routes: [route('ra')] }), { finds: { summary: /will lose/ } }],
    ['it takes advertisements anyway', node({ accepts: '2' }), 'pass'],
    ['a network manager takes them', node({ accepts: '0', routes: [route('ra')] }), 'pass'],
    ['another link takes them', node({ routes: [route('ra', 'eth1')] }), 'pass'],
    ['a static route', node({ routes: [route('static')] }), 'pass'],
    ['no router advertises', node({ heard: 0 }), 'pass'],
    ['pods have no IPv6', node({ subnets: ['10.244.1.0/24'] }), 'skipped'],
  ]),
);

// Node has no raw sockets. This is one advertisement of a default router, for 1800 seconds.
const advertise = `
import socket, struct
s = socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6)
s.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
s.sendto(struct.pack('!BBHBBHII', 134, 0, 0, 64, 0, 1800, 0, 0), ('ff02::1', 0, 0, socket.if_nametoindex('lan')))`;

t.test('forwarding drops a real advertised route', { skip: needsRoot('iptables', '/usr/bin/python3') }, async (t) => {
  const lab = await stageNode(t, { family: 'ipv6' });
  const advertised = () =>
    eventually('the route', async () => {
      await lab.controlPlane.exec(['/usr/bin/python3', '-c', advertise]);
      return lab.node.sh('ip -6 route show default');
    });
  const findings = async () => (await lab.check('--only', 'sysctl.accept-ra,route.blocked-flow')).findings;
  await lab.node.sh(
    'ip -6 route del default; sysctl -qw net.ipv6.conf.all.forwarding=0 net.ipv6.conf.eth0.accept_ra=1',
  );
  await advertised();
  await lab.node.sh('sysctl -qw net.ipv6.conf.all.forwarding=1');
  t.equal(await dial(lab.node, lab.ip.apiService, 443), 'ENETUNREACH');

  const [cause, effect] = await findings();
  t.match(cause, { subject: 'net.ipv6.conf.eth0.accept_ra' });
  t.match(effect, { check: 'route.blocked-flow', causedBy: cause.id });
  await runRemedy(lab.node, lab.root, cause.remedy.commands);
  await advertised();
  t.equal(await dial(lab.node, lab.ip.apiService, 443), 'ok');
  t.same(await findings(), []);
});
