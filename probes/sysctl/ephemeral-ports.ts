import { defineCheck, skip } from '../check.ts';
import { hostProcesses } from '../node/basics.ts';
import { nodePorts } from '../node/services/node-ports.ts';
import { advise, atBoot } from '../node/sysctl/change.ts';
import { liveSysctls } from '../node/sysctl/live.ts';
import { sysctlName } from '../packet/trace/branch.ts';
import { shortList } from '../text.ts';

const RANGE = 'net/ipv4/ip_local_port_range';
const RESERVED = 'net/ipv4/ip_local_reserved_ports';
const USUAL_NODE_PORTS = '30000-32767';

/** Whether a list such as `80,30000-32767` holds the port. */
function holds(list: string, port: number): boolean {
  return list.split(',').some((item) => {
    const [first = NaN, last = first] = item.split('-').map(Number);
    return first <= port && port <= last;
  });
}

export const ephemeralPorts = defineCheck({
  id: 'sysctl.ephemeral-ports',
  title: "The node's outgoing connections do not take a NodePort as their source port",
  about:
    'Tuning guides widen `ip_local_port_range` over the NodePort range. kube-proxy no longer holds NodePorts open, so ' +
    'now and then an outgoing connection gets one as its source port, and packets sent back to it can meet the ' +
    "Service's rules. The check compares the range, less the reserved ports, with the NodePorts in use.",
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
    const exposed = [...inUse].filter((port) => holds(range, port) && !holds(reserved, port));
    if (exposed.length === 0) return [];

    // Reserving the whole range covers the Services to come.
    const flags = (await facts.ifKnown(hostProcesses))?.flatMap((process) => process.flags) ?? [];
    const named = flags.find(([name, value]) => name === 'service-node-port-range' && /^\d+-\d+$/.test(value));
    const whole = named?.[1] ?? USUAL_NODE_PORTS;
    const outside = exposed.filter((port) => !holds(whole, port));
    const needed = [reserved, outside.length < exposed.length && whole, ...outside].filter(Boolean).join(',');
    const listed = shortList(exposed.map(String), 10);
    const why = `these NodePorts are in use: ${listed}`;
    const { evidence, remedy } = await advise(facts, [{ path: RESERVED, live: reserved, needed, why }]);
    return [
      {
        subject: sysctlName(RANGE),
        severity: 'warning',
        summary: `The node picks source ports from ${range}, which holds NodePorts that are in use`,
        impact: ['now and then a connection that the node opens, such as to etcd or the API server, times out'],
        evidence: [
          { source: `/proc/sys/${RANGE}`, text: `${sysctlName(RANGE)} = ${range.replace('-', ' ')}` },
          ...(await atBoot(facts, RANGE)).evidence,
          ...evidence,
        ],
        remedy: { ...remedy, text: 'Reserve the NodePorts, or put the range back to 32768 60999.' },
      },
    ];
  },
});
