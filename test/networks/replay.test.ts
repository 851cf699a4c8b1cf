// nodenet's recordings of the lab's cluster with real pod networks, which the tests cannot run themselves.
// docs/support.md gives the versions. For each fault, real traffic or a new pod failed while it was recorded.
import { readdirSync } from 'node:fs';
import t from 'tap';
import { readSnapshot } from '../../agent/snapshot-file.ts';
import { nodenet } from '../lab/namespace.ts';
import { replay } from '../snapshots/frozen.ts';

t.setTimeout(300_000);

const pathOf = (name) => `test/networks/recordings/${name}.json.gz`;
const rejected = { check: 'firewall.blocked-flow', summary: /REJECT rule .* stops pods from reaching the API server/ };
const hostEndpoint = { check: 'firewall.blocked-flow', summary: /gnp\/default.hosts, from Calico, .* the kubelet/ };
const noNodename = { check: 'cni.calico-nodename' };

/** The one cause that explains every other finding. A recording that is not listed must be `ok`. */
const causes = {
  'calico-bgp-nft-bgp-port-node1': { check: 'firewall.blocked-flow', summary: /opening BGP sessions/ },
  'calico-bgp-nft-host-endpoint-node1': hostEndpoint,
  'calico-bgp-nft-nodename-node1': noNodename,
  // The node's nft 1.0.6, which kube-proxy runs, crashes on what a newer nft wrote for Felix.
  'calico-bgp-nft-old-nft-node2': { check: 'proxy.sync', summary: /every attempt to write its rules fails/ },
  'calico-bgp-nft-reject-node1': rejected,
  'calico-vxlan-early-token-node1': { check: 'cni.calico-token', severity: 'warning', summary: /not valid before/ },
  'calico-vxlan-felix-stopped-node1': {
    check: 'cni.calico-pods',
    summary: /default\/late, for which it has written no/,
  },
  'calico-vxlan-host-endpoint-node1': hostEndpoint,
  // The kernel split the large packets here, so no traffic failed.
  'calico-vxlan-mtu-node1': { check: 'cni.mtu', severity: 'warning', summary: /only 1392 fit/ },
  'calico-vxlan-nft-autodetect-node1': { check: 'cni.calico-address', severity: 'warning', summary: /on vpn0/ },
  'calico-vxlan-nft-disabled-pool-node1': {
    check: 'traffic.peers',
    severity: 'warning',
    remedy: { text: /^Node node1 has no route to the pods of node node2.*nodenet why/ },
  },
  'calico-vxlan-nft-felix-stopped-node1': { check: 'cni.calico-pods', summary: /no rules in nftables/ },
  'calico-vxlan-nft-taken-address-node1': { check: 'route.taken-address', summary: /a pod on node2/ },
  'calico-vxlan-nft-token-node1': { check: 'cni.calico-token', summary: /expired/ },
  'calico-vxlan-nodename-node1': noNodename,
  'calico-vxlan-old-copy-node1': { check: 'cni.calico-pods', summary: /^An old copy .* in iptables-nft .*coredns/ },
  'calico-vxlan-reject-node1': rejected,
  'calico-vxlan-runtime-proxy-node1': { check: 'cni.runtime-proxy', summary: /go to containerd's proxy/ },
  'calico-vxlan-tunnel-port-node1': { check: 'firewall.blocked-flow', summary: /tunnel between nodes/ },
  'flannel-hostgw-nft-forward-node1': rejected,
  'flannel-hostgw-nft-reject-node1': rejected,
  'flannel-vxlan-leftover-node1': { check: 'cni.stale-config', summary: /10-calico.conflist wins/ },
  'flannel-vxlan-mac-node1': { check: 'route.flannel-link', summary: /MAC address of flannel.1/ },
  'flannel-vxlan-nft-cidr-node1': { check: 'cni.flannel-subnet', remedy: { text: /Set Network in/ } },
  'flannel-vxlan-nft-drop-policy-node1': { check: 'firewall.blocked-flow', summary: /DROP policy of filter\/FORWARD/ },
  'flannel-vxlan-nft-nat-adapter-node1': { check: 'route.flannel-link', severity: 'warning', summary: /on nat0/ },
  'flannel-vxlan-reject-node1': rejected,
  'flannel-vxlan-subnet-env-node1': { check: 'cni.flannel-subnet' },
  'flannel-vxlan-tunnel-flap-node1': { check: 'route.flannel-peers', summary: /lost its routes/ },
  'flannel-vxlan-tunnel-port-node1': { check: 'firewall.blocked-flow', summary: /tunnel between nodes/ },
  'kindnet-reject-node1': rejected,
  'kindnet-taken-address-node2': { check: 'route.taken-address', severity: 'warning', summary: /a pod on node1/ },
  'kuberouter-reject-node1': rejected,
};

const besides = { 'calico-vxlan-old-copy-node1': 'proxy.split-backends' };

const names = readdirSync('test/networks/recordings').map((file) => file.replace('.json.gz', ''));
for (const name of new Set([...names, ...Object.keys(causes)])) {
  await t.test(name, async (t) => {
    const { status, findings } = await replay(await readSnapshot(pathOf(name)));
    const unexplained = findings.filter(
      ({ severity, causedBy, check }) => severity !== 'info' && !causedBy && check !== besides[name],
    );
    t.equal(status, name in causes ? (causes[name].severity ?? 'critical') : 'ok');
    t.match(unexplained, name in causes ? { length: 1, 0: causes[name] } : { length: 0 });
  });
}

for (const [name, stdout] of [
  ['calico-bgp-nft-network-policy-node2', /^FAILS [^]*NetworkPolicy/],
  ['calico-vxlan-global-policy-node2', /^FAILS [^]*NetworkPolicy[^]*default\.deny-web/],
  ['kuberouter-network-policy-node2', /^FAILS [^]*NetworkPolicy/],
  ['calico-bgp-nft-healthy-node2', /^WORKS /],
]) {
  await t.test(`why, in ${name}`, async (t) => {
    t.match(await nodenet(['why', 'pod/client-node2', 'pod/web-node2:8080', `--from=${pathOf(name)}`]), { stdout });
  });
}
