import t from 'tap';
import { nodePorts } from '../../probes/node/services/node-ports.ts';
import { serviceProxy } from '../../probes/node/services/proxy.ts';
import { ephemeralPorts } from '../../probes/sysctl/ephemeral-ports.ts';
import { dial, stageNode } from '../lab/node.ts';
import { onKernel } from './real-node.ts';
import { runRemedy } from './remedies.ts';
import { flannelNode } from './stand-in.ts';
import { evidenceOf, judgeCases, judgeNode } from './verdict.ts';

const WIDE = '1024\t65535';

function node(range, reserved, ports, mode = 'ipvs') {
  const sysctls = { 'net/ipv4/ip_local_port_range': range, 'net/ipv4/ip_local_reserved_ports': reserved };
  const given = [
    [nodePorts, ports.map((port) => ({ port, protocol: 'tcp' }))],
    [serviceProxy, { kind: 'kube-proxy', mode }],
  ];
  return flannelNode({ sysctls, given });
}

t.test('compares the range with the NodePorts in use', (t) =>
  judgeCases(t, ephemeralPorts, [
    ['a wide range', node(WIDE, '', [30080]), 'warning'],
    ['the same where conntrack keeps them apart', node(WIDE, '', [30080], 'iptables'), 'info'],
    ['only some are reserved', node(WIDE, '80,30000-30080', [30080, 30081]), 'warning'],
    ['the usual range, with custom NodePorts inside it', node('32768\t60999', '', [40000]), 'warning'],
    ['the usual range', node('32768\t60999', '', [32767]), 'pass'],
    ['reserved', node(WIDE, '80,30000-32767', [30000, 32767]), 'pass'],
    ['no NodePort in use', node(WIDE, '', []), 'pass'],
    ['custom NodePorts below it', node('10000\t65535', '', [8080]), 'pass'],
  ]),
);

t.test('reserves only the ports in use, and never most of the source ports', async (t) => {
  const reserves = async (...staged) =>
    (await judgeNode(t, ephemeralPorts, node(...staged))).problems[0].remedy.commands?.[0].split('=')[1];
  t.equal(await reserves(WIDE, '9100', [8080, 30080, 30081, 30082]), '9100,8080,30080-30082');
  t.equal(await reserves('32768\t60999', '', [41000]), '41000');
  t.equal(await reserves('41000\t41002', '', [41000, 41001]), undefined);
  t.equal(
    await reserves(
      WIDE,
      '',
      Array.from({ length: 1000 }, (_, index) => 30000 + 2 * index),
    ),
    undefined,
  );
});

t.test('the kernel hands out a NodePort as a source port, until the remedy', onKernel, async (t) => {
  const lab = await stageNode(t, {
    files: { '/etc/sysctl.d/tuning.conf': 'net.ipv4.ip_local_port_range = 32767 32768\n' },
  });
  await lab.node.sh(`sysctl -w net.ipv4.ip_local_port_range='32767 32768'
    iptables -t nat -N KUBE-EXT-WEB; iptables -t nat -N KUBE-NODEPORTS || true
    iptables -t nat -A KUBE-NODEPORTS -p tcp --dport 32767 -m comment --comment default/web -j KUBE-EXT-WEB
    iptables -t nat -A KUBE-EXT-WEB -j DNAT --to-destination 10.244.1.5`);
  const bindTwo = `for (const s of [0, 1].map(() => require('net').createServer()))
    s.on('error', () => {}).listen(0, () => console.log(String(s.address().port)) || s.unref())`;
  const handedOut = async () => (await lab.node.exec([process.execPath, '-e', bindTwo])).stdout.split('\n').sort();
  t.same(await handedOut(), ['32767', '32768']);

  const findings = async () => (await lab.check('--only', 'sysctl.ephemeral-ports')).findings;
  await lab.node.sh('sysctl -w net.ipv4.ip_local_reserved_ports=32768');
  t.equal(await dial(lab.node, lab.ip.controlPlane, 6443), 'ok', 'a connection from that port works');
  await lab.node.sh('echo >/proc/sys/net/ipv4/ip_local_reserved_ports');

  const [finding] = await findings();
  t.equal(finding.severity, 'info');
  t.match(evidenceOf(finding), [/= 32767 32768/, /^\/etc\/sysctl.d\/tuning.conf:1:/, /needed: 32767,/]);
  await runRemedy(lab.node, lab.root, finding.remedy.commands);
  t.same(await handedOut(), ['32768']);
  t.same(await findings(), []);
  await runRemedy(lab.node, lab.root, finding.remedy.undo);
  t.equal(await lab.node.sh('sysctl -n net.ipv4.ip_local_reserved_ports'), '');
});
