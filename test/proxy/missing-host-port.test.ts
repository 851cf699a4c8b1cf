import { readFileSync } from 'node:fs';
import t from 'tap';
import { missingHostPort } from '../../probes/proxy/missing-host-port.ts';
import { writeTree } from '../lab/host.ts';
import { dial, stageNode } from '../lab/node.ts';
import { runningPod, standInApi } from './api.ts';
import { inspector, run } from './inspector.ts';
import { chainPlugins, mapPorts, needsPortmap, nftMappings, sandboxIds } from './portmap.ts';

t.setTimeout(600_000);

const web = { hostPort: 80, containerPort: 8080, protocol: 'tcp' };
const crio = `iptables -t nat -N KUBE-HOSTPORTS; iptables -t nat -N KUBE-HP-ABC
  iptables -t nat -A PREROUTING -m addrtype --dst-type LOCAL -j KUBE-HOSTPORTS
  iptables -t nat -A KUBE-HOSTPORTS -p tcp -m comment --comment 'k8s_web hostport 80' --dport 80 -j KUBE-HP-ABC
  iptables -t nat -A KUBE-HP-ABC -p tcp -j DNAT --to-destination 10.244.1.5:8080`;

const crioTable = `nft 'table ip crio-hostports {
  map hostports { type inet_proto . inet_service : ipv4_addr . inet_service; elements = { tcp . 80 : 10.244.1.5 . 8080 }; }
  chain hostports { dnat ip addr . port to meta l4proto . th dport map @hostports; }
  chain prerouting { type nat hook prerouting priority dstnat; fib daddr type local goto hostports; }
}'`;

t.test('the real portmap plugin', { skip: needsPortmap(), timeout: 300_000 }, async (t) => {
  const lab = await stageNode(t, { proxy: 'none' });
  const node = inspector(lab.node, lab.root);
  const problems = (...pods) => node.problems(missingHostPort, { host: pods.length > 0 ? standInApi(pods) : {} });
  const result = `/var/lib/cni/results/lab-${sandboxIds.pod}-eth0`;
  const capabilityArgs = { portMappings: [{ HostPort: 80, ContainerPort: 8080, Protocol: 'tcp', HostIP: '' }] };
  writeTree(lab.root, {
    [result]: JSON.stringify({ ...JSON.parse(readFileSync(lab.root + result, 'utf8')), capabilityArgs }),
  });
  chainPlugins(lab, 'portmap');
  await mapPorts(lab, sandboxIds.pod, lab.ip.pod, [web]);
  t.same(await problems(), []);

  await lab.node.sh('iptables -t nat -F PREROUTING');
  await run(lab.node, (await problems())[0].remedy.commands);
  t.same(await problems(), []);
  t.equal(await dial(lab.peer, lab.ip.node, 80), 'ok', 'a lost jump is put back');

  writeTree(lab.root, {
    '/etc/nftables.conf': '#!/usr/sbin/nft -f\n\nflush ruleset\n',
    '/etc/systemd/system/sysinit.target.wants/nftables.service': { link: '/lib/systemd/system/nftables.service' },
  });
  await lab.node.exec(['nft', '-f', `${lab.root}/etc/nftables.conf`]);
  t.equal(await dial(lab.peer, lab.ip.node, 80), 'ECONNREFUSED');
  t.match(await problems(), [
    {
      severity: 'critical',
      summary: 'The hostPort rules of the running pod default/pod are gone',
      evidence: [{ source: '/var/lib/cni/results' }, {}, { source: '/etc/nftables.conf:3', text: 'flush ruleset' }],
      remedy: { commands: [`crictl stopp ${sandboxIds.pod}`] },
    },
  ]);

  const pod = (spec, metadata) => runningPod('web', lab.ip.pod, [web], spec, metadata);
  t.match(
    await problems(pod()),
    [{ impact: ['hostPort 80/tcp does not reach default/web'] }],
    'by a stand-in API server',
  );
  t.same(await problems(pod({ hostNetwork: true })), [], 'a hostNetwork pod');
  t.same(await problems(pod({}, { deletionTimestamp: '2026-01-01T00:00:00Z' })), [], 'a pod that is being deleted');
  t.same(await problems({ ...pod(), status: { phase: 'Pending' } }), [], 'a pod that is starting');

  chainPlugins(lab);
  t.match(await problems(), [{ subject: 'portmap' }], 'a config without the plugin');
  chainPlugins(lab, 'cilium-cni');
  t.same(await problems(), [], 'eBPF');
  chainPlugins(lab, 'portmap');

  const standIns = {
    "portmap's nftables backend": `nft -f - <<'END'\n${nftMappings([sandboxIds.pod, lab.ip.pod])}\nEND`,
    "CRI-O's chains": crio,
    "CRI-O's nftables table": crioTable,
  };
  for (const [name, script] of Object.entries(standIns)) {
    await lab.node.sh(`nft flush ruleset\n${script}`);
    t.same(await problems(), [], `rules in the shape of ${name}`);
  }

  t.equal(await dial(lab.peer, lab.ip.node, 80), 'ok');
  await lab.node.sh('nft flush map ip crio-hostports hostports');
  t.match(await problems(), [{ evidence: [{}, { source: 'nftables ip crio-hostports' }] }], "CRI-O's element is gone");

  await lab.node.sh('nft flush ruleset');
  await mapPorts(lab, sandboxIds.gone, '10.244.1.99', [web]);
  t.match(await problems(), [{ subject: 'hostPort rules' }], "the port's only rule leads to another address");

  await lab.node.sh('nft flush ruleset; ip link del veth0a');
  t.same(await problems(), [], 'a result that has outlived its pod');
});
