import { sh } from '../shell.ts';
import { inPod } from './attachment.ts';
import { linkNamed } from './space.ts';
import { type Fault, type Narrowing, placeName, type Way } from './way.ts';

/** A link takes a frame that is longer than its MTU by a VLAN tag. */
const SLACK = 4;

function mtuFault({ at, link, mtu }: Narrowing, size: number): Fault {
  const { pod, node } = at;
  const now = linkNamed(pod?.inside ?? node.space, link);
  const [own, needed] = [now?.mtu ?? mtu, (now?.mtu ?? mtu) + size - mtu];
  const set = (to: number): string[] => [sh`ip link set ${link} mtu ${to}`].map((it) => (pod ? inPod(pod, it) : it));
  // An uplink's MTU must suit the network too, which cannot be seen.
  const isPods = pod !== undefined || node.pods.some(({ vethName }) => vethName === link);
  return {
    ...{ kind: 'mtu', check: 'cni.mtu', subject: link },
    summary: `The connection opens, and then hangs: ${link} of ${placeName(at)} drops its full-size packets`,
    evidence: [
      {
        source: link,
        text: `its MTU is ${own}, and packets of ${needed} bytes reach it with no warning to their sender`,
      },
    ],
    remedy: isPods
      ? { text: 'Give the link the MTU of the others.', commands: set(needed), undo: set(own) }
      : { text: "Give both nodes' links the same MTU, or lower the pods' MTU in the CNI config." },
  };
}

/**
 * TCP sends no more than the smaller MTU of its two ends, and less once a router tells it to. So a packet is lost for
 * good where it meets a smaller link without being routed onto it. Returns that link with its fault, or else the first
 * one for which a router must tell the sender.
 */
export function tooLarge({ narrowings, hops }: Way, ends: number[]): (Narrowing & { fault?: Fault }) | undefined {
  if (hops.some(({ steps }) => steps.some(({ rule }) => rule?.target === 'TCPMSS' || rule?.text.includes('maxseg'))))
    return undefined;
  const full = Math.min(...ends);
  for (const direction of ['request', 'reply']) {
    let size = full;
    for (const narrowing of narrowings.filter((it) => it.direction === direction)) {
      if (narrowing.kind === 'routed') size = Math.min(size, narrowing.mtu);
      else if (size > narrowing.mtu + SLACK) return { ...narrowing, fault: mtuFault(narrowing, size) };
    }
  }
  return narrowings.find(({ kind, mtu }) => kind === 'routed' && mtu < full);
}
