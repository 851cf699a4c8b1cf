import t from 'tap';
import { matchSymptoms } from '../../agent/symptoms.ts';
import { checks } from '../../probes/registry.ts';
import { nodenet } from '../lab/namespace.ts';

t.setTimeout(120_000);
const explains = (error) => matchSymptoms(error, checks).map(({ check }) => check.id);

const nodename =
  'stat /var/lib/calico/nodename: no such file or directory: check that the calico/node container is running and has mounted /var/lib/calico/';

// Errors from public bug reports, each with the checks that must come first, in any order.
const errors = [
  ['dial tcp 10.233.0.1:443: getsockopt: no route to host', 'firewall.blocked-flow'],
  ['dial tcp 10.96.0.1:443: connect: no route to host', 'firewall.blocked-flow'],
  ["nc: can't connect to remote host (10.96.0.1): No route to host", 'firewall.blocked-flow'],
  ['no route to host', 'firewall.blocked-flow'],
  ['10250: no route to host', 'firewall.blocked-flow'],
  ['error dialing backend: dial tcp 10.240.0.4:10250: getsockopt: connection timed out', 'firewall.blocked-flow'],
  ['error dialing backend: dial tcp 10.240.0.4:10250: i/o timeout', 'firewall.blocked-flow'],
  ['error dialing backend: dial tcp 10.240.0.4:10250: connect: connection refused', 'kubelet.port'],
  ['filter_FWD_public_REJECT: IN=flannel.1 OUT=cni0', 'firewall.blocked-flow'],
  ['[UFW BLOCK] IN=cali12ab OUT= SRC=10.1.0.3', 'firewall.blocked-flow'],
  [
    'BIRD is not ready: BGP not established with 10.0.0.2',
    'firewall.blocked-flow',
    'cni.calico-address',
    'cni.calico-bgp',
  ],
  ["nslookup: can't resolve 'kubernetes.default.svc.cluster.local'", 'dns.dnsmasq-upstream'],
  ['linux spec user: unable to find group nobody: no matching entries in group file', 'image.user'],
  ['unable to find user app: no matching entries in passwd file', 'image.user'],
  ['mount callback failed on /tmp/containerd-mount123: no users found', 'image.user'],
  ['no groups found', 'image.user'],
  ['image has non-numeric user (nonroot)', 'image.non-root'],
  ['container has runAsNonRoot and image will run as root', 'image.non-root'],
  ['will run as root', 'image.non-root'],
  ['exec /node-problem-detector: exec format error', 'image.architecture', 'image.damaged-layer'],
  [nodename, 'cni.stale-config', 'cni.calico-nodename'],
  ['failed to find plugin "aws-cni" in path [/usr/lib/cni]', 'cni.missing-plugin'],
  ['"cni0" already has an IP address different from 10.244.2.1/24', 'cni.bridge-subnet'],
  ['cni0 already has a different IP', 'cni.bridge-subnet'],
  ['open /run/flannel/subnet.env: no such file or directory', 'cni.flannel-subnet'],
  ['no IP addresses available in range set: 10.42.0.1-10.42.0.254', 'cni.leases'],
  ['error getting ClusterInformation: connection is unauthorized: Unauthorized', 'cni.calico-token'],
  ['error: unable to upgrade connection: pod does not exist', 'kubelet.node-ip'],
  ['pod does not exist', 'kubelet.node-ip'],
  ['[FATAL] plugin/loop: Loop (127.0.0.1:55953 -> :53) detected for zone "."', 'dns.loopback-resolver'],
  ['loop detected', 'dns.loopback-resolver'],
  ['Nameserver limits were exceeded, some nameservers have been omitted', 'dns.nameserver-limit'],
  ['nf_conntrack: table full, dropping packet', 'conntrack.table-full'],
  ['table full', 'conntrack.table-full'],
  ['neighbour: arp_cache: neighbor table overflow!', 'conntrack.neighbour-table'],
  ['sendmsg: ENOBUFS', 'conntrack.neighbour-table'],
  ['remote error: tls: internal error', 'kubelet.pending-certificate'],
];

t.test('an error leads to its checks first, bare or inside a log line', async (t) => {
  for (const [error, ...expected] of errors) {
    const logged = `E0314 03:12:45.123456 1 pod_workers.go:1301] "Error syncing pod" err=${JSON.stringify(error)} pod="shop/web-5d78c9869d-x2x4q"\r\n`;
    for (const text of [error, logged]) t.same(explains(text).slice(0, expected.length).sort(), expected.sort(), error);
  }
});

t.test('every symptom leads to its own check', async (t) => {
  const lost = checks.flatMap(({ id, symptoms }) =>
    symptoms.filter((symptom) => !explains(symptom.replaceAll('…', ' x1 ')).includes(id)),
  );
  t.same(lost, []);
});

t.test('errors of other kinds lead nowhere', async (t) => {
  for (const error of [
    'OOMKilled',
    '0/3 nodes are available: 3 Insufficient cpu.',
    'I have no name!',
    'TypeError: x is not a function',
  ]) {
    t.same(explains(error), [], error);
  }
});

t.test('the command', async (t) => {
  t.match(await nodenet(['explain', 'cni.calico-nodename']), {
    exitCode: 0,
    stdout: /^cni.calico-nodename: [^]*errors [^]*quiet on /,
  });
  t.match(await nodenet(['explain'], { input: nodename }), {
    exitCode: 0,
    stdout: /likeliest first[^]*nodenet check --only cni\.\S+,cni\./,
  });
  t.match(await nodenet(['explain', 'out', 'of', 'cheese']), {
    exitCode: 1,
    stdout: /^No check is known to explain this error/,
  });
  t.match(await nodenet(['explain', 'cni.mut']), {
    exitCode: 1,
    stdout: 'cni.mut is not a check; did you mean cni.mtu?',
  });
  t.match(JSON.parse((await nodenet(['explain', '-o', 'json', 'no groups found'])).stdout), {
    checks: [{ id: 'image.user', matched: 'no groups found' }],
  });
});
