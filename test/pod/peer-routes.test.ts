import t from 'tap';
import { peerRoutes } from '../../probes/pod/peer-routes.ts';
import { running } from '../lab/host.ts';
import { fails, judge, options, quiet, works } from '../path/cases.ts';
import { stageLayout } from '../path/layout.ts';
import { openSpaces } from '../path/spaces.ts';

t.setTimeout(900_000);

const apiNode = (n, more = {}) => ({
  ...{ name: `node${n}`, createdAt: 0, ready: true, readyChangedAt: 0, annotations: {}, vtepMacs: {}, externalIps: [] },
  ...{ internalIps: [`10.77.0.${10 + n}`], podCidrs: [`10.244.${n}.0/24`], ...more },
});

await t.test("a missing route to a peer's pods is reported where the node routes them itself", options, async (t) => {
  const layout = await stageLayout(await openSpaces(t));
  const {
    nodes: [node],
    pods: [pod, , far],
  } = layout;
  /** The API server is a stand-in. `now` is what it says of node2 when it is asked again. */
  function result({ peer = apiNode(2), now = [peer], others = [apiNode(3)], ...more } = {}) {
    const nodes = [apiNode(1), peer, ...others];
    const apiHost = {
      apiNodePage: { nodes, complete: true },
      apiNode: (name) => [apiNode(1), ...now].find((it) => it.name === name),
    };
    return judge(t, peerRoutes, layout, {
      settings: { nodeName: 'node1' },
      ...more,
      host: { ...apiHost, ...more.host },
    });
  }
  await node.space.sh('ip route add 10.244.3.0/24 via 10.77.0.13');
  t.match(await result(), quiet, 'each peer has its route');

  await node.space.sh('ip route del 10.244.2.0/24');
  t.ok(await fails(pod, far.address));
  const { problems } = await result();
  t.match(problems, { length: 1, 0: { subject: 'route to 10.244.2.0/24', severity: 'critical', summary: /node2/ } });
  t.match(await result({ peer: apiNode(2, { ready: false }) }), quiet, 'a peer that is not Ready');
  t.match(
    await result({ peer: apiNode(2, { readyChangedAt: Date.now() + 590_000 }) }),
    quiet,
    'a peer that has just joined',
  );
  t.match(await result({ now: [] }), quiet, 'a peer that was removed since the page was read');
  t.match(await result({ peer: apiNode(2, { internalIps: ['10.88.0.12'] }) }), quiet, 'a peer behind a router');
  await node.space.sh('ip route add 10.244.0.0/16 via 10.77.0.1');
  t.match(await result(), quiet, 'a wider route');

  await node.space.sh('ip route del 10.244.0.0/16; ip route del 10.244.3.0/24');
  t.match(await result({ others: [] }), { skipped: /nothing shows/ }, 'the cloud routes every peer');
  const plugins = [{ type: 'bridge', bridge: 'kube-bridge', ipam: { type: 'host-local', subnet: node.subnet } }];
  const files = { '/etc/cni/net.d/10-lab.conflist': JSON.stringify({ cniVersion: '1.0.0', name: 'lab', plugins }) };
  const kubeRouter = (flags) => result({ others: [], files, host: { processes: [running('kube-router', flags)] } });
  t.match(await kubeRouter({}), { problems: { length: 1 } }, 'kube-router always routes them');
  t.match(await kubeRouter({ 'nodes-full-mesh': 'false' }), { skipped: /nothing shows/ }, 'unless it has no mesh');

  await node.space.sh(problems[0].remedy.commands.join('\n'));
  t.ok(await works(pod, far.address), 'the command mends it');
});
