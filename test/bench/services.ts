import { eventually } from '../lab/namespace.ts';
import { nodeWithServices, proveSight, useImageTools } from './loads.ts';
import { inTurns, serve, timed, timedCheck } from './measure.ts';

const cost = ({ cpu, mib }) => `${cpu.toFixed(2)} s, ${mib.toFixed(0)} MiB`;

/** One pass and a steady cycle, each beside dumps by the firewall's own tool. */
async function measure(lab, dump) {
  await proveSight(lab);
  const dumped = () => timed(lab.node, dump.split(' '));
  const [tool, pass] = await inTurns(11, dumped, () => timedCheck(lab.node, '--host-root', lab.root));
  const agent = await serve(lab, '2s');
  const mib = await agent.mib(6);
  const [toolAgain, cycle] = await inTurns(5, dumped, () => agent.cpu(2));
  await agent.stop();
  return {
    [dump]: cost(tool),
    'check (largest process)': `${cost(pass)}: ${(pass.cpu / tool.cpu).toFixed(2)}×`,
    'a steady cycle (with tools)': `${cost({ ...cycle, mib })}: ${(cycle.cpu / toolAgain.cpu).toFixed(2)}×`,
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
