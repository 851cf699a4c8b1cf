import t from 'tap';
import { dnsmasqUpstream } from '../../probes/dns/dnsmasq-upstream.ts';
import { kubeletFiles, running, scratch, writeTree } from '../lab/host.ts';
import { namespace, needsRoot } from '../lab/namespace.ts';
import { configWith, judgeCases } from '../sysctl/verdict.ts';
import { dnsmasq, NAME, zones } from './dnsmasq.ts';

const KUBE_DNS = '127.0.0.1#10053';

function node(servers, { flags = [['no-resolv', 'true']], beside = [], files } = {}) {
  const all = [...flags, ...servers.map((server) => ['server', server])];
  return { files, host: { processes: [running('dnsmasq', all, { hostNetwork: false, inPod: true }), ...beside] } };
}

t.test("judges dnsmasq's arguments", (t) =>
  judgeCases(t, dnsmasqUpstream, [
    ['an upstream beside kube-dns', node([KUBE_DNS, `/in-addr.arpa/${KUBE_DNS}`, '10.0.0.2']), 'critical'],
    ['a wildcard domain', node([`/#/${KUBE_DNS}`, '/#/10.0.0.2']), 'critical'],
    [
      'an upstream from resolv.conf',
      node([KUBE_DNS], { flags: [], files: { '/etc/resolv.conf': 'nameserver 10.0.0.2' } }),
      'critical',
    ],
    [
      'scoped to the wrong domain',
      node([KUBE_DNS, `/cluster.local/${KUBE_DNS}`, '10.0.0.2'], { files: configWith('clusterDomain: k8s.lan') }),
      'critical',
    ],
    [
      'kube-dns on another port',
      node(['127.0.0.1#5300', '10.0.0.2'], { beside: [running('kube-dns', { 'dns-port': '5300' })] }),
      'critical',
    ],
    ['scoped', node([`/cluster.local/${KUBE_DNS}`, '10.0.0.2']), 'pass'],
    ['scoped as well as unscoped', node([KUBE_DNS, `/ip6.arpa/Cluster.Local./${KUBE_DNS}`, '10.0.0.2']), 'pass'],
    ['no upstream', node([KUBE_DNS]), 'pass'],
    ['only a stub domain', node([KUBE_DNS, '/corp.example/10.0.0.2']), 'pass'],
    ["libvirt's", node([], { flags: [['strict-order', 'true']] }), 'skipped'],
    ['one in front of a local resolver', node(['127.0.0.1#5353', '10.0.0.2']), 'skipped'],
  ]),
);

// Two more dnsmasq processes stand in for kube-dns and for the upstream.
t.test(
  'the real dnsmasq loses cluster names, until the remedy scopes its server',
  { skip: needsRoot('dnsmasq', 'busybox') },
  async (t) => {
    const space = await namespace(t);
    const root = writeTree(scratch(t), kubeletFiles);
    const findings = async () => (await space.check('--host-root', root, '--only', 'dns.dnsmasq-upstream')).findings;
    const answers = async () =>
      Number(
        await space.sh(
          `for _ in {1..20}; do busybox nslookup -type=a ${NAME} 127.0.0.1 || true; done | { grep -c 10.96.0.1 || true; }`,
        ),
      );
    const stopKubeDns = await dnsmasq(space, '127.0.0.1', 10053, zones.cluster);
    await dnsmasq(space, '127.0.0.2', 53, zones.outside);

    const stop = await dnsmasq(space, '127.0.0.1', 53, [`--server=${KUBE_DNS}`, '--server', '127.0.0.2']);
    // In a cluster the upstream wins a race now and then. Here it wins while kube-dns restarts.
    await stopKubeDns();
    await answers();
    await dnsmasq(space, '127.0.0.1', 10053, zones.cluster);
    t.ok((await answers()) < 20, 'lookups of a cluster name fail, although kube-dns is up');
    const [finding] = await findings();
    t.match(finding, {
      severity: 'critical',
      summary: /upstream 127.0.0.2/,
      evidence: [{ text: `--server=${KUBE_DNS}` }],
    });

    await stop();
    await dnsmasq(space, '127.0.0.1', 53, [
      / with (--server\S+)/.exec(finding.remedy.text)[1],
      '--server',
      '127.0.0.2',
    ]);
    t.equal(await answers(), 20);
    t.same(await findings(), []);
  },
);
