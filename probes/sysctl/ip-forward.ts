import { defineCheck } from '../check.ts';
import { recordedOr } from '../errors.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { describeBlockage } from '../flows/impact.ts';
import { tracedFlows } from '../flows/traced.ts';
import { isRecent } from '../node/age.ts';
import { packetModel } from '../node/packet-model.ts';
import { podNetwork } from '../node/pods/network.ts';
import { advise, type Change } from '../node/sysctl/change.ts';
import { deviceOf, forwardingPaths, interfacePath, ipv6Path } from '../node/sysctl/key.ts';
import { liveSysctls } from '../node/sysctl/live.ts';
import { sysctlName } from '../packet/trace/branch.ts';
import { type Forwarding, podForwarding } from './facts/pod-traffic.ts';
import { failuresBy } from './failures.ts';

// IPv4 asks the interface that a packet arrives on. IPv6 asks `all`, and since Linux 6.17 also this switch.
const switchOf = {
  ipv4: (device: string): string => interfacePath(device, 'forwarding'),
  ipv6: (device: string): string => ipv6Path(device, 'force_forwarding'),
};

/** A router ignores router advertisements, so turning IPv6 forwarding on would cost each such link its routes. */
async function keepAdvertisedRoutes(facts: Facts, { family }: Forwarding): Promise<Change[]> {
  if (family === 'ipv4') return [];
  const [live, routes] = await Promise.all([facts.get(liveSysctls), (await facts.get(packetModel)).routes(family)]);
  const hops = routes.filter(({ protocol }) => protocol === 'ra').flatMap((route) => route.hops);
  const why = 'with forwarding on, the routes that a router advertises would otherwise be dropped';
  const changes = [...new Set(hops.flatMap(({ device }) => device ?? []))]
    .map((device) => ipv6Path(device, 'accept_ra'))
    .map(async (path) => ({ path, live: await recordedOr(live(path), undefined), needed: '2', why }));
  return (await Promise.all(changes)).filter((change) => change.live === '1');
}

async function judge(facts: Facts, forwarding: Forwarding): Promise<Problem[]> {
  const { family } = forwarding;
  const live = await facts.get(liveSysctls);
  const main = forwardingPaths[family];
  const globallyOff = (await live(main)) === '0';
  if (family === 'ipv6' && !globallyOff) return [];

  const stopped = failuresBy(await facts.ifKnown(tracedFlows), new RegExp(`^net/${family}/.*forward(ing)?$`));
  const devices = [...new Set([...forwarding.devices, ...[...stopped.keys()].flatMap((path) => deviceOf(path) ?? [])])];
  const values = await Promise.all(devices.map((device) => live(switchOf[family](device))));
  // An IPv4 interface with no value has just gone.
  const off = devices.filter((_, index) => (values[index] ?? (family === 'ipv6' ? '0' : '1')) === '0');
  if (off.length === 0 && !(globallyOff && devices.length === 0)) return [];

  const why = "the node routes its pods' traffic";
  const newLinksOff = !globallyOff && (await live(switchOf.ipv4('default'))) === '0';
  const paths = globallyOff ? [main] : [...off, ...(newLinksOff ? ['default'] : [])].map(switchOf.ipv4);
  const changes = paths.map((path): Change => ({ path, live: '0', needed: '1', why }));
  const { evidence, remedy } = await advise(facts, [...(await keepAdvertisedRoutes(facts, forwarding)), ...changes]);

  const { bridge, pods } = await facts.get(podNetwork);
  const { harm, ...traced } = describeBlockage([...stopped.values()].flat());
  const where = globallyOff ? '' : ` on ${off.slice(0, 3).join(', ')}${off.length > 3 ? ' and others' : ''}`;
  const hasPods = bridge !== undefined || pods.some(({ observed }) => observed);
  const severity = globallyOff && hasPods ? 'critical' : 'warning';
  // Calico's and Cilium's agents turn it on as they start, and the bridge and ptp plugins for the first pod.
  const starting = globallyOff && !hasPods && (await isRecent(facts));
  return [
    {
      subject: sysctlName(paths.length > 1 ? switchOf.ipv4('*') : (paths[0] ?? main)),
      severity: starting ? 'info' : severity,
      summary:
        `${family === 'ipv4' ? 'IP' : 'IPv6'} forwarding is off${where}, which stops ` +
        (stopped.size > 0 ? harm : 'pods from reaching anything beyond the node'),
      impact: ["pods' connections to Services, other nodes and the outside time out"],
      // Nobody closes egress on purpose in this way.
      ...(stopped.size > 0 && { ...traced, severity: traced.severity === 'info' ? 'warning' : traced.severity }),
      explainedBy: family === 'ipv6' ? [{ check: 'sysctl.disable-ipv6' }] : [],
      evidence,
      remedy: { ...remedy, text: 'Turn it on, and correct the hardening role or tool that turned it off.' },
    },
  ];
}

export const ipForward = defineCheck({
  id: 'sysctl.ip-forward',
  title: "The node forwards its pods' packets",
  about:
    'Hardening guides turn forwarding off, and pods then reach nothing beyond their node while the node itself works. ' +
    'IPv4 forwarding is a setting of the interface that a packet arrives on, so the check reads it on the pod bridge, ' +
    "the pods' links, the tunnels and the uplink. IPv6 is checked where pods have IPv6 addresses.",
  quietOn: [
    'IPv6 forwarding off in an IPv4 cluster',
    'Forwarding off on an interface that carries no pod traffic',
    '`ip_forward` off, with forwarding on for each interface that needs it',
    'Pods on macvlan, ipvlan, SR-IOV or Open vSwitch',
  ],
  symptoms: [
    '/proc/sys/net/ipv4/ip_forward contents are not set to 1',
    'IPv4 forwarding is disabled',
    'dial tcp …:443: i/o timeout',
  ],
  async run(facts) {
    const needed = await facts.get(podForwarding);
    return (await Promise.all(needed.map((forwarding) => judge(facts, forwarding)))).flat();
  },
});
