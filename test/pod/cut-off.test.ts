import { spawn } from 'node:child_process';
import { once } from 'node:events';
import t from 'tap';
import { cutOff } from '../../probes/pod/cut-off.ts';
import { dice } from '../packet/kernel/dice.ts';
import { fails, judge, options, quiet, works } from '../path/cases.ts';
import { faults } from '../path/faults.ts';
import { apiPod, stageLayout } from '../path/layout.ts';
import { openSpaces } from '../path/spaces.ts';

t.setTimeout(900_000);
const spaces = options.skip ? undefined : await openSpaces(t);
const stage = (kind, more) => stageLayout(spaces, { attachments: [kind, 'ptp'], ...more });

await t.test('a pod that is cut off is named, and the commands bring it back', options, async (t) => {
  const cases = [
    ['a veth that is down', 'bridge', /default\/a1 is cut off: its veth vetha1 is down/, { mended: true }],
    ['a veth that is down', 'ptp', /vetha1 is down/, { mended: true }],
    ['a veth off its bridge', 'bridge', /off its bridge cni0/, { mended: true }],
    ['a veth that is gone', 'ptp', /vetha1 is gone/, { listed: true }],
    ['no route to the pod', 'proxyArp', /missing route to 10\.244\.1\.5.*default\/a1/, { mended: true }],
    ['no proxy ARP', 'proxyArp', /nothing on vetha1 answers for its gateway/, { mended: true }],
    ['no ARP', 'ptp', /default\/a1 is cut off: ARP is off on its veth vetha1/, { mended: true }],
    ['a veth with a new MAC address', 'fixedNeighbour', /default\/a1 .* wrong MAC/, { mended: true }],
    ['no address', 'bridge', /lost its address 10\.244\.1\.5/],
    ['no address', 'ptp', /lost its address fd00:244:0:1::5/, { family: 'ipv6' }],
    ['its own link down', 'bridge', /own end of vetha1 is down/],
    ['no default route', 'bridge', /default\/a1 has no route/, { mended: true }],
  ];
  for (const [name, kind, summary, { mended = false, ...more } = {}] of cases) {
    const layout = await stage(kind, more);
    const [node, pod, far] = [layout.nodes[0], layout.pods[0], layout.pods[2]];
    if (name === 'no ARP') await node.space.sh('ip link set vetha1 arp off');
    else await faults[name]({ ...layout, roll: dice(''), node, pod }).plant();
    t.ok(await fails(pod, far.address), `${name}, ${kind}: the pod reaches nothing`);
    const { problems } = await judge(t, cutOff, layout);
    t.match(problems, { length: 1, 0: { severity: 'warning', summary } }, 'it is named');
    if (!mended) continue;
    await node.space.sh(problems[0].remedy.commands.join('\n'));
    t.ok(await works(pod, far.address), 'it works after the commands');
    t.match(await judge(t, cutOff, layout), quiet, 'and the finding clears');
  }
});

await t.test("a fixed entry on the node sends a pod's frames astray", options, async (t) => {
  const layout = await stage('bridge');
  const [node, [a, , far]] = [layout.nodes[0], layout.pods];
  const mac = (await a.space.sh('ip -br link show eth0')).split(/ +/)[2];
  const pin = (port) => `bridge fdb replace ${mac} dev ${port} master static sticky`;
  const fix = (to) => `ip neighbour replace ${a.address} dev cni0 lladdr ${to} nud permanent`;
  await node.space.sh(`${pin('vetha1')}; ${fix(mac)}`);
  t.match(await judge(t, cutOff, layout), quiet, 'entries that are right');
  for (const [script, summary] of [
    [pin('vethb1'), /default\/a1 is cut off: an FDB entry of cni0 sends its frames to vethb1/],
    [fix('02:00:00:00:00:99'), /permanent neighbour entry: default\/a1/],
  ]) {
    await node.space.sh(script);
    t.ok(await fails(a, far.address));
    const { problems } = await judge(t, cutOff, layout);
    t.match(problems, { length: 1, 0: { summary } });
    await node.space.sh(problems[0].remedy.commands.join('\n'));
    t.ok(await works(a, far.address));
  }
});

await t.test('a bridge that was deleted is one critical finding', options, async (t) => {
  const layout = await stage('bridge');
  const [node, [a, b, far]] = [layout.nodes[0], layout.pods];
  await node.space.sh('ip link del cni0');
  t.ok(await fails(a, b.address));
  const { problems } = await judge(t, cutOff, layout);
  const summary = /off their bridge.*default\/a1, default\/b1/;
  t.match(problems, { length: 1, 0: { subject: 'cni0', severity: 'critical', summary } });
  await node.space.sh(problems[0].remedy.commands.join('\n'));
  t.same(await Promise.all([works(a, b.address), works(b, far.address), works(a, a.service, 80)]), [true, true, true]);
});

await t.test('a pod is found with no CNI result, by its process and the peer of its veth', options, async (t) => {
  const layout = await stage('bridge');
  const files = { '/var/lib/cni/results/lab-a1-eth0': '', '/var/lib/cni/results/lab-b1-eth0': '' };
  t.match(await judge(t, cutOff, layout, { files }), quiet);
  await layout.nodes[0].space.sh('ip link set vetha1 nomaster');
  t.match((await judge(t, cutOff, layout, { files })).problems, [
    { summary: /10\.244\.1\.5 .* vetha1 is off its bridge/ },
  ]);
});

await t.test("a pod's own rules cut it off only when they leave it nothing", options, async (t) => {
  const layout = await stage('bridge');
  const [node, pod] = [layout.nodes[0], layout.pods[0]];
  await pod.space.sh('iptables-nft -A INPUT -j DROP');
  t.ok(await fails(pod, node.gateway));
  t.match((await judge(t, cutOff, layout)).problems, [{ subject: 'default/a1', summary: /DROP rule .* inside pod/ }]);
  await pod.space.sh(`iptables-nft -I INPUT -s ${node.subnet} -j ACCEPT`);
  t.match(await judge(t, cutOff, layout), quiet, 'a kill switch that admits the node');
  await pod.space.sh(`iptables-nft -F; ip route del default; ip route add 10.96.0.0/12 via ${node.gateway}`);
  t.match(await judge(t, cutOff, layout), quiet, 'no default route, and one to the Services');
});

await t.test('healthy pods, and those that start or end, raise nothing', options, async (t) => {
  for (const kind of ['proxyArp', 'fixedNeighbour']) t.match(await judge(t, cutOff, await stage(kind)), quiet, kind);
  t.match(await judge(t, cutOff, await stage('bridge', { family: 'ipv6' })), quiet, 'IPv6');

  const foreign = await stage('ptp');
  const config = JSON.stringify({ cniVersion: '1.0.0', name: 'lab', plugins: [{ type: 'a-new-network' }] });
  await foreign.nodes[0].space.sh('ip route del 10.244.1.5; ip route del 10.244.1.6');
  const files = { '/etc/cni/net.d/10-lab.conflist': config };
  t.match(await judge(t, cutOff, foreign, { files }), quiet, 'an unknown plugin may need no routes');

  const layout = await stage('bridge');
  const [node, [a, b]] = [layout.nodes[0], layout.pods];
  const withPods = (first) => judge(t, cutOff, layout, { host: { apiPods: () => [...first(), apiPod(b)] } });
  await a.space.sh('ip addr flush dev eth0');
  t.match(await withPods(() => [apiPod(a)]), { problems: { length: 1 } }, 'a settled pod is reported');
  t.match(await withPods(() => [apiPod(a, { createdAt: Date.now() + 595_000 })]), quiet, 'a new pod');
  t.match(await withPods(() => [apiPod(a, { deleting: true })]), quiet, 'a pod that is being deleted');
  let reads = 0;
  t.match(await withPods(() => (reads++ === 0 ? [apiPod(a)] : [])), quiet, 'a pod that ends during the cycle');
  await a.space.sh('ip link add k6t-eth0 group 1 type bridge; ip link set eth0 master k6t-eth0');
  t.match(await withPods(() => [apiPod(a)]), quiet, 'a virtual machine has taken the address');
  await node.space.sh('ip link del vetha1');
  t.match(await judge(t, cutOff, layout), quiet, 'a result that has outlived its pod');
});

await t.test('with 110 pods a cycle enters only a few, and still finds the one that is cut off', options, async (t) => {
  const layout = await stage('bridge');
  const [node] = layout.nodes;
  const added = Array.from({ length: 108 }, async (_, index) => {
    const [name, address, veth] = [`many${index}`, `10.244.1.${100 + index}`, `vethm${index}`];
    const script = `echo; read -r _; ip -batch - <<<$'addr add ${address}/24 dev eth0\\nlink set eth0 up\\nroute add default via ${node.gateway}'; echo; read -r _`;
    const child = spawn('unshare', ['--net', 'bash', '-c', script]);
    t.teardown(() => child.stdin.end());
    await once(child.stdout, 'data');
    return { name, address, veth, child, space: { pid: child.pid } };
  });
  const pods = await Promise.all(added);
  const lines = pods.map(
    ({ veth, child }) => `link add ${veth} group 1 up master cni0 type veth peer name eth0 netns ${child.pid}`,
  );
  await node.space.sh(`ip -batch - <<'END'\n${lines.join('\n')}\nEND`);
  await Promise.all(pods.map(({ child }) => child.stdin.write('\n') && once(child.stdout, 'data')));
  node.pods.push(...pods);

  const memory = new Map();
  async function cycle() {
    const calls = [];
    const result = await judge(t, cutOff, layout, { calls, memory });
    const deep = calls.filter(([, method]) => method !== 'networkVersion');
    return { ...result, children: deep.length, entered: [...new Set(deep.map(([netns]) => netns))] };
  }
  const [first, second] = [await cycle(), await cycle()];
  t.match([first, second], [quiet, quiet]);
  t.same(
    [first.entered.length, new Set([...first.entered, ...second.entered]).size],
    [3, 4],
    'three, and then one in turn',
  );
  t.ok(first.children < 50, `${first.children} calls into pods`);

  const inPod = (pod, line) => node.space.sh(`nsenter --net=/proc/${pod.child.pid}/ns/net ${line}`);
  for (let turn = 0; turn < 9; turn++) await cycle();
  await inPod(pods[100], 'iptables-nft -A OUTPUT -j DROP');
  await inPod(pods[101], 'ip rule add priority 5 prohibit');
  let last;
  for (let turn = 0; turn < 11; turn++) last = await cycle();
  t.same(
    last.problems.map(({ subject }) => subject).sort(),
    ['default/many100', 'default/many101'],
    'a new rule in a pod is found long before its turn',
  );
  await inPod(pods[100], 'iptables-nft -F');
  await inPod(pods[101], 'ip rule del priority 5');

  await inPod(pods[77], 'ip route del default');
  memory.clear();
  t.match((await cycle()).problems, { length: 1, 0: { subject: 'default/many77' } }, 'a single pass finds it');
  await node.space.sh(
    pods
      .slice(0, 20)
      .map(({ veth }) => `ip link set ${veth} down`)
      .join('\n'),
  );
  t.match((await cycle()).problems, { length: 2, 0: { summary: /^20 pods are cut off/ } }, 'many make one finding');
});
