import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { scratch, writeTree } from '../lab/host.ts';
import { eventually } from '../lab/namespace.ts';
import { nodeWithServices } from './loads.ts';
import { childrenOf, env, serve } from './measure.ts';

const WARM_UP = 500;
const CYCLES = 2000;
const STRETCHES = 4;
const CYCLES_PER_FAULT = 10;

/** Faults come and go, each with a subject of its own, so that anything kept per finding would pile up. */
export async function soak(t) {
  const lab = await nodeWithServices(t, 'iptables-nft', 100);
  const folder = scratch(t);
  // V8 goes on compiling for as long as functions grow warm, so its code is told apart from the agent's data.
  const probe = `import { writeFileSync } from 'node:fs';
    import { getHeapCodeStatistics, getHeapStatistics } from 'node:v8';
    process.on('SIGUSR2', () => {
      gc(); gc();
      const { code_and_metadata_size, bytecode_and_metadata_size } = getHeapCodeStatistics();
      const code = code_and_metadata_size + bytecode_and_metadata_size;
      writeFileSync('${folder}/heap', JSON.stringify({ data: getHeapStatistics().used_heap_size - code, code }));
    });`;
  writeTree(folder, { '/heap.mjs': probe });
  const agent = await serve(lab, '100ms', {
    NODE_OPTIONS: `${env.NODE_OPTIONS} --expose-gc --import=${folder}/heap.mjs`,
  });

  let faults = 0;
  async function run(cycles) {
    for (let done = 0; done < cycles; done += 2 * CYCLES_PER_FAULT) {
      const rule = `FORWARD -m comment --comment fault-${faults++} -j REJECT`;
      for (const [action, status] of [
        ['-A', 'critical'],
        ['-D', 'ok'],
      ]) {
        await lab.node.sh(`iptables-nft ${action} ${rule}`);
        await agent.cycles(CYCLES_PER_FAULT, 50);
        if (JSON.parse(await agent.get('/findings')).status !== status)
          throw new Error(`not ${status} after fault ${faults}`);
      }
    }
  }

  /** The least of several samples, which is what it holds between cycles. */
  async function holdings() {
    const samples = [];
    for (let count = 0; count < 30; count++) {
      rmSync(`${folder}/heap`, { force: true });
      process.kill(Number(agent.pid), 'SIGUSR2');
      const { data, code } = await eventually('the heap', () => JSON.parse(readFileSync(`${folder}/heap`, 'utf8')));
      samples.push({
        'heap without code, MiB': data / 2 ** 20,
        'compiled code, MiB': code / 2 ** 20,
        descriptors: readdirSync(`/proc/${agent.pid}/fd`).length,
        children: childrenOf(agent.pid).length,
        'metric series': (await agent.get('/metrics')).match(/^\w/gm).length,
      });
    }
    return Object.keys(samples[0]).map((name) => [
      name,
      +Math.min(...samples.map((sample) => sample[name])).toFixed(2),
    ]);
  }

  await run(WARM_UP);
  const marks = [await holdings()];
  while (marks.length <= STRETCHES) marks.push(await run(CYCLES / STRETCHES).then(holdings));
  return Object.fromEntries(marks[0].map(([name], index) => [name, marks.map((mark) => mark[index][1]).join(' → ')]));
}
