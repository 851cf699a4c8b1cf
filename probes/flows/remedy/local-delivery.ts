import { bitsOf } from '../../address.ts';
import type { Facts } from '../../facts.ts';
import type { Problem } from '../../finding.ts';
import type { RoutingRule } from '../../host/net/routing.ts';
import { links } from '../../node/basics.ts';
import { packetModel } from '../../node/packet-model.ts';
import { routeTo } from '../../packet/route/query.ts';
import { routingRuleText } from '../../packet/route/text.ts';
import { sh } from '../../shell.ts';
import type { Surroundings } from '../surroundings.ts';

const LOCAL_RULE: RoutingRule = { priority: 0, not: false, others: [], action: 'lookup', table: 'local' };

/** Reports a node whose routing does not take packets for its own address as its own. Every flow then fails. */
export async function lostLocalDelivery(facts: Facts, { family, node }: Surroundings): Promise<Problem[]> {
  const model = await facts.get(packetModel);
  const uplink = (await facts.get(links)).find(({ addresses }) =>
    addresses.some(({ cidr }) => cidr.startsWith(`${node.address}/`)),
  );
  // A VRF keeps the local routes of its links in a table of its own.
  if (!uplink?.carrier || uplink.master !== undefined) return [];
  const query = { dst: node.address, in: uplink.name };
  const found = await routeTo(model, query);
  if (found.type === 'local') return [];

  const rules = await model.routingRules(family);
  const withRule = { ...model, routingRules: () => Promise.resolve([LOCAL_RULE, ...rules]) };
  const ruleHelps = (await routeTo(withRule, query)).type === 'local';
  // IPv6 adds the local route only when it knows that no other machine has the address.
  if (!ruleHelps && family === 'ipv6') return [];
  const gone = !rules.some(({ table }) => table === 'local');
  const ip = family === 'ipv6' ? ['ip', '-6'] : ['ip'];
  const route = ['local', `${node.address}/${bitsOf(family)}`, 'dev', uplink.name, 'table', 'local'];
  const [object, words] = ruleHelps ? ['rule', ['priority', '0', 'lookup', 'local']] : ['route', route];
  const ruleFault = gone
    ? 'No routing rule leads to the local table'
    : `The routing rule "${found.rule ? routingRuleText(found.rule) : found.text}" comes ahead of the local table`;
  return [
    {
      subject: `local delivery for ${family}`,
      severity: 'critical',
      summary: `${ruleHelps ? ruleFault : 'The local table has lost a route'}, so the node does not accept packets for its own address ${node.address}`,
      impact: ['every connection to or from that address times out, those of the kubelet included'],
      evidence: [
        { source: 'routing rules', text: rules.slice(0, 10).map(routingRuleText).join('\n') },
        { source: `route to ${node.address}`, text: found.text },
      ],
      remedy: {
        text: ruleHelps
          ? "Put the kernel's own rule back. systemd-networkd removes rules that it did not add, such as the one that " +
            'Cilium moves, unless networkd.conf has ManageForeignRoutingPolicyRules=no.'
          : 'Put the route back, and find what removed it. The routes of other addresses may be gone too.',
        commands: [sh`${ip} ${object} add ${words}`],
        undo: [sh`${ip} ${object} del ${words}`],
      },
    },
  ];
}
