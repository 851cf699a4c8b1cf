// Felix cannot be had here. These rules stand in for those that its source writes in eBPF mode.
import t from 'tap';
import { blockedFlow } from '../../probes/firewall/blocked-flow.ts';
import { podNetwork } from '../../probes/node/pods/network.ts';
import { writeTree } from '../lab/host.ts';
import { needsRoot } from '../lab/namespace.ts';
import { stageNode } from '../lab/node.ts';
import { inspector } from '../proxy/inspector.ts';
import { conflist, NET_D } from './nodes.ts';

t.setTimeout(300_000);

const UNSEEN = '-m mark ! --mark 0x1000000/0x1000000 -j DROP';
const COMMENT = 'From workload without BPF seen mark';
const guard = (prefix) => `iptables -I INPUT -i ${prefix}+ ${UNSEEN}
  iptables -I FORWARD -i ${prefix}+ -m comment --comment cali:abc -m comment --comment '${COMMENT}' ${UNSEEN}`;

t.test("Calico's eBPF mode", { skip: needsRoot('iptables-nft', 'nft'), timeout: 300_000 }, async (t) => {
  const lab = await stageNode(t, { network: 'routed' });
  const node = inspector(lab.node, lab.root);
  const use = (type) => writeTree(lab.root, { [`${NET_D}/10-lab.conflist`]: conflist('lab', { type }) });
  const dataplane = async () => (await node.facts().get(podNetwork)).dataplane;

  use('aws-cni');
  await lab.node.sh(guard('eni'));
  t.equal(await dataplane(), 'netfilter', 'rules that were left for links which the node does not have');

  await lab.node.sh(guard('cali'));
  for (const type of ['aws-cni', 'azure-vnet', 'calico']) {
    use(type);
    t.same(await node.problems(blockedFlow), [], `over ${type}, with no bpfin.cali, its guard is no fault`);
  }

  await lab.node.sh(`iptables -F; nft 'table ip calico { chain filter-FORWARD { type filter hook forward priority 0;
    iifname "cali*" meta mark & 0x1000000 != 0x1000000 drop comment "cali:abc; ${COMMENT}"; }; }'`);
  t.equal(await dataplane(), 'ebpf', 'in nftables');
});
