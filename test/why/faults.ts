// Faults on the path, each with the connection that it breaks and the cause that `why` must name.

/** Commands for root on a node or in a pod, and those that leave the place as it was. */
const shell = (place, stage, clean) => ({
  stage: () => place.sh(stage),
  clean: () => place.sh(`set +e; ${clean}; true`),
});

const rule = (place, chain, match, table = 'filter') =>
  shell(place, `iptables -w -t ${table} -I ${chain} ${match}`, `iptables -w -t ${table} -D ${chain} ${match}`);

export function pathFaults({ node1, node2, client, near, web, outside, ipOf }) {
  const toWeb = { ask: ['pod/client', 'svc/web'], call: [client, ipOf.web] };
  const toNodePort = { ask: [outside.ip, 'node/node1:30080'], call: [outside, `${node1.ip}:30080`] };
  const peerRoute = (subnet) => `ip route replace ${subnet}/24 via ${subnet} dev flannel.1 onlink`;
  const forwarding = (node) => shell(node, 'sysctl -qw net.ipv4.ip_forward=0', 'sysctl -qw net.ipv4.ip_forward=1');
  return {
    "a rule on the client's node": {
      ...toWeb,
      ...rule(node1, 'FORWARD', '-p tcp --dport 8080 -j REJECT'),
      cause: { node: 'node1', direction: 'request', subject: /--dport 8080 -j REJECT/ },
    },
    "a rule on the server's node": {
      ...toWeb,
      ...rule(node2, 'FORWARD', `-d ${web.ip} -j DROP`),
      cause: { node: 'node2', direction: 'request', subject: /-j DROP/ },
    },
    "a rule against the reply, on the server's node": {
      ...toWeb,
      ...rule(node2, 'FORWARD', '-p tcp --sport 8080 -j DROP'),
      cause: { node: 'node2', direction: 'reply', subject: /--sport 8080/ },
    },
    "an nftables rule against the reply, on the client's node": {
      ...toWeb,
      ...shell(
        node1,
        `nft 'add table inet guard; add chain inet guard forward { type filter hook forward priority -5; }; add rule inet guard forward tcp sport 8080 drop'`,
        'nft delete table inet guard',
      ),
      cause: { node: 'node1', direction: 'reply', subject: /guard/ },
    },
    "a rule against the tunnel's outer packet": {
      ...toWeb,
      ...rule(node2, 'INPUT', '-p udp --dport 8472 -j DROP'),
      cause: { node: 'node2', direction: 'request', subject: /8472/ },
    },
    "no route to the server's pods": {
      ...toWeb,
      ...shell(node1, 'ip route del 10.244.2.0/24', peerRoute('10.244.2.0')),
      cause: { node: 'node1', direction: 'request', summary: /no route to the pods of node node2/ },
    },
    'a blackhole route for the reply': {
      ...toWeb,
      ...shell(node2, `ip route add blackhole ${client.ip}`, `ip route del blackhole ${client.ip}`),
      cause: { node: 'node2', direction: 'reply', subject: /blackhole/ },
    },
    "forwarding is off on the client's node": {
      ...toWeb,
      ...forwarding(node1),
      cause: { node: 'node1', subject: /forward/ },
    },
    "forwarding is off on the server's node": {
      ...toWeb,
      ...forwarding(node2),
      cause: { node: 'node2', subject: /forward/ },
    },
    'forwarding is off for the reply alone': {
      ...toWeb,
      ...shell(node2, 'sysctl -qw net.ipv4.conf.cni0.forwarding=0', 'sysctl -qw net.ipv4.conf.cni0.forwarding=1'),
      cause: { node: 'node2', direction: 'reply', subject: /forward/ },
    },
    'a rule against a NodePort from outside': {
      ...toNodePort,
      ...rule(node1, 'PREROUTING', '-p tcp --dport 30080 -j DROP', 'raw'),
      cause: { node: 'node1', direction: 'request', subject: /30080/ },
    },
    'a route that loses the reply to a client outside': {
      ...toNodePort,
      ...shell(node1, `ip route add unreachable ${outside.ip}`, `ip route del unreachable ${outside.ip}`),
      cause: { node: 'node1', subject: /unreachable/ },
    },
    'a pod with no route': {
      ...toWeb,
      ...shell(client, 'ip route del default', 'ip route replace default via 10.244.1.1'),
      cause: { node: 'node1', place: 'pod default/client', summary: /has no route/ },
    },
    'a veth that is down': {
      ...toWeb,
      ...shell(node2, `ip link set ${web.veth} down`, `ip link set ${web.veth} up`),
      cause: { node: 'node2', summary: /down/ },
    },
    'a veth that is off its bridge': {
      ...toWeb,
      ...shell(node1, `ip link set ${client.veth} nomaster`, `ip link set ${client.veth} master cni0`),
      cause: { node: 'node1', summary: /cni0|bridge/ },
    },
    'no hairpin, for a pod that calls itself by its Service': {
      ask: ['pod/near', 'svc/near'],
      call: [near, ipOf.near],
      ...shell(node1, `bridge link set dev ${near.veth} hairpin off`, `bridge link set dev ${near.veth} hairpin on`),
      cause: { node: 'node1', summary: /hairpin/i },
    },
    'a rule inside the pod': {
      ...toWeb,
      ...shell(web, 'iptables -A INPUT -p tcp --dport 8080 -j DROP', 'iptables -F'),
      cause: { node: 'node2', place: 'pod default/web', subject: /--dport 8080/ },
    },
    'a redirect to a sidecar that is not listening': {
      ...toWeb,
      ...shell(web, 'iptables -t nat -A PREROUTING -p tcp -j REDIRECT --to-ports 15006', 'iptables -t nat -F'),
      cause: { node: 'node2', place: 'pod default/web', summary: /15006/ },
      // The fix is to start the sidecar.
      hasCommands: false,
    },
    'egress that is not masqueraded': {
      ask: ['pod/client', `${outside.ip}:80`],
      call: [client, outside.ip],
      ...rule(node1, 'FLANNEL-POSTRTG', '-j RETURN', 'nat'),
      cause: { node: 'node1', summary: /masquerad/i },
    },
  };
}
