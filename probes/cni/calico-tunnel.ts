import { addressOf, bitsOf, familyOf } from '../address.ts';
import { defineCheck, partly, skip } from '../check.ts';
import { Absent, messageOf } from '../errors.ts';
import type { Problem } from '../finding.ts';
import type { Link } from '../host/net/links.ts';
import { links } from '../node/basics.ts';
import { ownNode } from '../node/cluster.ts';
import { mayBeStarting } from '../node/cni/agents.ts';
import { configOf } from '../node/cni/config-in-use.ts';
import { calicoNode } from '../node/cni/networks.ts';
import { podNetwork } from '../node/pods/network.ts';
import { otherNodes } from '../node/pods/remotes.ts';
import { sh } from '../shell.ts';
import { annotated, calicoTwins } from './facts/calico.ts';
import { missingTunnelModule } from './facts/kernel-module.ts';

/** Each tunnel's link, and the annotation that holds this node's address on it. */
const tunnelKeys = {
  tunl0: 'IPv4IPIPTunnelAddr',
  'vxlan.calico': 'IPv4VXLANTunnelAddr',
  'vxlan-v6.calico': 'IPv6VXLANTunnelAddr',
};

interface Fault {
  text: string;
  advice: string;
  commands?: string[];
}

const UNMANAGE =
  'Then restart calico-node on this node, and tell NetworkManager or systemd-networkd to leave cali*, tunl* and vxlan*.calico alone.';

const moduleOf = (link: string): string => (link === 'tunl0' ? 'ipip' : 'vxlan');

function faultOf(
  name: string,
  link: Link | undefined,
  address: string | undefined,
  carriesRoutes: boolean,
): Fault | undefined {
  if (!link) {
    return address === undefined
      ? undefined
      : {
          text: 'does not exist',
          advice: `Check that the kernel has the ${moduleOf(name)} module, and read calico-node's log.`,
        };
  }
  // The kernel makes tunl0, down, whenever its module loads.
  if (!link.up && (address !== undefined || name !== 'tunl0')) {
    return { text: 'is down', advice: `Set it up. ${UNMANAGE}`, commands: [sh`ip link set dev ${name} up`] };
  }
  const addresses = link.addresses.filter(({ scope }) => scope === 'global').map(({ cidr }) => addressOf(cidr));
  if (address !== undefined && !addresses.includes(address)) {
    const commands = [sh`ip address add ${`${address}/${bitsOf(familyOf(address))}`} dev ${name}`];
    return { text: `lacks its address ${address}`, advice: `Put the address back. ${UNMANAGE}`, commands };
  }
  // Newer releases can run VXLAN with no tunnel address.
  if (name === 'tunl0' && carriesRoutes && addresses.length === 0)
    return { text: 'has no address', advice: 'Restart calico-node on this node, which assigns one.' };
  return undefined;
}

function broken(name: string, { text, advice, commands }: Fault, expected: string, hasPeers: boolean): Problem {
  return {
    subject: name,
    severity: hasPeers ? 'critical' : 'warning',
    summary: `Calico's tunnel ${name} ${text}`,
    impact: ['traffic between this node and pods on other nodes is lost'],
    evidence: [
      { source: `link ${name}`, text },
      { source: 'Calico', text: expected },
    ],
    remedy: { text: advice, commands },
    explainedBy: [{ check: 'cni.calico-nodename' }, { check: 'cni.agent' }, { check: 'cni.calico-address' }],
    // Felix fixes its links within seconds.
    probed: true,
  };
}

export const calicoTunnel = defineCheck({
  id: 'cni.calico-tunnel',
  title: "Calico's tunnels are up, each with an address of this node's own",
  about:
    'calico-node notes its IPIP and VXLAN tunnel addresses on the Node. Each such link must exist, be up and hold that address, ' +
    'and no other node may have the same one, as happens to clones of one VM.',
  quietOn: [
    'an idle tunl0',
    'Calico without encapsulation',
    'links with no address under eBPF',
    'Canal',
    'the first two minutes while calico-node starts',
  ],
  symptoms: [
    'Failed to find VXLAN tunnel device',
    'Failed to add IPIP tunnel device',
    'Failed to configure VXLAN tunnel device',
  ],
  async run(facts) {
    const config = await configOf(facts, 'Calico');
    const { cni, remotes, dataplane } = await facts.get(podNetwork);
    if (cni === 'canal') return skip("Canal uses flannel's tunnel");
    const [node, all, twins] = await Promise.all([facts.ifKnown(ownNode), facts.get(links), facts.get(calicoTwins)]);
    const hasPeers = remotes.length > 0 || (await otherNodes(facts)).length > 0;
    const judged = Object.entries(tunnelKeys).map(async ([name, key]) => {
      const [address, twin] = [annotated(node, key), twins.get(key)];
      const link = all.find((candidate) => candidate.name === name);
      // With eBPF the links need no address, and vxlan.calico serves both families.
      const excused = dataplane === 'ebpf' && (link?.up === true || name === 'vxlan-v6.calico');
      if (excused && !twin) return [];
      const carriesRoutes = remotes.some(({ device }) => device === name);
      const fault = twin
        ? {
            text: `has the same address as on ${twin}`,
            advice: `Remove the annotation projectcalico.org/${key} from one of the two Nodes, and restart calico-node there.`,
          }
        : faultOf(name, link, address, carriesRoutes);
      const expected =
        address === undefined
          ? `uses ${name} to reach other nodes`
          : `the Node has projectcalico.org/${key}: ${address}`;
      if (!fault) return [];
      const fact = link ? undefined : missingTunnelModule.get(moduleOf(name));
      const module = fact && (await facts.ifKnown(fact));
      const explained = module ? { text: `${fault.text}, because ${module.text}`, advice: module.advice } : fault;
      return [broken(name, explained, expected, hasPeers)];
    });
    const problems = (await Promise.all(judged)).flat();
    const starting =
      problems.length > 0 && twins.size === 0 && (await mayBeStarting(facts, calicoNode, config.modifiedAt));
    if (starting) return skip('calico-node is still starting');
    const unread = await facts.get(ownNode).then(
      () => [],
      (error: unknown) => (error instanceof Absent ? [] : [messageOf(error)]),
    );
    return partly(problems, unread);
  },
});
