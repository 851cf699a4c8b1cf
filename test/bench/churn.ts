import { setTimeout as sleep } from 'node:timers/promises';
import { rejectForwarding } from '../lab/incidents.ts';
import { eventually } from '../lab/namespace.ts';
import { nodeWithServices } from './loads.ts';
import { serve } from './measure.ts';

const CYCLES = 3;

// As kube-proxy's partial sync does, this writes the whole of KUBE-SERVICES again. A pod comes and goes with each.
const CHURN = `rules=$(iptables-nft -t nat -S KUBE-SERVICES | grep '^-A')
  for i in $(seq 300); do
    printf '*nat\\n:KUBE-SERVICES -\\n%s\\nCOMMIT\\n' "$rules" | iptables-nft-restore --noflush
    ip link add vethabcdef$i type veth peer name vethfedcba$i; ip link set vethabcdef$i master cni0 up
    sleep 0.9; ip link del vethabcdef$i
  done`;

/** A staged node with 500 Services whose rules and pods change every second, and the agent at its usual interval. */
export async function churn(t) {
  const lab = await nodeWithServices(t, 'iptables-nft', 500);
  // The bridge plugin does the same. Otherwise the bridge's MAC address would change with its ports.
  await lab.node.sh('ip link set cni0 address $(ip -br link show cni0 | awk "{print \\$3}")');
  const agent = await serve(lab, '30s');
  void lab.node.start(['bash', '-c', CHURN]);
  const { millicores } = await agent.cpu(CYCLES);
  const { entries } = JSON.parse(await agent.get('/history'));

  async function secondsUntil(isFound) {
    const start = performance.now();
    const found = async () => (await agent.get('/findings')).includes('A REJECT rule');
    await eventually('the reaction', async () => (await found()) === isFound);
    return ((performance.now() - start) / 1000).toFixed(1);
  }
  const undo = await rejectForwarding(lab.node, lab.iptables);
  const appeared = await secondsUntil(true);
  await sleep(3000);
  await undo();
  return {
    'with children': `${millicores.toFixed(1)} millicores`,
    'changes in the history': entries.filter(({ kind }) => kind === 'changed').length,
    'a fault is in /findings after': `${appeared} s`,
    'and is gone after': `${await secondsUntil(false)} s`,
  };
}
