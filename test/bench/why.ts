import { rejectForwarding } from '../lab/incidents.ts';
import { nodenetCommand } from '../lab/namespace.ts';
import { iptablesServices } from '../lab/node-services.ts';
import { podNetwork } from '../lab/cluster/addresses.ts';
import { startLab, works } from '../why/lab.ts';
import { manyServices } from './loads.ts';
import { costOf, TIME } from './measure.ts';

const RUNS = 3;

/** The median and the longest of some runs, each of which must give this answer. */
async function measure(start, expected) {
  const runs = [];
  for (let count = 0; count < RUNS; count++) {
    const result = await start();
    if (!expected.test(result.stdout)) throw new Error(result.stdout + result.stderr);
    runs.push({ seconds: result.durationMs / 1000, ...costOf(result) });
  }
  const sorted = (key) => runs.map((run) => run[key]).sort((a, b) => a - b);
  const [seconds, cpu] = [sorted('seconds'), sorted('cpu')];
  return `${seconds[RUNS >> 1].toFixed(1)} s (at most ${seconds.at(-1).toFixed(1)}), CPU ${cpu[RUNS >> 1].toFixed(1)} s`;
}

/** From a pod on node1 to a Service's pod on node2. The CPU time is that of the machine where the command is typed. */
export async function why(t) {
  const lab = await startLab(t);
  const { controlPlane, node1, client, web, ipOf } = lab;
  const ask = ['why', 'pod/client', 'svc/web', '--timeout=50s'];
  const remote = () => controlPlane.start([...TIME, ...nodenetCommand, ...ask], { stdin: 'ignore' });
  const local = () => node1.nodenet(ask, { under: TIME });
  async function cases(name) {
    await works(client, ipOf.web);
    const figures = { [`${name}: works`]: await measure(remote, /^WORKS/) };
    const undo = await rejectForwarding(node1);
    figures[`${name}: a rule`] = await measure(remote, /^FAILS[^]*REJECT[^]*as root on node1/);
    figures[`${name}: a rule, on the node`] = await measure(local, /^FAILS[^]*REJECT[^]*as root on node1/);
    await undo();
    return figures;
  }
  const small = await cases('the lab');

  // The lab's API server would take too long to hold that many, so only the node's rules do.
  await node1.kubeProxy.stop();
  const own = { name: 'default/web:web', address: ipOf.web, protocol: 'tcp', port: 80, endpoints: [[web.ip, 8080]] };
  const others = manyServices(10_000).filter(({ address }) => address !== own.address);
  await node1.exec(['iptables-nft-restore'], { input: iptablesServices([...others, own], podNetwork) });
  return { ...small, ...(await cases('10,000 Services')) };
}
