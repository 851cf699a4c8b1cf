// Stand-ins for the links and the API server. A real kubelet with a shared address is in the cluster's tests.
import t from 'tap';
import { nodeIp } from '../../probes/kubelet/node-ip.ts';
import { running } from '../lab/host.ts';
import { judgeCases, judgeNode, link } from '../sysctl/verdict.ts';

const vagrant = [link('eth0', '10.0.2.15/24'), link('eth1', '192.168.56.11/24')];
const files = {
  '/etc/kubernetes/kubelet.conf': 'clusters: [{name: a, cluster: {server: "https://192.168.56.10:6443"}}]',
};
const node = (name, address, more = {}) => ({ name, internalIps: [address], ready: true, ...more });

/** `listed` is the hour-old page of other nodes, and `now` what the API server says of them today. */
function cluster(own, listed = [], { links = vagrant, now = listed } = {}) {
  const apiNode = (name) => [own, ...now].find((it) => it.name === name);
  return { files, settings: { nodeName: 'a' }, host: { links, apiNode, apiNodePage: { nodes: [own, ...listed] } } };
}
const own = node('a', '192.168.56.11');
const twin = node('b', '192.168.56.11');

t.test('judges the advertised address', (t) =>
  judgeCases(t, nodeIp, [
    ['shared with another node', cluster(node('a', '10.0.2.15'), [node('b', '10.0.2.15')]), 'critical'],
    ['on no interface', cluster(node('a', '192.168.56.99')), 'warning'],
    [
      'a NAT address, with no API server',
      { files, settings: { nodeIp: '10.0.2.15' }, host: { links: vagrant } },
      'warning',
    ],
    [
      'a stale flag',
      { host: { links: vagrant, processes: [running('kubelet', { 'node-ip': '10.9.9.9' })] } },
      'warning',
    ],
    ['right', cluster(own, [node('b', '192.168.56.12')]), 'pass'],
    ['an ExternalIP behind NAT', cluster({ ...own, externalIps: ['203.0.113.5'] }), 'pass'],
    ['the Node of a replaced machine', cluster(own, [{ ...twin, ready: false }]), 'pass'],
    ['one that has been deleted since', cluster(own, [twin], { now: [] }), 'pass'],
    [
      'two networks on purpose',
      cluster(node('a', '172.16.0.5'), [], { links: [...vagrant, link('eth2', '172.16.0.5/24')] }),
      'pass',
    ],
    ['a single virtual machine', cluster(node('a', '10.0.2.15'), [], { links: vagrant.slice(0, 1) }), 'pass'],
    ['nothing names the address', { host: { links: vagrant } }, 'skipped'],
  ]),
);

t.test("offers the address on the API server's network", async (t) => {
  const { problems } = await judgeNode(t, nodeIp, cluster(node('a', '10.0.2.15')));
  t.match(problems[0].remedy.text, '--node-ip=192.168.56.11 ');
});

t.test('is undecided when the other nodes cannot be listed', async (t) => {
  const staged = cluster(own);
  staged.host.apiNodePage = () => Promise.reject(new Error('the API server answered 403'));
  t.match(await judgeNode(t, nodeIp, staged), { undecided: /answered 403/ });
});
