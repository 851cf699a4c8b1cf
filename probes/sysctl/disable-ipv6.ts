import { familyOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import { addressPlan } from '../node/cni/address-plan.ts';
import { podNetwork } from '../node/pods/network.ts';
import { type Assignment, bootSysctls } from '../node/sysctl/boot.ts';
import { advise, gives, override, placeOf } from '../node/sysctl/change.ts';
import { forwardingPaths, ipv6Path } from '../node/sysctl/key.ts';
import { liveSysctls } from '../node/sysctl/live.ts';
import { sysctlName } from '../packet/trace/branch.ts';

const pathFor = (device: string): string => ipv6Path(device, 'disable_ipv6');
const DEFAULT = pathFor('default');

/** A new link takes its value from `default`. Returns the line that spoils that at boot by writing `all`. */
async function lineForAll(facts: Facts): Promise<Assignment | undefined> {
  const winner = (await facts.ifKnown(bootSysctls))?.winner([DEFAULT, pathFor('all')]);
  return winner?.path === pathFor('all') && !gives(winner, '0') ? winner : undefined;
}

export const disableIpv6 = defineCheck({
  id: 'sysctl.disable-ipv6',
  title: 'IPv6 is on where pods are to get IPv6 addresses',
  about:
    'Hardening guides turn IPv6 off. If the CNI config has an IPv6 range all the same, as the stock config of CRI-O ' +
    "does, the plugin cannot add the gateway's address or the pod's route, and no pod starts.",
  quietOn: [
    'IPv6 off with no IPv6 range',
    'IPv6 off on the uplink only',
    'IPv6 off for new links, and on for the pod bridge',
    'Plugins other than bridge and ptp, which may turn IPv6 on for their own links',
    'Pods on macvlan, ipvlan, SR-IOV or Open vSwitch',
  ],
  symptoms: [
    'could not add IP address to "cni0": permission denied',
    'failed to set bridge addr: could not add IP address to …: permission denied',
    'disable_ipv6',
  ],
  async run(facts) {
    const { subnets, dataplane, bridge, bridgeName, plugins } = await facts.get(podNetwork);
    const range = subnets.find((subnet) => familyOf(subnet) === 'ipv6');
    if (range === undefined) return skip('pods have no IPv6 range');
    const plan = await facts.ifKnown(addressPlan);
    if (dataplane === 'direct' || dataplane === 'ovs' || plan?.bridge?.isGateway === false)
      return skip("the node is not the pods' gateway");

    const live = await facts.get(liveSysctls);
    const deciding = bridge ? pathFor(bridge.name) : DEFAULT;
    const noIpv6 = (await live(DEFAULT)) === undefined && (await live(forwardingPaths.ipv4)) !== undefined;
    // Other plugins, such as Calico's, turn IPv6 on for each link that they make.
    const inherits = bridgeName !== undefined || plugins.includes('ptp');
    if (!noIpv6 && !(inherits && Number(await live(deciding)))) return [];

    const source = plan?.source ?? 'the pod network';
    const problem = {
      subject: sysctlName(DEFAULT),
      severity: 'critical' as const,
      summary: `${noIpv6 ? 'The kernel runs without IPv6' : `IPv6 is off on ${bridgeName ?? 'new links'} (disable_ipv6)`}, but pods are to get addresses from ${range}`,
      impact: ['new pods stay in ContainerCreating', 'pods that run already have no IPv6 gateway'],
    };
    const given = { source, text: `gives pods ${range}` };
    const otherwise = `If pods need no IPv6, take that range out of ${source} instead.`;
    if (noIpv6) {
      const evidence = [given, { source: '/proc/sys/net/ipv6', text: 'does not exist' }];
      const text = `Take ipv6.disable=1 off the kernel's command line, and reboot. ${otherwise}`;
      return [{ ...problem, evidence, remedy: { text } }];
    }
    const why = `the pods' gateway is an address in ${range}`;
    const paths = [...new Set([DEFAULT, deciding])];
    const values = await Promise.all(paths.map(async (path) => ({ path, live: await live(path), needed: '0', why })));
    const [{ evidence, remedy }, forAll] = await Promise.all([
      advise(
        facts,
        values.filter((change) => change.live !== '0'),
      ),
      lineForAll(facts),
    ]);
    return [
      {
        ...problem,
        evidence: [given, ...evidence, ...(forAll ? [{ source: placeOf(forAll), text: forAll.text }] : [])],
        remedy: {
          ...remedy,
          text: `Turn IPv6 on for the pods' links. The next pod adds the gateway's address. ${otherwise}`,
          // Changing the line for `all` would also turn IPv6 on for the uplinks, which may have no IPv6 firewall.
          persist: [...new Set([...remedy.persist, ...(forAll ? [override(DEFAULT, '0')] : [])])],
        },
      },
    ];
  },
});
