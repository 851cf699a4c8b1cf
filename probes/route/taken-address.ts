import { addressOf, isSingle } from '../address.ts';
import { defineCheck } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem, Remedy } from '../finding.ts';
import { namedAddresses } from '../node/addresses.ts';
import { apiServerAddresses } from '../node/services/core.ts';
import { sh } from '../shell.ts';
import { type TakenAddress, takenAddresses } from './facts/taken-addresses.ts';

async function remedyFor(facts: Facts, { link, cidr, owner }: TakenAddress): Promise<Remedy> {
  const [named = [], servers = []] = await Promise.all([
    facts.ifKnown(namedAddresses),
    facts.ifKnown(apiServerAddresses),
  ]);
  const vital = [...named, ...servers.flatMap(({ endpoints }) => endpoints)];
  const otherwise =
    owner.kind === 'pod' ? 'keep it out of the pod range, and recreate that pod' : `give ${owner.name} another`;
  // An address that comes with a network may be the only way to that network.
  if (!isSingle(cidr) || vital.some(({ address }) => address === addressOf(cidr)))
    return { text: `If the node does not need ${cidr} on ${link}, remove it. If it does, ${otherwise}.` };
  return {
    text: `Remove that address from ${link}, and find what added it. If it is there on purpose, as a virtual IP is, leave it and ${otherwise}.`,
    commands: [sh`ip address del ${cidr} dev ${link}`],
    undo: [sh`ip address add ${cidr} dev ${link}`],
  };
}

export const takenAddress = defineCheck({
  id: 'route.taken-address',
  title: 'The node has no address that belongs to a pod, another node or its gateway',
  about:
    'The kernel keeps every packet for an address of its own, on whichever link that is, and drops every packet that ' +
    "comes from one. This check compares the node's addresses with those of its pods, of other nodes and their pods, " +
    'and of the default gateway. It is a warning where the address is only in the pod subnet of another node.',
  quietOn: [
    'a virtual IP that nothing else has',
    'the addresses that IPVS mode binds, and that of NodeLocal DNS',
    "a Calico tunnel's address from another node's block",
    'a node that is not Ready, whose address this one has inherited',
  ],
  symptoms: ['duplicate address … detected'],
  async run(facts) {
    const problems = (await facts.get(takenAddresses)).map(async (taken): Promise<Problem> => {
      const { link, cidr, owner } = taken;
      const address = addressOf(cidr);
      return {
        subject: `${link} ${cidr}`,
        severity: owner.assumed ? 'warning' : 'critical',
        summary: `The node has ${address} on ${link}, which is ${owner.assumed ? 'an address for' : 'the address of'} ${owner.name}`,
        impact: [`the node keeps the packets for ${owner.name} to itself, and drops those that come from there`],
        evidence: [
          { source: `link ${link}`, text: `has ${cidr}` },
          { source: owner.source, text: `${address} is for ${owner.name}` },
        ],
        remedy: await remedyFor(facts, taken),
      };
    });
    return Promise.all(problems);
  },
});
