// Runs in the guest. Starting a program is slow there, so one staged node serves all the tests.
import { execa } from 'execa';
import t from 'tap';
import { stageNode } from '../lab/node.ts';
import { inspector } from '../proxy/inspector.ts';
import { testIpvs } from './ipvs.ts';
import { testModules } from './modules.ts';

await execa('modprobe', ['-a', 'ipv6', 'br_netfilter', 'ip_vs', 'ip_vs_rr', 'nf_conntrack', 'ipip']);
const staged = await stageNode(t, { proxy: 'none', dns: ['secondPod'] });

/** Makes a TCP connection to an echo server, and gives `ok`, `timeout` or the error's text. */
async function call(from, address, port, seconds = 2, then = 'echo hello >&3 && read -n 1 <&3') {
  const script = `exec 3<>/dev/tcp/${address}/${port} && ${then}`;
  const { exitCode, stderr } = await from.exec(['timeout', `${seconds}`, 'bash', '-c', script], { reject: false });
  return exitCode === 0 ? 'ok' : exitCode === 124 ? 'timeout' : stderr.split(': ').at(-1);
}

const lab = { ...staged, ...inspector(staged.node, staged.root), call };
await testIpvs(t, lab);
await testModules(t, lab);
