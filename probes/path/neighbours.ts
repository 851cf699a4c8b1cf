import type { Link, Neighbour } from '../host/net/links.ts';
import { sh } from '../shell.ts';
import { inPod } from './attachment.ts';
import { podLabel, type Space } from './space.ts';
import type { Fault, Stop } from './way.ts';

/** The entry that the kernel uses without asking. Any other corrects itself. */
export async function fixedNeighbour(space: Space, device: string, address: string): Promise<Neighbour | undefined> {
  return (await space.neighbours()).find(
    (it) => it.address === address && it.device === device && it.mac !== undefined && it.states.includes('PERMANENT'),
  );
}

/** For an entry that has no MAC address. `route` is the text of the route that leads there. */
export function silentNextHop(
  { address, device }: Neighbour,
  route: string,
  what = 'gateway',
): Pick<Fault, 'subject' | 'summary' | 'evidence' | 'remedy'> {
  return {
    subject: `neighbour ${address}`,
    summary: `The ${what} ${address} does not answer when this node asks for its MAC address`,
    evidence: [
      { source: 'route', text: route },
      { source: `neighbour on ${device}`, text: `${address} has no MAC address` },
    ],
    remedy: { text: `See that this route names the right gateway, and that ${device} is in the right VLAN.` },
  };
}

/** Returns a fault if frames for `address` go to a fixed MAC address that none of the `owners` has. */
export async function staleNeighbour(
  { space, pod, node }: Stop,
  device: string,
  address: string,
  owners: Link[],
): Promise<Fault | undefined> {
  const { mac } = (await fixedNeighbour(space, device, address)) ?? {};
  const [{ name, mac: right } = { name: '', mac: undefined }] = owners;
  if (mac === undefined || right === undefined || owners.some((link) => link.mac === mac)) return undefined;
  const set = (to: string): string[] => {
    const line = sh`ip neighbour replace ${address} lladdr ${to} dev ${device} nud permanent`;
    return [pod ? inPod(pod, line) : line];
  };
  const who = pod ? `Pod ${podLabel(pod)}` : `Node ${node.name}`;
  return {
    kind: 'neighbour',
    check: pod ? 'pod.cut-off' : 'route.blocked-flow',
    subject: pod ? podLabel(pod) : `neighbour ${address}`,
    summary: `${who} sends its packets for ${address} to a wrong MAC address, by a permanent neighbour entry`,
    evidence: [
      { source: `neighbour on ${device}`, text: `${address} lladdr ${mac} PERMANENT` },
      { source: name, text: `its MAC address is ${right}` },
    ],
    remedy: {
      text: "Correct the entry. If udev changed the link's address after the entry was made, set MACAddressPolicy=none for such links.",
      commands: set(right),
      undo: set(mac),
    },
  };
}
