import { contains, familyOf, networkOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import { defineFact, type Facts } from '../facts.ts';
import type { Evidence, Problem } from '../finding.ts';
import { links } from '../node/basics.ts';
import { ownNode } from '../node/cluster.ts';
import { type AgentSigns, kubeletRuns, logsOf, mayBeStarting, signsOf } from '../node/cni/agents.ts';
import { agentOf, configInUse, configOf } from '../node/cni/config-in-use.ts';
import { flannelNote } from '../node/cni/flannel-notes.ts';
import { subnetFileOf } from '../node/cni/networks.ts';
import { type SubnetEnv, subnetEnv } from '../node/cni/subnet-env.ts';
import { podNetwork } from '../node/pods/network.ts';
import { otherNodes } from '../node/pods/remotes.ts';
import { type MissingModule, missingTunnelModule } from './facts/kernel-module.ts';
import { PODS_STUCK } from './wording.ts';

/** flanneld's net-conf.json, in the ConfigMap that the kubelet has mounted for its pod. */
const netConf = defineFact(async (host, facts) => {
  const agent = agentOf(await facts.get(configInUse));
  const pod = agent && (await signsOf(facts, agent)).pod;
  return (
    pod &&
    host.flannelNetConf(`/var/lib/kubelet/pods/${pod.uid}/volumes/kubernetes.io~configmap/flannel-cfg/net-conf.json`)
  );
});

type Fault = Pick<Problem, 'summary' | 'impact' | 'evidence'> & Partial<Pick<Problem, 'severity'>>;

/** k3s writes the settings of its built-in flannel beside its CNI folder. */
const k3sNetConf = defineFact(async (host, facts) => {
  const [etc, inFolder] = (await facts.get(configInUse)).path.split(/(?<=\/agent\/etc)\/cni\/net\.d\//);
  return inFolder === undefined ? undefined : host.flannelNetConf(`${etc ?? ''}/flannel/net-conf.json`);
});

/** Every node has the same backend, so any of them can tell it. */
async function missingModule(facts: Facts): Promise<MissingModule | undefined> {
  const settings = (await facts.ifKnown(netConf)) ?? (await facts.ifKnown(k3sNetConf));
  const nodes = [await facts.ifKnown(ownNode), ...(await otherNodes(facts))];
  const backend = settings?.backend ?? nodes.map((node) => flannelNote(node, 'backend-type')).find(Boolean);
  // VXLAN is what flannel's manifest and k3s ask for.
  const fact = missingTunnelModule.get(backend ?? 'vxlan');
  return fact && facts.ifKnown(fact);
}

/** The two settings on which flanneld exits at start. */
async function whyFlanneldStops(facts: Facts): Promise<(Evidence & { advice: string }) | undefined> {
  const node = await facts.ifKnown(ownNode);
  if (!node) return undefined;
  const source = `Node ${node.name}`;
  if (node.podCidrs.length === 0) {
    return {
      source,
      text: 'has no podCIDR',
      advice: 'flanneld needs a podCIDR: run kube-controller-manager with --allocate-node-cidrs and --cluster-cidr.',
    };
  }
  const networks = (await facts.ifKnown(netConf))?.networks ?? [];
  for (const cidr of node.podCidrs) {
    const network = networks.find((candidate) => familyOf(candidate) === familyOf(cidr));
    if (network && !contains(network, cidr)) {
      const advice = "Set Network in flannel's net-conf.json to the cluster's pod range, and restart flannel.";
      return {
        source,
        text: `has the podCIDR ${cidr}, outside the Network ${network} of flannel's net-conf.json`,
        advice,
      };
    }
  }
  return undefined;
}

const UNREACHABLE = 'pods here and pods on other nodes cannot reach each other';

async function faultIn(
  facts: Facts,
  { path, fault, networks, subnets }: SubnetEnv,
  signs: AgentSigns,
): Promise<Fault | undefined> {
  const says = (text: string): Evidence[] => [{ source: path, text }];
  if (fault)
    return {
      summary: `flannel's plugin cannot read ${path}: ${fault}`,
      impact: [`${PODS_STUCK} with 'loadFlannelSubnetEnv failed'`],
      evidence: says(fault),
    };

  const podCidrs = (await facts.ifKnown(ownNode))?.podCidrs ?? [];
  for (const subnet of subnets) {
    const sameFamily = (cidr: string): boolean => familyOf(cidr) === familyOf(subnet);
    const ranges = networks.filter(sameFamily);
    if (ranges.length > 0 && !ranges.some((range) => contains(range, subnet))) {
      const evidence = says(`the subnet is ${subnet} and the network ${ranges.join(',')}`);
      return {
        summary: `The pod subnet ${networkOf(subnet)} in ${path} lies outside flannel's network ${ranges.join(', ')}`,
        impact: [UNREACHABLE],
        evidence,
      };
    }
    // With etcd as its store, flanneld picks subnets of its own, and runs outside any pod.
    const podCidr = signs.running && !signs.pod ? undefined : podCidrs.find(sameFamily);
    if (podCidr && networkOf(podCidr) !== networkOf(subnet)) {
      const evidence = says(`the subnet is ${subnet}`);
      return {
        summary: `${path} gives pods ${networkOf(subnet)}, but this node's podCIDR is ${podCidr}`,
        impact: [UNREACHABLE],
        evidence,
      };
    }
  }

  if (signs.running || !(await facts.get(kubeletRuns))) return undefined;
  const { remotes } = await facts.get(podNetwork);
  if (
    remotes.some(({ observed }) => observed) ||
    (await facts.get(links)).some(({ name }) => name.startsWith('flannel'))
  )
    return undefined;
  // flanneld registers in its Node before it writes the file.
  const node = await facts.ifKnown(ownNode);
  const byHand = node !== undefined && flannelNote(node, 'backend-type') === undefined;
  return {
    severity: remotes.length > 0 ? 'critical' : 'warning',
    summary: byHand
      ? `${path} exists, but flanneld has not set up this node: the file was probably written by hand`
      : "flanneld is not running, so nothing makes this node's routes to other nodes' pods",
    impact: [UNREACHABLE, 'new pods stop starting at the next boot, which empties /run'],
    evidence: [{ source: 'links and routes', text: "there is no flannel link, and no route to another node's pods" }],
  };
}

export const flannelSubnet = defineCheck({
  id: 'cni.flannel-subnet',
  title: 'flanneld has written a subnet.env that fits this node',
  about:
    "flannel's plugin takes the pod subnet from /run/flannel/subnet.env, which flanneld writes once it is up. The file must " +
    "exist, parse as the plugin parses it, and agree with flannel's network and the Node's podCIDR. A file with no flanneld " +
    'behind it lets pods start, but no routes get made. Where flanneld does not start, the check also looks for the kernel module of its tunnel.',
  quietOn: [
    'the first two minutes after a boot or an install',
    'a flannel config or binary that is not in use',
    'Canal, whose config does not call the flannel plugin',
    'k3s, which has flannel built in',
  ],
  symptoms: [
    'open /run/flannel/subnet.env: no such file or directory',
    '/run/flannel/subnet.env',
    'loadFlannelSubnetEnv failed',
    "failed to load flannel 'subnet.env' file",
    'pod cidr not assigned',
    'flannel exited: operation not supported',
    'Error registering network: operation not supported',
    "specified in the flannel net config doesn't contain",
  ],
  async run(facts) {
    const config = await configOf(facts, 'flannel');
    const agent = agentOf(config);
    if (!agent) return [];
    const [env, signs] = await Promise.all([facts.get(subnetEnv), signsOf(facts, agent)]);
    const path = subnetFileOf(config.plugin);
    const fault = env
      ? await faultIn(facts, env, signs)
      : {
          summary: `flannel is the pod network, but flanneld has not written ${path}`,
          impact: [`${PODS_STUCK} with 'open ${path}: no such file or directory'`],
          evidence: [
            { source: config.path, text: 'is the config in use, and calls the flannel plugin' },
            { source: path, text: 'does not exist' },
          ],
        };
    if (!fault) return [];
    const setting = await whyFlanneldStops(facts);
    const module = setting || env ? undefined : await missingModule(facts);
    const why = setting ?? module;
    if (!env && !why && (await mayBeStarting(facts, agent, config.modifiedAt)))
      return skip('flanneld is still starting');
    const advice = signs.running
      ? 'Restart flanneld on this node, which writes the file anew.'
      : `Get flanneld running: see ${logsOf(signs, 'flanneld')}.`;
    return [
      {
        subject: path,
        severity: 'critical',
        ...fault,
        ...(module && { summary: `flanneld cannot make its tunnel, because ${module.text}` }),
        evidence: [
          ...fault.evidence,
          { source: 'processes', text: signs.text },
          ...(why ? [{ source: why.source, text: why.text }] : []),
        ],
        remedy: {
          text: `${why?.advice ?? advice} Do not write the file by hand: no routes get made, and it is lost at the next boot.`,
        },
        // flanneld exits without br_netfilter, or with no way to the API server.
        explainedBy:
          why || signs.running ? [] : [{ check: 'sysctl.bridge-netfilter' }, { check: 'proxy.untranslated' }],
      },
    ];
  },
});
