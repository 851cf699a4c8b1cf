import { contains, familyOf } from '../address.ts';
import { defineCheck } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { links } from '../node/basics.ts';
import { ownNode } from '../node/cluster.ts';
import { addressPlan, liveAttachments } from '../node/cni/address-plan.ts';
import { configChoice } from '../node/cni/config-in-use.ts';
import { cniConfigs, type Configs, type PodConfig } from '../node/cni/configs.ts';
import { isStockAddress, stockNetworks } from '../node/cni/networks.ts';
import { kubeletPresence } from '../node/installation.ts';
import { listedPods } from '../node/pods/local.ts';
import { podNetwork } from '../node/pods/network.ts';
import { otherNodes } from '../node/pods/remotes.ts';
import { shortList } from '../text.ts';
import { moveAway } from './wording.ts';

interface Stray {
  name: string;
  address: string;
  /** The network that gave it the address, where a cached result tells. */
  network: string | undefined;
}

async function straysFrom(facts: Facts, config: PodConfig): Promise<Stray[]> {
  const [all, results, { rangeSets }] = await Promise.all([
    facts.get(links),
    facts.get(liveAttachments),
    facts.get(addressPlan),
  ]);
  const attached = results.filter(({ pod }) => pod);
  const networkAt = new Map(
    attached.flatMap(({ addresses, network }) => addresses.map((address) => [address, network])),
  );
  // A pod's further interfaces, from Multus, are on other networks by design.
  const onStock = attached.filter(({ network }) => stockNetworks.includes(network) || network === config.name);
  const pods =
    (await facts.get(listedPods)) ??
    onStock.flatMap(({ pod = '', addresses }) => addresses.map((address) => ({ name: pod, address })));
  const bridged = all
    .filter(({ kind }) => kind === 'bridge')
    .flatMap(({ addresses }) => addresses.map(({ cidr }) => cidr));
  // Under Multus a pod may ask for another default network, and its result does not say so.
  const ranges = config.multus && (await facts.get(podNetwork)).clusterRanges;

  return pods
    .filter(({ address }) => !ranges || isStockAddress(address) || ranges.some((range) => contains(range, address)))
    .map(({ name, address }) => ({ name, address, network: networkAt.get(address) }))
    .filter(({ address, network }) => {
      const subnets = rangeSets.flat().filter(({ subnet }) => familyOf(subnet) === familyOf(address));
      if (subnets.length > 0) return !subnets.some(({ subnet }) => contains(subnet, address));
      if (network !== undefined) return network !== config.name && stockNetworks.includes(network);
      return (
        config.plugin.type !== 'bridge' && isStockAddress(address) && bridged.some((cidr) => contains(cidr, address))
      );
    });
}

function astray(strays: Stray[], config: PodConfig, stockFiles: string[], configs: Configs): Problem {
  const names = [...new Set(strays.map(({ name }) => name))];
  const deletions = names.slice(0, 20).map((name) => `kubectl -n ${name.replace('/', ' delete pod ')}`);
  return {
    subject: config.path,
    severity: 'critical',
    summary: `${names.length === 1 ? 'A pod has an address' : `${names.length} pods have addresses`} from outside this node's pod network: ${shortList(names, 3)}`,
    impact: ['pods on other nodes cannot reach them, and Services that select them fail'],
    evidence: [
      ...strays.slice(0, 20).map(({ name, address, network }) => ({
        source: `pod ${name}`,
        text: `has ${address}${network ? `, from the network ${network}` : ''}`,
      })),
      { source: config.path, text: `is the config in use now, for the network ${config.name}` },
    ],
    remedy: {
      text:
        `Recreate these pods, and no others: ${deletions.join('; ')}.` +
        (stockFiles.length > 0
          ? ` Move ${stockFiles.join(' and ')} away, so that no pod gets that network while the CNI starts.`
          : ''),
      ...moveAway(stockFiles, configs),
    },
    explainedBy: [{ check: 'cni.stale-config' }, { check: 'cni.bridge-subnet' }, { check: 'cni.flannel-subnet' }],
  };
}

/** Every node that keeps the stock config hands out the same addresses. */
async function stockInCluster(facts: Facts, { path, name }: PodConfig): Promise<Problem[]> {
  const others = await otherNodes(facts);
  const podCidrs = (await facts.ifKnown(ownNode))?.podCidrs ?? [];
  if (others.length === 0 || podCidrs.some(isStockAddress)) return [];
  return [
    {
      subject: path,
      severity: 'warning',
      summary: `Pods get their addresses from the stock ${name} bridge, which other nodes cannot reach`,
      impact: ['pods here and pods on other nodes cannot reach each other'],
      evidence: [
        { source: path, text: 'is the config in use' },
        { source: 'other nodes', text: shortList(others.map((node) => node.name)) },
      ],
      remedy: { text: `Install the cluster's CNI on this node, move ${path} away, and recreate the pods.` },
      explainedBy: [{ check: 'cni.missing-plugin' }, { check: 'cni.invalid-config' }],
    },
  ];
}

export const foreignPods = defineCheck({
  id: 'cni.foreign-pods',
  title: "Running pods have addresses from the node's pod network",
  about:
    'The stock bridge of podman or CRI-O makes a node look ready before its CNI has written a config, and the first pods keep ' +
    "that bridge's addresses, although the folder looks right by now. Pods from before a change of pod subnet are cut off in the same way.",
  quietOn: [
    'a stock config that no pod used',
    "podman's own containers",
    'pods on the host network',
    "a single node that uses CRI-O's bridge on purpose",
    'further interfaces from Multus, and a pod that asks it for another default network',
  ],
  symptoms: ['dial tcp 10.88.…: i/o timeout', 'dial tcp 10.85.…: i/o timeout'],
  async run(facts) {
    await facts.get(kubeletPresence);
    const { intended, leftovers } = await facts.get(configChoice);
    if (intended.stock) return stockInCluster(facts, intended);
    const strays = await straysFrom(facts, intended);
    if (strays.length === 0) return [];
    const configs = await facts.get(cniConfigs);
    const stockFiles = configs.files.filter(
      ({ path, pods }) =>
        pods?.stock &&
        !leftovers.some(({ config }) => config.path === path) &&
        strays.some(({ address }) => isStockAddress(address)),
    );
    return [
      astray(
        strays,
        intended,
        stockFiles.map(({ path }) => path),
        configs,
      ),
    ];
  },
});
