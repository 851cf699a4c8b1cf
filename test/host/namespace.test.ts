import t from 'tap';
import { namespaceOf } from '../../probes/host/intercept.ts';
import { liveMachine } from '../../probes/host/live.ts';
import { recordingMachine, replayMachine } from '../../probes/host/recording.ts';
import { modelOf } from '../../probes/packet/load.ts';
import { trace } from '../../probes/packet/trace/trace.ts';
import { connect, namespace, needsRoot, projectRoot } from '../lab/namespace.ts';

await t.test('another namespace is traced like the node, live and replayed', { skip: needsRoot('nft') }, async (t) => {
  const [pod, other] = await Promise.all([namespace(t), namespace(t)]);
  await connect(pod, 'inside', other, 'outside');
  await pod.sh('ip addr add 10.244.1.5/24 dev inside; iptables-legacy -A INPUT -p tcp --dport 80 -j REJECT');
  const recording = { baseline: {}, main: {} };
  const packet = { src: '10.244.1.1', dst: '10.244.1.5', protocol: 'tcp', in: 'inside' };
  for (const machine of [recordingMachine(liveMachine({ hostRoot: '/' }), recording), replayMachine(recording)]) {
    const host = machine.open(new AbortController().signal);
    const network = namespaceOf(host, `/proc/${pod.pid}/ns/net`);
    const verdicts = [80, 81].map(async (dport) => (await trace(modelOf(network), { ...packet, dport })).verdict);
    t.same(await Promise.all(verdicts), ['reject', 'accept']);
    t.equal(await network.sysctl('net/ipv4/conf/outside/forwarding'), undefined);
    await t.rejects(namespaceOf(host, '/run/netns/no-such').links(), { name: 'Absent' });
  }
});

await t.test('a listed namespace is still read when its process has ended', { skip: needsRoot('nft') }, async (t) => {
  const node = await namespace(t);
  const reader = `
    import { liveMachine } from '${projectRoot}probes/host/live.ts';
    const host = liveMachine({ hostRoot: '/' }).open(new AbortController().signal);
    const { pid, path } = (await host.namespaces()).find((it) => it.path === '/run/netns/pod');
    const tables = async () => (await host.inNamespace(path, 'networkStatistics', 'ip_tables_names')).trim();
    console.log(await tables());
    process.kill(pid, 'SIGKILL');
    await new Promise((done) => setTimeout(done, 300));
    console.log(await tables());`;
  const stage = `mount -t tmpfs none /run; ip netns add pod; ip netns exec pod iptables-legacy -A INPUT -j REJECT
    ip netns exec pod sleep 60 & sleep 0.5; "$@"`;
  const program = [process.execPath, '--import', import.meta.resolve('tsx'), '--input-type=module', '-e', reader];
  const { stdout } = await node.exec([
    'unshare',
    '--mount',
    '--pid',
    '--fork',
    '--mount-proc',
    'sh',
    '-ec',
    stage,
    'sh',
    ...program,
  ]);
  t.equal(stdout, 'filter\nfilter');
});
