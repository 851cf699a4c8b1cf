import { defineCheck, skip } from '../check.ts';
import { nodePorts } from '../node/services/node-ports.ts';
import { serviceProxy } from '../node/services/proxy.ts';
import { advise, atBoot } from '../node/sysctl/change.ts';
import { liveSysctls } from '../node/sysctl/live.ts';
import { sysctlName } from '../packet/trace/branch.ts';
import { shortList } from '../text.ts';

const RANGE = 'net/ipv4/ip_local_port_range';
const RESERVED = 'net/ipv4/ip_local_reserved_ports';
/** The kernel reads one page of a value at a time, and could cut a number in two. */
const MAX_VALUE_LENGTH = 4000;

/** The ports of a list such as `80,30000-32767`. */
function portsIn(list: string): Set<number> {
  const ports = list.split(',').flatMap((item) => {
    const [first = 0, last = first] = item.split('-').map(Number);
    return Array.from({ length: last - first + 1 }, (_, index) => first + index);
  });
  return new Set(ports);
}

/** `[80, 81, 82, 90]` gives `80-82` and `90`. */
function rangesOf(ports: number[]): string[] {
  const all = new Set(ports);
  const lasts = ports.filter((port) => !all.has(port + 1));
  return ports
    .filter((port) => !all.has(port - 1))
    .map((first, index) => [...new Set([first, lasts[index]])].join('-'));
}

/** With no source port left, every connection fails. So at least half of them must stay free. */
function isSafe(range: string, reserved: string): boolean {
  const [all, taken] = [[...portsIn(range)], portsIn(reserved)];
  return reserved.length <= MAX_VALUE_LENGTH && all.filter((port) => taken.has(port)).length * 2 <= all.length;
}

export const ephemeralPorts = defineCheck({
  id: 'sysctl.ephemeral-ports',
  title: "The node's outgoing connections do not take a NodePort as their source port",
  about:
    'Tuning guides widen `ip_local_port_range` over the NodePort range. kube-proxy no longer holds NodePorts open, so ' +
    'now and then an outgoing connection gets one as its source port, and IPVS then takes the answer for a call to ' +
    'the Service. With iptables or nftables, conntrack keeps the two apart, so there it is only info. The check compares the range, less the reserved ports, with the NodePorts in use.',
  quietOn: [
    'An overlap that `ip_local_reserved_ports` covers',
    'A wide range with no NodePort inside it',
    'No listening socket on a NodePort, which is normal',
  ],
  symptoms: ['can\'t open "nodePort for…address already in use', 'ip_local_port_range', 'ip_local_reserved_ports'],
  async run(facts) {
    const live = await facts.get(liveSysctls);
    const [written, reserved = ''] = await Promise.all([live(RANGE), live(RESERVED)]);
    if (written === undefined) return skip('this kernel has no ip_local_port_range');
    const range = written.trim().replace(/\s+/, '-');
    const inUse = new Set((await facts.get(nodePorts)).map(({ port }) => port));
    const [first = 0, last = 0] = range.split('-').map(Number);
    const taken = portsIn(reserved);
    const exposed = [...inUse]
      .filter((port) => first <= port && port <= last && !taken.has(port))
      .sort((a, b) => a - b);
    if (exposed.length === 0) return [];

    const listed = shortList(exposed.map(String), 10);
    const needed = [reserved, ...rangesOf(exposed)].filter(Boolean).join(',');
    const why = `these NodePorts are in use: ${listed}`;
    const { evidence, remedy } = await advise(facts, [{ path: RESERVED, live: reserved, needed, why }]);
    const proxy = await facts.ifKnown(serviceProxy);
    const harmed = proxy?.kind === 'kube-proxy' && proxy.mode === 'ipvs';
    const apart = 'keep ip_local_port_range apart from the NodePort range';
    return [
      {
        subject: sysctlName(RANGE),
        severity: harmed ? 'warning' : 'info',
        summary: `The node picks source ports from ${range}, which holds NodePorts that are in use`,
        impact: [
          harmed
            ? 'now and then a connection that the node opens times out, because IPVS takes its answer for a call to the Service'
            : 'none while conntrack knows each connection; an answer that it does not know is sent to the Service',
        ],
        evidence: [
          { source: `/proc/sys/${RANGE}`, text: `${sysctlName(RANGE)} = ${range.replace('-', ' ')}` },
          ...(await atBoot(facts, RANGE)).evidence,
          ...evidence,
        ],
        remedy: isSafe(range, needed)
          ? { ...remedy, text: `Reserve the NodePorts that are in use. To cover those to come, ${apart}.` }
          : { text: `There are too many NodePorts to reserve safely, so ${apart}.` },
      },
    ];
  },
});
