import t from 'tap';
import { readError, whyCommand } from '../../agent/explain/read-error.ts';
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
    'lookup registry.example.org on 10.96.0.10:53: no such host',
    'TypeError: x is not a function',
  ]) {
    t.same(explains(error), [], error);
  }
});

const DNS = 'svc/kube-system/kube-dns:53 --proto udp';

// Each error, its class, and what follows `nodenet why pod/CLIENT_POD`.
const everyday = [
  ['dial tcp 10.96.7.3:5432: connect: connection refused', 'refused', '10.96.7.3:5432'],
  ['dial tcp [fd00:96::7]:80: i/o timeout', 'timed out', "'[fd00:96::7]:80'"],
  ['read tcp 10.244.1.5:40122->10.96.7.3:6379: read: connection reset by peer', 'reset', '10.96.7.3:6379 --probe'],
  [
    'Get "https://10.96.0.1/version": net/http: TLS handshake timeout',
    'TLS handshake timeout',
    '10.96.0.1:443 --probe',
  ],
  ['Get "http://cart.shop.svc:8080/": context deadline exceeded', 'timed out', 'svc/shop/cart:8080'],
  ['dial tcp: lookup db.shop.svc.cluster.local on 10.96.0.10:53: no such host', 'name not found', 'svc/shop/db'],
  [
    'dial tcp: lookup db on 10.96.0.10:53: read udp 10.244.1.5:3312->10.96.0.10:53: i/o timeout',
    'lookup failed',
    '10.96.0.10:53 --proto udp',
  ],
  ['java.net.UnknownHostException: orders.shop', 'name not found', 'svc/shop/orders'],
  [
    'io.netty.channel.AbstractChannel$AnnotatedConnectException: Connection refused: db/10.96.7.3:5432',
    'refused',
    '10.96.7.3:5432',
  ],
  [
    'PSQLException: Connection to db.shop:5432 failed\n\tat Factory.java:303\nCaused by: java.net.NoRouteToHostException',
    'no route',
    'svc/shop/db:5432',
  ],
  ['Error: connect ETIMEDOUT 10.96.7.3:27017', 'timed out', '10.96.7.3:27017'],
  ['Error: connect EHOSTUNREACH fd00:96::7:80', 'no route', "'[fd00:96::7]:80'"],
  ['Error: getaddrinfo EAI_AGAIN api.example.com', 'lookup failed', DNS],
  [
    "HTTPConnectionPool(host='cart', port=80): Max retries exceeded (Caused by NewConnectionError('[Errno 111] Connection refused'))",
    'refused',
    'svc/cart:80',
  ],
  ["OSError: [Errno 113] Connect call failed ('10.244.2.7', 8000): No route to host", 'no route', '10.244.2.7:8000'],
  ['socket.gaierror: [Errno -3] Temporary failure in name resolution', 'lookup failed', DNS],
  [
    'curl: (28) Failed to connect to web.shop port 80 after 130000 ms: Connection timed out',
    'timed out',
    'svc/shop/web:80',
  ],
  ['curl: (7) Failed to connect to example.com port 443: No route to host', 'no route', 'ADDRESS:443'],
  ['curl: (6) Could not resolve host: web', 'lookup failed', DNS],
  [
    'connect() failed (111: Connection refused) while connecting to upstream, client: 10.0.0.9, request: "GET / HTTP/1.1", upstream: "http://10.244.2.7:8080/"',
    'refused',
    '10.244.2.7:8080',
  ],
  [
    'upstream connect error or disconnect/reset before headers. transport failure reason: delayed connect error: 113',
    'no route',
    'ADDRESS:PORT',
  ],
  [
    'upstream connect error or disconnect/reset before headers. reset reason: connection failure',
    'not connected',
    'ADDRESS:PORT',
  ],
  ['redis-0.redis.shop.svc.cluster.local:6379: connection timed out', 'timed out', 'svc/shop/redis:6379'],
];

t.test('an everyday error gives its class and the line to run next', async (t) => {
  for (const [error, kind, rest] of everyday) {
    for (const text of [error, `2026-12-25T03:12:45Z ERROR main.go:41 err=${JSON.stringify(error)}\r\nbye`]) {
      if (text !== error && error.includes('\n')) continue;
      const reading = readError(text);
      t.same([reading.class, whyCommand(reading)], [kind, `nodenet why pod/CLIENT_POD ${rest}`], text);
    }
  }
  t.equal(readError('OOMKilled'), undefined);
  t.equal(readError('Unable to attach or mount volumes: timed out waiting for the condition'), undefined);
  t.notMatch(explains('dial tcp 54.1.2.3:443: i/o timeout').join(), 'proxy.untranslated');
  t.equal(whyCommand(readError('dial tcp 127.0.0.1:6784: connect: connection refused')), undefined);
});

t.test('what kubectl describes', async (t) => {
  const pod = 'Name:  web-1\nNamespace:  shop\nEvents:\n  Warning  Unhealthy  dial tcp 10.96.7.3:80: i/o timeout';
  t.equal(whyCommand(readError(pod)), 'nodenet why pod/shop/web-1 10.96.7.3:80');
  const probed = `${pod.replace('Unhealthy', 'Readiness probe failed:')}\nNode:  worker-2/10.0.0.2`;
  t.equal(whyCommand(readError(probed)), 'nodenet why node/worker-2 10.96.7.3:80', "the kubelet's call is the node's");
  const node = 'Name:  worker-2\nRoles:  <none>\nConditions:\n  NodenetProblem  True  CniLeases  No address is left.';
  t.match(await nodenet(['explain'], { input: node }), {
    exitCode: 0,
    stdout: /cni.leases: [^]*nodenet cluster worker-2/,
  });
  t.same(explains(node.replace('CniLeases', 'NoProblemFound')), []);
  t.match((await nodenet(['explain', 'CheckErred'])).stdout, /a check could not look/);
  t.match((await nodenet(['explain', 'service.target-port'])).stdout, /`nodenet why` names/);
});

t.test('the wrapper around a sandbox error names no cause', async (t) => {
  const error = 'failed to setup network for sandbox "ab12": plugin type="acme" failed (add): out of cheese';
  t.equal(readError(error).class, 'sandbox');
  t.same(
    explains(error).filter((id) => id.startsWith('cni.')),
    [],
  );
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
  t.match(await nodenet(['explain', 'connect: no route to host'.replaceAll(' ', '\u00a0')]), {
    stdout: /^The error's class is no route/,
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
