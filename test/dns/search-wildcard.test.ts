import t from 'tap';
import { searchWildcard } from '../../probes/dns/search-wildcard.ts';
import { needsRoot } from '../lab/namespace.ts';
import { stageNode } from '../lab/node.ts';
import { judgeNode } from '../sysctl/verdict.ts';
import { dnsmasq, zones } from './dnsmasq.ts';

t.test('asks only under the domains that pods inherit', async (t) => {
  const asked = [];
  const search = `search . svc.cluster.local corp.example. corp.example ${'x'.repeat(64)}.example a..b\r\n`;
  const host = { askDns: (_, name) => asked.push(name) && { result: 'answered', records: 0 } };
  const { problems } = await judgeNode(t, searchWildcard, { files: { '/etc/resolv.conf': search }, host });
  t.same([asked, problems], [['nodenet-probe.invalid.corp.example.'], []]);
});

t.test('names the domain with a wildcard record', { skip: needsRoot('iptables', 'dnsmasq', 'busybox') }, async (t) => {
  const lab = await stageNode(t, {
    files: { '/etc/resolv.conf': 'nameserver 10.77.0.1\nsearch plain.example wild.example\n' },
  });
  await dnsmasq(lab.peerPod, lab.ip.peerPod, 5353, [...zones.outside, '--address=/wild.example/192.0.2.7']);
  await lab.peerPod.sh('iptables -t nat -A PREROUTING -p udp --dport 53 -j REDIRECT --to-ports 5353');
  t.match(await lab.pod.sh(`busybox nslookup -type=a registry.test.wild.example ${lab.ip.dnsService}`), '192.0.2.7');
  const { findings } = await lab.check('--only', 'dns.search-wildcard');
  t.match(findings, { length: 1, 0: { subject: 'search wild.example', severity: 'warning' } });
});
