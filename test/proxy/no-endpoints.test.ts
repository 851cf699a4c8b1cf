import t from 'tap';
import { noEndpoints } from '../../probes/proxy/no-endpoints.ts';
import { untranslated } from '../../probes/proxy/untranslated.ts';
import { apiNode } from '../cni/nodes.ts';
import { scratch, writeTree } from '../lab/host.ts';
import { eventually } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';
import { inspector } from './inspector.ts';
import { coreServices, needsKubeProxy, service, startKubeProxy } from './kube-proxy.ts';

t.setTimeout(600_000);

for (const mode of ['iptables', 'nftables']) {
  t.test(`the real kube-proxy in ${mode} mode`, { skip: needsKubeProxy(), timeout: 300_000 }, async (t) => {
    const lab = await stageNode(t, { proxy: 'none' });
    const node = inspector(lab.node, lab.root);
    const other = service('shop/web', '10.96.0.20', [['', 'TCP', 80, 8080]], []);
    const { publish } = await startKubeProxy(t, lab, { mode, objects: [...coreServices(lab.ip, []), ...other] });

    t.equal(await dial(lab.pod, '10.96.0.10', 53), 'ECONNREFUSED');
    const { findings } = await lab.check();
    const about = findings.filter(({ check }) => /^(firewall|proxy|route)\./.test(check));
    t.match(about, {
      length: 1,
      0: {
        check: 'proxy.no-endpoints',
        subject: 'kube-system/kube-dns',
        severity: 'critical',
        summary: 'The Service kube-system/kube-dns has no endpoints, so kube-proxy refuses connections to it',
        impact: [/10.96.0.10:53\/udp fails with 'connection refused'/],
        remedy: { text: /^Leave the rule.*kubectl get pods -n kube-system/, commands: { length: 0 } },
      },
    });

    const root = writeTree(scratch(t), { '/var/lib/kubelet/config.yaml': 'clusterDNS: [10.77.0.53]' });
    t.same(await node.problems(noEndpoints, { root }), [], "pods are given another resolver, as with GKE's Cloud DNS");

    // kube-router accepts what NetworkPolicy allows before kube-proxy can refuse it.
    await lab.node.sh('iptables -I FORWARD -j ACCEPT');
    t.same(await node.problems(untranslated), [], "none of kube-proxy's own rules is blamed");
    await lab.node.sh('iptables -D FORWARD -j ACCEPT');

    const clock = { now: Date.now(), bootedAt: Date.now() - 60_000 };
    t.same(await node.problems(noEndpoints, { host: { clock } }), [], 'a node that has just booted');

    // As in a pass between two cycles, the Node is known and its pods are not. The CNI config is new.
    const inPass = (ready) => ({ host: { apiNode: apiNode('node', lab.ip.node, { ready }) } });
    await lab.node.sh(`touch ${lab.root}/etc/cni/net.d/*`);
    t.same(await node.problems(noEndpoints, inPass(false)), [], 'a pod network that is being installed');
    t.match(await node.problems(noEndpoints, inPass(true)), { length: 1 }, 'one that is only restarted');

    await lab.node.sh('ip address add 10.96.0.10 dev lo; iptables -t raw -A PREROUTING -d 10.96.0.10 -j NOTRACK');
    t.same(await node.problems(noEndpoints), [], 'the node answers for that address, as with NodeLocal DNS');
    await lab.node.sh('ip address del 10.96.0.10/32 dev lo; iptables -t raw -F');

    publish([...coreServices(lab.ip, [lab.ip.peerPod], { internalTrafficPolicy: 'Local' }), ...other]);
    await eventually('the Local policy', async () =>
      /no endpoints on this node/.test((await node.problems(noEndpoints))[0]?.summary),
    );

    publish([...coreServices(lab.ip), ...other]);
    await eventually('an endpoint', async () => (await node.problems(noEndpoints)).length === 0);
    const flows = [{ name: 'the shop', from: 'pod', to: '10.96.0.20', protocol: 'tcp', port: 80 }];
    t.match(
      await node.problems(noEndpoints, { settings: { flows } }),
      [{ subject: 'shop/web' }],
      "one of the operator's flows",
    );
  });
}
