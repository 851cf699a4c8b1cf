import { isCidr } from '../../address.ts';
import { defineFact } from '../../facts.ts';
import { configInUse } from './config-in-use.ts';
import { subnetFileOf } from './networks.ts';

export interface SubnetEnv {
  path: string;
  /** The cluster's pod ranges. */
  networks: string[];
  /** This node's, each as its first host address with the prefix length. */
  subnets: string[];
  mtu?: number;
  /** flanneld masquerades what pods send out of the cluster. */
  ipMasq?: boolean;
  /** Why flannel's plugin refuses the file. */
  fault?: string;
}

const isCidrList = (value: string): boolean => value.split(',').every(isCidr);

/** Keys of which at least one must be there, and the form of their values. */
const required: [keys: string[], isValid: (value: string) => boolean][] = [
  [['FLANNEL_NETWORK', 'FLANNEL_IPV6_NETWORK'], isCidrList],
  [['FLANNEL_SUBNET', 'FLANNEL_IPV6_SUBNET'], isCidr],
  [['FLANNEL_MTU'], (value) => /^\d+$/.test(value)],
  [['FLANNEL_IPMASQ'], () => true],
];

/** It looks like a shell file, but the plugin knows no quotes, spaces or `export`. */
function parseSubnetEnv(path: string, text: string): SubnetEnv {
  const lines = text
    .split(/\r?\n/)
    .map((line) => ({ key: line.replace(/=.*/s, ''), value: line.replace(/^[^=]*=?/, '') }));
  const faults: string[] = [];
  const [networks = [], subnets = [], mtus = [], masquerades = []] = required.map(([keys, isValid]) => {
    const given = lines.filter(({ key }) => keys.includes(key));
    const bad = given.find(({ value }) => !isValid(value));
    if (bad)
      faults.push(
        `line ${lines.indexOf(bad) + 1} gives ${bad.key} the value ${JSON.stringify(bad.value.slice(0, 80))}`,
      );
    if (given.length === 0) faults.push(`no line starts with ${keys[0] ?? ''}=`);
    return keys.flatMap((key) => given.findLast((line) => line.key === key && isValid(line.value))?.value ?? []);
  });
  const mtu = mtus[0] === undefined ? undefined : Number(mtus[0]);
  return {
    path,
    networks: networks.flatMap((list) => list.split(',')),
    subnets,
    mtu,
    ipMasq: masquerades[0] === 'true',
    fault: faults[0],
  };
}

/** What flanneld wrote for this node. It is missing where the file is, and where another network is in use. */
export const subnetEnv = defineFact(async (host, facts): Promise<SubnetEnv | undefined> => {
  const plugin = (await facts.ifKnown(configInUse))?.plugin;
  // Canal's flanneld writes it too, though no plugin reads it there.
  const usesPodCidr = plugin?.ipam?.rangeSets.flat().some(({ subnet }) => !isCidr(subnet));
  if (plugin && !plugin.flannel && !usesPodCidr) return undefined;
  const path = subnetFileOf(plugin ?? { type: 'flannel' });
  const text = await host.text(path, 'flannelSubnet');
  return text === undefined ? undefined : parseSubnetEnv(path, text);
});
