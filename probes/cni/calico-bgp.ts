import { defineCheck, skip } from '../check.ts';
import { defineFact } from '../facts.ts';
import { graces, isRecent, isWithin } from '../node/age.ts';
import { clock, hostProcesses, listeners } from '../node/basics.ts';
import { nodePage } from '../node/cluster.ts';
import { configOf } from '../node/cni/config-in-use.ts';
import { podRoutes } from '../node/cni/network-in-use.ts';
import { podNetwork } from '../node/pods/network.ts';
import { otherNodes } from '../node/pods/remotes.ts';
import { shortList } from '../text.ts';

const BGP_PORT = 179;
const rivals = ['bgpd', 'gobgpd'];

const sessions = defineFact((host) => host.connections(BGP_PORT));

export const calicoBgp = defineCheck({
  id: 'cni.calico-bgp',
  title: 'Calico has a BGP session',
  about:
    "Where Calico runs BIRD, routes to other nodes' pods come over BGP. This check fires when other nodes are Ready and " +
    'this one has no session at all, and says whether another BGP daemon holds the port. A firewall on this node that is to blame is reported as the cause.',
  quietOn: [
    'VXLAN-only Calico, Canal and policy-only installs',
    'a single node',
    'one dead peer among several',
    'BGP on another port, once routes are learned',
    'the first two minutes of either node',
  ],
  symptoms: [
    'BIRD is not ready: BGP not established',
    'BGP not established with',
    'calico/node is not ready: BIRD is not ready',
  ],
  async run(facts) {
    const config = await configOf(facts, 'Calico');
    const running = await facts.get(hostProcesses);
    if (!running.some(({ program }) => program === 'bird' || program === 'bird6'))
      return skip('Calico runs no BIRD here');
    const { cni, remotes, cloudAddresses } = await facts.get(podNetwork);
    const routes = (await facts.get(podRoutes)).filter(({ type, hops }) => type === 'unicast' && hops[0]?.gateway);
    const learned = routes.filter(({ protocol }) => protocol === 'bird');
    if (cni === 'canal' || cloudAddresses || (remotes.some(({ observed }) => observed) && learned.length === 0)) {
      return skip("routes to other nodes' pods do not come from BGP");
    }
    const rival = running.find(({ program }) => rivals.includes(program));
    const listening = (await facts.get(listeners)).some(
      ({ protocol, port }) => protocol === 'tcp' && port === BGP_PORT,
    );
    const established = (await facts.get(sessions)).length > 0;
    // A session may be the other daemon's, and with no listener BIRD may use another port: routes settle both.
    if (learned.length > 0 ? established || !listening : established && !rival) return [];

    const { now } = await facts.get(clock);
    const others = await otherNodes(facts);
    const ready = others.filter(
      ({ ready, readyChangedAt = 0 }) => ready && !isWithin(graces.joiningPeer, now, readyChangedAt),
    );
    if (others.length > 0 ? ready.length === 0 : learned.length === 0) {
      // Where the nodes could not be listed, this says why.
      await facts.get(nodePage);
      return skip('no other node is up');
    }
    if (await isRecent(facts, config.modifiedAt)) return skip('calico-node is still starting');
    return [
      {
        subject: `port ${BGP_PORT}`,
        // BIRD keeps its routes for a while after a session ends.
        severity: learned.length > 0 ? 'warning' : 'critical',
        summary: `Calico has no BGP session with any other node${rival ? `, and ${rival.program} also runs here` : ''}`,
        impact: [
          "routes to other nodes' pods are missing or about to go",
          "calico-node is not Ready: 'BGP not established'",
        ],
        evidence: [
          {
            source: 'sockets',
            text: established
              ? `port ${BGP_PORT} has a connection, but BIRD has learned nothing`
              : `no connection on port ${BGP_PORT} is established${listening ? '' : ', and nothing listens on it'}`,
          },
          { source: 'routes', text: `${learned.length} learned by BIRD` },
          ...(ready.length > 0 ? [{ source: 'Ready nodes', text: shortList(ready.map(({ name }) => name)) }] : []),
        ],
        remedy: {
          text: rival
            ? `Stop ${rival.program}, or give Calico another listenPort in its BGPConfiguration.`
            : `Allow ${BGP_PORT}/tcp between the nodes, on the peers and in the network too. 'calicoctl node status' shows each peer's state.`,
        },
        explainedBy: [
          { check: 'cni.calico-address' },
          { check: 'firewall.blocked-flow' },
          { check: 'cni.calico-nodename' },
        ],
        probed: true,
      },
    ];
  },
});
