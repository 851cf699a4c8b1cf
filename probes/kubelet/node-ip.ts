import { addressOf, canonical, contains, isLoopback } from '../address.ts';
import { defineCheck, partly, skip } from '../check.ts';
import { Absent, messageOf } from '../errors.ts';
import type { Facts } from '../facts.ts';
import type { Evidence, Problem, Severity } from '../finding.ts';
import { advertisedAddress, apiServerEndpoint } from '../node/addresses.ts';
import { links } from '../node/basics.ts';
import { namesakes } from './facts/namesakes.ts';

// What the NAT adapter of VirtualBox and QEMU, and that of Lima, give to every guest.
const guestAddresses = ['10.0.2.15', '192.168.5.15'];

interface Own {
  device: string;
  cidr: string;
  address: string;
}

async function ownAddresses(facts: Facts): Promise<Own[]> {
  return (await facts.get(links)).flatMap(({ name, addresses }) =>
    addresses.map(({ cidr }) => ({ device: name, cidr, address: canonical(addressOf(cidr)) })),
  );
}

/** The node's address on the network where the API server is. */
async function nextToApiServer(facts: Facts, own: Own[]): Promise<Own | undefined> {
  const server = await facts.get(apiServerEndpoint);
  return server && !isLoopback(server.address) ? own.find(({ cidr }) => contains(cidr, server.address)) : undefined;
}

export const nodeIp = defineCheck({
  id: 'kubelet.node-ip',
  title: 'The address that the kubelet advertises leads to this node',
  about:
    'Without `--node-ip` the kubelet advertises the address of the default route. On a virtual machine with a NAT ' +
    'adapter every node has the same one, so calls for this node reach another. The check reports an address that ' +
    "another Ready node has too, one that is on none of this node's interfaces, and a hypervisor's NAT address on a " +
    'node that reaches the API server by another interface.',
  quietOn: [
    'An ExternalIP behind one-to-one NAT',
    'A node on several networks on purpose, and virtual addresses beside its own',
    'The Node object of a replaced machine that had the same address',
  ],
  symptoms: [
    'unable to upgrade connection: pod does not exist',
    'pod does not exist',
    'Error from server (NotFound): the server could not find the requested resource ( pods/log',
    "node IP: … not found in the host's network interfaces",
  ],
  async run(facts) {
    const advertised = await facts.get(advertisedAddress);
    if (!advertised) return skip("the node's address is known neither from the API server nor from --node-ip");
    const { address, source } = advertised;
    const own = await ownAddresses(facts);
    const near = await nextToApiServer(facts, own);
    const better = near?.address === address ? undefined : near;
    const holder = own.find((it) => it.address === address);
    const problem = (severity: Severity, fault: string, evidence: Evidence): Problem[] => [
      {
        subject: 'node address',
        severity,
        summary: `The kubelet advertises ${address}, ${fault}`,
        impact: ["kubectl exec and logs for this node's pods time out, or reach another node: 'pod does not exist'"],
        evidence: [
          { source, text: address },
          evidence,
          ...(better ? [{ source: better.device, text: `${better.cidr} is on the API server's network` }] : []),
        ],
        remedy: {
          text:
            `Give the kubelet --node-ip=${better?.address ?? 'ADDRESS, one that the other nodes can reach,'} and ` +
            'restart it. See that the CNI uses the same interface.',
        },
      },
    ];

    const undecided: string[] = [];
    const others = await facts.get(namesakes).catch((error: unknown) => {
      if (!(error instanceof Absent)) undecided.push(`the other nodes' addresses are unknown: ${messageOf(error)}`);
      return [];
    });
    if (others.length > 0) {
      return problem('critical', 'as another node does', { source: 'Ready nodes with it', text: others.join(', ') });
    }
    if (!holder) {
      const text = own.map(({ device, cidr }) => `${cidr} on ${device}`).slice(0, 8);
      return problem('warning', 'which is on none of its interfaces', { source: 'addresses', text: text.join(', ') });
    }
    if (better && better.device !== holder.device && guestAddresses.includes(address)) {
      return problem('warning', "the address behind a hypervisor's NAT", { source: holder.device, text: holder.cidr });
    }
    return partly([], undecided);
  },
});
