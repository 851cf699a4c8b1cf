export interface ErrorClass {
  name: string;
  /** How Go, Java, Node, Python, curl, nginx, Envoy and the C library write it. */
  pattern: RegExp;
  meaning: string;
}

/** The first that matches counts, so an error that wraps another comes before it. */
export const errorClasses: ErrorClass[] = [
  {
    name: 'sandbox',
    pattern:
      /FailedCreatePodSandBox|create pod sandbox|CreatePodSandbox|set ?up network for sandbox|create pod network sandbox|NetworkPlugin cni failed/i,
    meaning:
      "The pod could not get its network, so it never started. The fault is on the pod's node: in the CNI plugin, its " +
      'config, or something that the plugin calls. The end of the message is the real error.',
  },
  {
    name: 'name not found',
    pattern:
      /no such host|UnknownHostException|ENOTFOUND|Name or service not known|Name does not resolve|NXDOMAIN|host not found in upstream|could not be resolved \(3:|No address associated with hostname|bad address '/i,
    meaning:
      'A DNS server answered that the name does not exist, so the network carried the query. Check the spelling, the ' +
      "Service's namespace and the pod's search domains. A headless Service has no name while none of its pods is ready.",
  },
  {
    name: 'lookup failed',
    pattern:
      /lookup \S+( on \S+)?: .*(timeout|refused|no route|misbehaving)|EAI_AGAIN|Temporary failure in name resolution|Could not resolve host|could not be resolved|no servers could be reached|Resolving timed out|SERVFAIL|can't resolve/i,
    meaning:
      'The name could not be looked up, so the connection itself was never tried. Either the cluster DNS cannot be ' +
      'reached from that pod, or it cannot reach its own upstream server.',
  },
  {
    name: 'TLS handshake timeout',
    pattern: /handshake (operation )?time(d )?out|SSL connection timeout|timed out\)? while SSL handshaking/i,
    meaning:
      'The connection opened, so small packets pass, and then the first large ones were lost. The usual cause is an ' +
      'MTU that is too large for a link or a tunnel on the way. An overloaded server gives the same error.',
  },
  {
    name: 'no route',
    pattern:
      /no route to host|NoRouteToHostException|E(HOST|NET)UNREACH|(network|host) (is )?unreachable|delayed.connect.error:.1(13|01)/i,
    meaning:
      'Something answered that the address cannot be reached. Most often that is a firewall rule that rejects the ' +
      'packet, and not a route. It can also be a missing route, or an address that no pod has any more.',
  },
  {
    name: 'refused',
    pattern:
      /connection refused|ECONNREFUSED|connection to the server \S+ was refused|delayed.connect.error:.111|no healthy upstream|no live upstreams|no endpoints available|Couldn't connect to server/i,
    meaning:
      'Nothing takes the connection. The port is wrong, the server listens on loopback only, the Service has no ready ' +
      'pod, or a firewall rule rejects it.',
  },
  {
    name: 'reset',
    pattern:
      /connection reset|ECONNRESET|socket hang up|broken pipe|EPIPE|prematurely closed connection|connection termination|RemoteDisconnected|Empty reply from server/i,
    meaning:
      'The connection opened and was then closed by force. Most often the server or a proxy did that. If it happens ' +
      'to idle or busy connections at random, a node may have lost its conntrack entry.',
  },
  {
    name: 'timed out',
    pattern:
      /i\/o timeout|timed out(?! waiting for the condition)|ETIMEDOUT|(Socket|Connect|Read)Timeout|context deadline exceeded|Client\.Timeout exceeded|Timeout was reached|connection timeout|upstream request timeout|delayed.connect.error:.110/i,
    meaning:
      'No answer came. A rule or a NetworkPolicy drops the request or its reply, a route leads nowhere, or a tunnel ' +
      'between the nodes is closed. If the connection had already opened, the server may just be slow.',
  },
  {
    name: 'not connected',
    pattern: /reset reason: (remote |local )?connection failure/i,
    meaning:
      'The proxy could not open a connection to the server behind it, and does not say whether it was refused or got ' +
      'no answer. Follow the connection from the pod of the proxy.',
  },
];
