// Nodes that are large in one way, each against the same node without that load.
import { addressAt } from '../../probes/address.ts';
import { rejectForwarding } from '../lab/incidents.ts';
import { stageNode } from '../lab/node.ts';
import { proveSight, times } from './loads.ts';
import { inTurns, serve, timedCheck } from './measure.ts';

const lines = (count, line) => `${times(count, line).join('\n')}\n`;
/** Every other address, so that no tool can join them into ranges. */
export const stranger = (index) => addressAt('100.64.0.0/10', index * 2);

export const loads = {
  nftSet: ({ node }, count = 200_000) =>
    node.exec(['nft', '-f', '-'], {
      input: `table inet guard {
        set banned { type ipv4_addr; flags interval; elements = { ${times(count, stranger).join(', ')} }; }
        chain early { type filter hook prerouting priority -150; ip saddr @banned drop; }
      }`,
    }),
  async ipset({ node }, count = 1_000_000) {
    const input = `create banned hash:ip maxelem ${count + 10}\n${lines(count, (index) => `add banned ${stranger(index)}`)}`;
    await node.exec(['ipset', 'restore'], { input });
    await node.sh('iptables-nft -t raw -I PREROUTING -m set --match-set banned src -j DROP');
  },
  longChain: ({ node }, count = 50_000) =>
    node.exec(['iptables-nft-restore', '--noflush'], {
      input: `*filter\n:f2b-all - [0:0]\n-I INPUT -j f2b-all\n-I FORWARD -j f2b-all
${lines(count, (index) => `-A f2b-all -s ${stranger(index)}/32 -j REJECT --reject-with icmp-port-unreachable`)}COMMIT\n`,
    }),
  async peers({ node }, count = 5000) {
    const subnet = (index) => addressAt('10.128.0.0/9', index * 256);
    const mac = (index) => `02:01:00:00:${index.toString(16).padStart(4, '0').replace(/../, '$&:')}`;
    const peer = (index) => `neighbour add ${subnet(index)} lladdr ${mac(index)} dev flannel.1 nud permanent
      route add ${subnet(index)}/24 via ${subnet(index)} dev flannel.1 onlink`;
    await node.exec(['ip', '-batch', '-'], { input: lines(count, peer) });
    const entry = (index) => `fdb add ${mac(index)} dev flannel.1 dst ${addressAt('172.20.0.0/16', index + 1)}`;
    await node.exec(['bridge', '-batch', '-'], { input: lines(count, entry) });
  },
  routes: ({ node }, count = 100_000) =>
    node.exec(['ip', '-batch', '-'], {
      input: lines(count, (index) => `route add ${addressAt('100.64.0.0/10', index * 16)}/28 via 10.77.0.1`),
    }),
};

export function plainNode(t) {
  const files = { '/etc/resolv.conf': 'nameserver 10.77.0.1\n' };
  return stageNode(t, { network: 'vxlan', kubelet: 'https', podMtu: 1450, files });
}

async function costs(lab) {
  const [check] = await inTurns(3, () => timedCheck(lab.node, '--host-root', lab.root));
  const agent = await serve(lab, '2s');
  const mib = await agent.mib(4);
  const { cpu } = await agent.cpu(6);
  const undo = await rejectForwarding(lab.node, lab.iptables);
  await agent.cycles(4);
  const broken = await agent.cpu(3);
  await agent.stop();
  await undo();
  return { check, cycle: { cpu, mib }, broken };
}

const against = (load) => async (t) => {
  const lab = await plainNode(t);
  const plain = await costs(lab);
  await load(lab);
  await proveSight(lab);
  const loaded = await costs(lab);
  const figure = (what) => {
    const { cpu, mib } = loaded[what];
    return `${cpu.toFixed(2)} s${mib ? `, ${mib.toFixed(0)} MiB` : ''}: ${(cpu / plain[what].cpu).toFixed(1)}×`;
  };
  return {
    'check (largest process)': figure('check'),
    'a steady cycle (with tools)': figure('cycle'),
    'the same with a blocking rule': figure('broken'),
  };
};

export const large = Object.fromEntries(Object.entries(loads).map(([name, load]) => [name, against(load)]));
