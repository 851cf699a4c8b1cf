import { defineCheck, skip } from '../check.ts';
import { defineFact } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { links } from '../node/basics.ts';
import { packetModel } from '../node/packet-model.ts';
import { podNetwork } from '../node/pods/network.ts';
import { advise } from '../node/sysctl/change.ts';
import { ipv6Path } from '../node/sysctl/key.ts';
import { liveSysctls } from '../node/sysctl/live.ts';
import { sysctlName } from '../packet/trace/branch.ts';
import { podForwarding } from './facts/pod-traffic.ts';

/** The node's own links on which a router advertises itself and is not heard, with how often it has done so. */
const deafLinks = defineFact(async (host, facts): Promise<{ device: string; count: number }[]> => {
  const [live, { bridgeName, pods }] = await Promise.all([facts.get(liveSysctls), facts.get(podNetwork)]);
  const ofPods = new Set([bridgeName, ...pods.map(({ device }) => device)]);
  const uplinks = (await facts.get(links)).filter(
    ({ name, carrier, tunnel, addresses }) =>
      carrier && !tunnel && !ofPods.has(name) && addresses.some(({ scope }) => scope === 'global'),
  );
  const found = uplinks.map(async ({ name: device }) => {
    const values = await Promise.all(['forwarding', 'accept_ra'].map((name) => live(ipv6Path(device, name))));
    if (values.some((value) => value !== '1')) return [];
    const counters = (await host.networkStatistics(`dev_snmp6/${device}`)) ?? '';
    const count = Number(/^Icmp6InRouterAdvertisements\s+(\d+)/m.exec(counters)?.[1]);
    return count > 0 ? [{ device, count }] : [];
  });
  return (await Promise.all(found)).flat();
});

export const acceptRa = defineCheck({
  id: 'sysctl.accept-ra',
  title: 'IPv6 forwarding does not cost the node its default route',
  about:
    'Once forwarding is on, the kernel drops the default route that a router advertised, and ignores the next ' +
    "advertisements unless `accept_ra` is 2. The check needs IPv6 pods, no other default route, and the link's " +
    'counter to show that advertisements arrive.',
  quietOn: [
    '`accept_ra` at 2',
    'A static default route',
    'A network manager that reads the advertisements itself, and so sets `accept_ra` to 0',
    'IPv6 inside the cluster only, where no router advertises',
    'Pods with no IPv6',
  ],
  symptoms: ['Unable to find default v6 route', 'accept_ra'],
  async run(facts) {
    if (!(await facts.get(podForwarding)).some(({ family }) => family === 'ipv6')) return skip('pods have no IPv6');
    const routes = await (await facts.get(packetModel)).routes('ipv6');
    const defaults = routes.filter(({ dst, type }) => dst === '::/0' && type === 'unicast');
    if (defaults.some(({ protocol }) => protocol !== 'ra')) return [];
    const deaf = await facts.get(deafLinks);
    // An advertised route stays only on a link that still listens.
    const isDeaf = (name?: string): boolean => deaf.some(({ device }) => device === name);
    if (defaults.some(({ hops }) => !isDeaf(hops[0]?.device))) return [];

    const problems = deaf.map(async ({ device, count }): Promise<Problem> => {
      const path = ipv6Path(device, 'accept_ra');
      const why = `forwarding is on for ${device}`;
      const { evidence, remedy } = await advise(facts, [{ path, live: '1', needed: '2', why }]);
      return {
        subject: sysctlName(path),
        severity: 'warning',
        summary: `The node ${defaults.length > 0 ? 'will lose its' : 'has no'} IPv6 default route, because forwarding makes ${device} ignore its router`,
        impact: [
          "IPv6 connections of the node and its pods beyond their own networks fail with 'network is unreachable'",
        ],
        evidence: [
          ...evidence,
          { source: `/proc/net/dev_snmp6/${device}`, text: `${count} router advertisements have arrived` },
        ],
        remedy: {
          ...remedy,
          text: "Let the link take advertisements, or add a static default route. The route comes back with the router's next advertisement, which can take ten minutes.",
        },
      };
    });
    return Promise.all(problems);
  },
});
