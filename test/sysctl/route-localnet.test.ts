import t from 'tap';
import { dial, listen, stageNode } from '../lab/node.ts';
import { breaksAndMends, faults, onKernel } from './real-node.ts';
import { evidenceOf } from './verdict.ts';

const PROXIED = '198.51.100.7';
const redirect = (chain) =>
  `iptables -t nat -A ${chain} -d ${PROXIED} -p tcp --dport 80 -j DNAT --to-destination 127.0.0.1:988`;

async function proxyNode(t, options) {
  const lab = await stageNode(t, options);
  await lab.node.sh('sysctl -w net.ipv4.conf.{all,default}.route_localnet=0');
  await listen(lab.node, 'tcp:127.0.0.1:988');
  return lab;
}

t.test('a DNAT to loopback, for pods on a bridge', onKernel, async (t) => {
  const lab = await proxyNode(t);
  await lab.node.sh(redirect('OUTPUT'));
  t.equal(await dial(lab.node, PROXIED, 80), 'ok');
  t.same(await faults(lab), [], 'one in OUTPUT needs nothing');

  await lab.node.sh(redirect('PREROUTING'));
  const expected = {
    check: 'sysctl.route-localnet',
    subject: 'net.ipv4.conf.cni0.route_localnet',
    severity: 'critical',
  };
  const finding = await breaksAndMends(t, lab, [lab.pod, PROXIED, 80], expected);
  t.match(evidenceOf(finding), [/PREROUTING.*127.0.0.1:988/, /route_localnet = 0; needed: 1, because/, /no file sets/]);
  t.equal(await lab.node.sh('sysctl -n net.ipv4.conf.{all,eth0}.route_localnet'), '0\n0', 'the uplink stays closed');
});

t.test('one in nftables, for pods with a link each', onKernel, async (t) => {
  const lab = await proxyNode(t, { network: 'routed', proxy: 'nftables' });
  await lab.node.exec(['nft', '-f', '-'], {
    input: `table ip proxy { chain in { type nat hook prerouting priority -110; ip daddr ${PROXIED} tcp dport 80 dnat to 127.0.0.1:988; }; }`,
  });
  const expected = { subject: 'net.ipv4.conf.all.route_localnet', evidence: [{ text: /dnat/ }] };
  await breaksAndMends(t, lab, [lab.secondPod, PROXIED, 80], expected);

  const { findings } = await lab.check('--only', 'sysctl.next-boot');
  t.notOk(
    findings.some(({ subject }) => subject.endsWith('route_localnet')),
    'it also lasts',
  );
});
