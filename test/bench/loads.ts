// Large nodes, on the real kernel.
import { createHash } from 'node:crypto';
import { addressAt } from '../../probes/address.ts';
import { buildAgentImage } from '../lab/cluster/agent-image.ts';
import { rejectForwarding } from '../lab/incidents.ts';
import { iptablesServices, nftServices } from '../lab/node-services.ts';
import { stageNode } from '../lab/node.ts';

export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));

const scrambled = (text) => createHash('sha256').update(text).digest('hex');

export const manyServices = (count) =>
  times(count, (index) => ({
    name: `team-${index % 97}/service-${index}:http`,
    address: addressAt('10.96.0.0/16', 256 + index),
    protocol: 'tcp',
    port: 80,
    endpoints: times(5, (endpoint) => [addressAt('10.244.0.0/16', 1024 + index * 5 + endpoint), 8080]),
  }));

/** A staged node with this many more Services, of five endpoints each. The chains' names are hashes, in no order. */
export async function nodeWithServices(t, proxy, count) {
  const lab = await stageNode(t, { proxy, kubelet: 'https', files: { '/etc/resolv.conf': 'nameserver 10.77.0.1\n' } });
  const services = [...lab.services, ...manyServices(count)].sort((a, b) =>
    scrambled(a.name).localeCompare(scrambled(b.name)),
  );
  if (proxy === 'nftables') {
    await lab.node.sh('nft flush ruleset; nft -f -', { input: nftServices(services, lab.ip.clusterCidr) });
  } else {
    await lab.node.exec([`${proxy}-restore`], { input: iptablesServices(services, lab.ip.clusterCidr) });
  }
  return lab;
}

/** Lays the image's programs and libraries over the machine's, in the node's own mount namespace. */
export async function useImageTools({ node }) {
  await node.sh(`mount -t tmpfs none /mnt; cd /mnt; mkdir root; tar -xf ${await buildAgentImage()}
    for layer in $(node -p 'require("./manifest.json")[0].Layers.join(" ")'); do tar -xf $layer -C root usr || true; done
    rm -r root/usr/local
    mount -t overlay -o lowerdir=/mnt/root/usr:/usr overlay /usr; nft --version | grep -qv 'v1\\.0\\.'`);
}

/** A figure means nothing unless the agent, under that load, passes the healthy node and finds a planted fault. */
export async function proveSight(lab) {
  const healthy = await lab.check();
  const undo = await rejectForwarding(lab.node, lab.iptables);
  const broken = await lab.check();
  await undo();
  if (healthy.status !== 'ok') throw new Error(`the healthy node is not ok: ${JSON.stringify(healthy)}`);
  if (broken.findings[0]?.check !== 'firewall.blocked-flow') throw new Error('the planted fault was not found');
}
