import { rejectForwarding } from '../lab/incidents.ts';
import { eventually } from '../lab/namespace.ts';
import { nodeWithServices, proveSight, useImageTools } from './loads.ts';
import { inTurns, serve, timed, timedCheck } from './measure.ts';

const cost = ({ cpu, mib }) => `${cpu.toFixed(2)} s, ${mib.toFixed(0)} MiB`;

/** One pass and a steady cycle, healthy and with a blocking rule, each beside dumps by the firewall's own tool. */
async function measure(lab, dump) {
  await proveSight(lab);
  const dumped = () => timed(lab.node, dump.split(' '));
  const checked = () => timedCheck(lab.node, '--host-root', lab.root);
  async function checkedBroken() {
    const undo = await rejectForwarding(lab.node, lab.iptables);
    return checked().finally(undo);
  }
  const [tool, pass, brokenPass] = await inTurns(5, dumped, checked, checkedBroken);
  const agent = await serve(lab, '2s');
  const mib = await agent.mib(4);
  const cycle = await agent.cpu(6);
  const undo = await rejectForwarding(lab.node, lab.iptables);
  const brokenMib = await agent.mib(4);
  const brokenCycle = await agent.cpu(6);
  await agent.stop();
  await undo();
  const ratio = (figures) => `${cost(figures)}: ${(figures.cpu / tool.cpu).toFixed(2)}×`;
  return {
    [dump]: cost(tool),
    'check (largest process)': ratio(pass),
    'check with a blocking rule': ratio(brokenPass),
    'a steady cycle (with tools)': ratio({ ...cycle, mib }),
    'a cycle with a blocking rule': ratio({ ...brokenCycle, mib: brokenMib }),
  };
}

/** Releases of nft differ much in what they fetch, so the image's tools and the machine's are both measured. */
async function against(lab, dump) {
  const own = await measure(lab, dump);
  await useImageTools(lab);
  const named = (whose, figures) => Object.entries(figures).map(([what, figure]) => [`${whose}: ${what}`, figure]);
  return Object.fromEntries([...named('machine', own), ...named('image', await measure(lab, dump))]);
}

export const iptablesNft = async (t) => against(await nodeWithServices(t, 'iptables-nft', 10_000), 'iptables-nft-save');
export const iptablesLegacy = async (t) =>
  against(await nodeWithServices(t, 'iptables-legacy', 10_000), 'iptables-legacy-save');
export const nftables = async (t) => against(await nodeWithServices(t, 'nftables', 2000), 'nft -j list ruleset');

async function wrk(node, port) {
  const output = await node.sh(`wrk -t1 -c8 -d15s --timeout 10s --latency http://127.0.0.1:${port}/metrics`);
  if (/Non-2xx|Socket errors/.test(output)) throw new Error(output);
  return { rate: Number(/Requests\/sec:\s*(\S+)/.exec(output)[1]), p99: /99%\s+(\S+)/.exec(output)[1] };
}

/** /metrics under load while 10,000-Service cycles follow one another, beside node-exporter. */
export async function metrics(t) {
  const lab = await nodeWithServices(t, 'iptables-nft', 10_000);
  lab.node.start(['prometheus-node-exporter', '--web.listen-address=127.0.0.1:9100'], { stdio: 'ignore' });
  await eventually('node-exporter', () => lab.node.sh('curl -sf http://127.0.0.1:9100/metrics'));
  const exporter = await wrk(lab.node, 9100);
  await serve(lab, '1s');
  const agent = await wrk(lab.node, 20260);
  return {
    'node-exporter': `${exporter.rate.toFixed(0)} requests/s, p99 ${exporter.p99}`,
    nodenet: `${agent.rate.toFixed(0)} requests/s, p99 ${agent.p99}: ${(agent.rate / exporter.rate).toFixed(0)}×`,
  };
}
