import t from 'tap';
import { noNameserver } from '../../probes/dns/no-nameserver.ts';
import { configWith, judgeCases, judgeNode, verdict } from '../sysctl/verdict.ts';

const NONE = '# No DNS servers known.\nsearch .\n';
const coreDns = (ready, dnsPolicy = 'Default') => [
  { namespace: 'kube-system', name: 'coredns-1', dnsPolicy, containers: [{ ready, restarts: 4 }] },
];
const node = (text, apiPods, more = {}) => ({ files: { '/etc/resolv.conf': text, ...more }, host: { apiPods } });

t.test('needs something that is harmed', (t) =>
  judgeCases(t, noNameserver, [
    ['CoreDNS crashes', node(NONE, coreDns(false)), 'warning'],
    ['an air-gapped cluster', node(NONE, coreDns(true)), 'pass'],
    ['a crashing pod that uses the cluster DNS', node(NONE, coreDns(false, 'ClusterFirst')), 'pass'],
    ['CoreDNS crashes for another reason', node('nameserver 10.0.0.2\r\n', coreDns(false)), 'pass'],
    ['the kubelet reads no file', node(NONE, coreDns(false), configWith('resolvConf: ""')), 'skipped'],
  ]),
);

t.test('a file that loses its server is a warning before anything crashes', async (t) => {
  const [memory, verdicts] = [new Map(), []];
  for (const text of ['nameserver 10.0.0.2\n', NONE, NONE, 'nameserver 10.0.0.2\n'])
    verdicts.push(verdict(await judgeNode(t, noNameserver, { ...node(text, []), memory })));
  t.same(verdicts, ['pass', 'warning', 'warning', 'pass']);
});
