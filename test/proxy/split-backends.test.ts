import t from 'tap';
import { splitBackends } from '../../probes/proxy/split-backends.ts';
import { needsRoot } from '../lab/namespace.ts';
import { iptablesServices } from '../lab/node-services.ts';
import { dial, stageNode } from '../lab/node.ts';
import { inspector, run } from './inspector.ts';
import { needsKubeProxy, startKubeProxy } from './kube-proxy.ts';

t.setTimeout(600_000);

const hook = (tool, chain) => `${tool} -N ${chain}; ${tool} -I FORWARD -j ${chain}`;

/** Service rules from before the API server moved, without the kubelet's mark. */
function oldCopy({ services, ip }) {
  const moved = services.map((it) => (it.port === 443 ? { ...it, endpoints: [['10.77.0.99', 6443]] } : it));
  return iptablesServices(moved, ip.clusterCidr).replace(':KUBE-IPTABLES-HINT - [0:0]\n', '');
}

t.test(
  'kube-proxy in iptables-nft',
  { skip: needsRoot('iptables-legacy', 'iptables-nft'), timeout: 300_000 },
  async (t) => {
    const lab = await stageNode(t);
    const node = inspector(lab.node, lab.root);
    const steps = [
      ['Calico beside it', hook('iptables-nft', 'cali-FORWARD')],
      ['empty legacy tables', 'iptables-legacy -S; iptables-legacy -t nat -S'],
      ['Docker in the other backend', hook('iptables-legacy', 'DOCKER-USER')],
      ['a chain that nothing jumps to', 'iptables-legacy -N cali-FORWARD'],
      [
        'Calico in both',
        'iptables-legacy -I FORWARD -j cali-FORWARD',
        { severity: 'warning', summary: /^Calico has rules in both/ },
      ],
      [
        'Calico in the other',
        'iptables-nft -D FORWARD -j cali-FORWARD',
        {
          severity: 'warning',
          summary: 'Calico writes its rules to iptables-legacy, and kube-proxy to iptables-nft',
          remedy: { text: 'FELIX_IPTABLESBACKEND=NFT' },
        },
      ],
      [
        'flannel in the other',
        `iptables-legacy -F FORWARD; ${hook('iptables-legacy', 'FLANNEL-FWD')}`,
        { severity: 'info' },
      ],
    ];
    for (const [name, script, wanted] of steps) {
      await lab.node.sh(script);
      t.match(await node.problems(splitBackends), wanted ? { length: 1, 0: wanted } : { length: 0 }, name);
    }

    await lab.node.exec(['iptables-legacy-restore'], { input: oldCopy(lab) });
    const [copy] = await node.problems(splitBackends);
    t.match(copy, {
      severity: 'warning',
      impact: ['10.96.0.1:443/tcp goes to 10.77.0.99:6443 by one copy, and to 10.77.0.1:6443 by the other'],
    });
    await run(lab.node, copy.remedy.commands);
    t.same(await node.problems(splitBackends), []);
    t.equal(await dial(lab.pod, '10.96.0.1', 443), 'ok', 'the remedy works');

    await run(lab.node, copy.remedy.undo);
    await lab.node.sh('iptables-nft -t mangle -X KUBE-IPTABLES-HINT');
    t.match(
      await node.problems(splitBackends),
      [{ subject: copy.subject, remedy: { commands: undefined } }],
      'no command where either could be the old one',
    );
  },
);

t.test('the real kube-proxy in nftables mode', { skip: needsKubeProxy(), timeout: 300_000 }, async (t) => {
  const lab = await stageNode(t, { proxy: 'none' });
  const node = inspector(lab.node, lab.root);
  await startKubeProxy(t, lab, { mode: 'nftables' });
  await lab.node.exec(['iptables-nft-restore'], { input: iptablesServices(lab.services, lab.ip.clusterCidr) });
  await lab.node.sh(hook('iptables-legacy', 'cali-FORWARD'));
  t.same(await node.problems(splitBackends), [], 'KUBE chains that agree with it, and Calico in either backend');

  await lab.node.exec(['iptables-nft-restore'], { input: oldCopy(lab) });
  const [copy] = await node.problems(splitBackends);
  t.match(copy, { summary: /in both nftables and iptables-nft/ });
  await run(lab.node, copy.remedy.commands);
  t.same(await node.problems(splitBackends), []);
});
