import { defineCheck, skip } from '../check.ts';
import { originName } from '../flows/probed/probe.ts';
import { problemOf, type Symptom } from '../path/probed.ts';
import { packetSizes, type Sized } from './facts/sizes.ts';

function symptomOf({ peer: { name }, tunnel, along, full, largest, rough }: Sized): Symptom[] {
  if (largest === undefined || largest === full) return [];
  const outer =
    tunnel && !rough
      ? ` With the ${tunnel.overhead} bytes of ${tunnel.link.name}, the network between the nodes carries ${largest + tunnel.overhead} and must carry ${full + tunnel.overhead}.`
      : '';
  return [
    {
      subject: `node ${name}`,
      summary: `Packets of ${rough ? full : `more than ${largest}`} bytes to the pods of ${name} are lost, while small ones pass`,
      impact: ['connections open and then hang: large answers, TLS handshakes and transfers time out'],
      failing: along,
      probes: [along],
      towards: name,
      more: [
        {
          source: `UDP from ${originName(along.from)} to ${along.address}`,
          text: `${largest} bytes answered, ${rough ? '' : `${largest + 1} and `}${full} lost, with no ICMP error to say so`,
        },
      ],
      advice: `Raise the MTU of the network between the nodes, or lower that of the pod network${rough ? '' : ` to ${largest}`} and recreate the pods.${outer} Compare the MTUs of ${name}'s links too.`,
      suspects: ['cni.mtu', 'cni.calico-mtu-file'],
    },
  ];
}

export const packetSize = defineCheck({
  id: 'traffic.packet-size',
  title: 'A full-size packet gets to a few other nodes through the pod network',
  about:
    'A link between the nodes with a smaller MTU, or a tunnel beneath them, loses large packets in silence, and no ' +
    'setting on either node shows it. The agent sends a packet as large as the pod network allows to a closed UDP port ' +
    'of each peer, and a small one after it. If only the small one is answered, it searches for the size at which loss starts.',
  quietOn: [
    'A smaller MTU on the way that is reported by ICMP, so that senders adapt',
    'A firewall or policy that drops UDP of every size',
    'Loss that strikes packets of any size',
  ],
  symptoms: ['net/http: TLS handshake timeout', 'large responses hang'],
  async run(facts) {
    const sized = (await facts.get(packetSizes)).filter(({ largest }) => largest !== undefined);
    if (sized.length === 0) return skip('no other node answers UDP of any size on a closed port');
    return {
      problems: await Promise.all(sized.flatMap(symptomOf).map((symptom) => problemOf(facts, symptom))),
      passed: sized.map(({ peer, largest = 0 }) => `${largest} bytes to ${peer.name} were not lost`).join('; '),
    };
  },
});
