import { rmSync } from 'node:fs';
import t from 'tap';
import { changedNetwork } from '../../probes/cni/changed-network.ts';
import { runCheck } from '../../probes/inspect.ts';
import {
  bridge,
  bridgePlugin,
  calico,
  cases,
  conflist,
  hostLocal,
  link,
  NET_D,
  nodeFacts,
  result,
  subnetEnv,
} from './nodes.ts';
import { needsPlugins, pluginNode } from './real-plugins.ts';

const FOLDER = '/var/lib/cni/networks/lab';
const links = [link('cni0', 'bridge', ['10.244.1.1/24']), link('veth1', 'veth', [], { master: 'cni0' })];
const lease = { [`${FOLDER}/10.244.1.2`]: 'id-web\r\neth0' };
const web = result('web', 'lab', '10.244.1.2/24', 'cni0', 'veth1');
const routed = Object.fromEntries(
  Object.entries(web).map(([path, text]) => [path, text.replace('"ips"', '"routes":[{"dst":"0.0.0.0/0"}],"ips"')]),
);
const withRoutes = (...routes) =>
  bridge({ ipam: { ...hostLocal('10.244.1.0/24'), routes: routes.map((dst) => ({ dst })) } });
const ofFlannel = (delegate) => ({ [`${NET_D}/10-flannel.conflist`]: conflist('lab', { type: 'flannel', delegate }) });
const node = (...files) => ({ links, files: Object.assign({}, ...files) });

await cases(t, changedNetwork, {
  fires: {
    'a lease that is gone': [
      node(bridge(), web),
      { subject: FOLDER, severity: 'warning', summary: /no lease for 10.244.1.2/ },
    ],
    'a network that was renamed': [
      node({ [`${NET_D}/20-bridge.conflist`]: conflist('new', bridgePlugin()) }, web, lease),
      { summary: /^20-bridge.conflist now names the network new/, remedy: { commands: undefined } },
    ],
    'a default route that was removed': [
      node(withRoutes('10.244.0.0/16'), routed, lease),
      { summary: '20-bridge.conflist no longer gives pods a default route' },
    ],
    'flannel without its delegate': [
      node(ofFlannel({}), subnetEnv(), routed, lease),
      { summary: /no longer gives pods a default route/, remedy: { text: /"isDefaultGateway": true to the delegate/ } },
    ],
  },
  quiet: {
    "flannel's usual delegate": node(ofFlannel({ isDefaultGateway: true }), routed, lease),
    'pods that never had a default route': node(bridge(), web, lease),
    'a default route in the config': node(withRoutes('0.0.0.0/0'), routed, lease),
    'a bridge that adds the route itself': node(bridge({ isDefaultGateway: true }), routed, lease),
    'the result of a pod that is gone': { files: { ...bridge(), ...routed } },
    'an IPAM with no files': node(calico(), web),
  },
});

await t.test('the remedy keeps the real host-local from giving an address twice', needsPlugins, async (t) => {
  const real = await pluginNode(t);
  const add = async () => (await real.add(conflist('lab', bridgePlugin()))).ips[0].address;
  const wipe = () => rmSync(real.root + FOLDER, { recursive: true });
  t.equal(await add(), '10.244.1.2/24');
  wipe();
  t.equal(await add(), '10.244.1.2/24');
  wipe();
  const { problems } = await runCheck(changedNetwork, nodeFacts(t, node(bridge(), web)));
  await real.sh(problems[0].remedy.commands.join('\n'));
  t.equal(await add(), '10.244.1.3/24');
});
