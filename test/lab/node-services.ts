// A stand-in for kube-proxy: Service rules in the shape that it writes. The cluster tests run the real one.
import { createHash } from 'node:crypto';
import { familyOf, withPort } from '../../probes/address.ts';

const hash = (text) => createHash('sha256').update(text).digest('hex').slice(0, 16).toUpperCase();

function iptablesService({ name, address, protocol, port, endpoints }, clusterCidr) {
  const service = `KUBE-SVC-${hash(name + protocol)}`;
  const match = `-d ${address} -p ${protocol} -m comment --comment "${name} cluster IP" -m ${protocol} --dport ${port}`;
  return [
    `:${service} - [0:0]`,
    `-A KUBE-SERVICES ${match} -j ${service}`,
    `-A ${service} ! -s ${clusterCidr} ${match} -j KUBE-MARK-MASQ`,
    ...endpoints.flatMap(([ip, targetPort], index) => {
      const [endpoint, target] = [`KUBE-SEP-${hash(name + ip)}`, withPort(ip, targetPort)];
      const left = endpoints.length - index;
      const chance = left > 1 ? `-m statistic --mode random --probability ${1 / left}` : '';
      return [
        `:${endpoint} - [0:0]`,
        `-A ${service} -m comment --comment "${name} -> ${target}" ${chance} -j ${endpoint}`,
        `-A ${endpoint} -s ${ip} -m comment --comment "${name}" -j KUBE-MARK-MASQ`,
        `-A ${endpoint} -p ${protocol} -m comment --comment "${name}" -m ${protocol} -j DNAT --to-destination ${target}`,
      ];
    }),
  ];
}

/** For `iptables-restore`. A Service is `{ name, address, protocol, port, endpoints: [[ip, port]] }`. */
export function iptablesServices(services, clusterCidr) {
  const empty = services.filter(({ endpoints }) => endpoints.length === 0);
  const portals = '-m comment --comment "kubernetes service portals" -j KUBE-SERVICES';
  const localnet =
    '-A KUBE-FIREWALL ! -s 127.0.0.0/8 -d 127.0.0.0/8 -m comment --comment "block incoming localnet connections" ' +
    '-m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -j DROP';
  return `*mangle
:KUBE-IPTABLES-HINT - [0:0]
:KUBE-PROXY-CANARY - [0:0]
COMMIT
*filter
:KUBE-FIREWALL - [0:0]
:KUBE-FORWARD - [0:0]
:KUBE-PROXY-CANARY - [0:0]
:KUBE-SERVICES - [0:0]
-A INPUT -j KUBE-FIREWALL
-A FORWARD -m comment --comment "kubernetes forwarding rules" -j KUBE-FORWARD
-A FORWARD -m conntrack --ctstate NEW ${portals}
-A OUTPUT -m conntrack --ctstate NEW ${portals}
-A OUTPUT -j KUBE-FIREWALL
${familyOf(clusterCidr) === 'ipv4' ? localnet : ''}
-A KUBE-FORWARD -m conntrack --ctstate INVALID -j DROP
-A KUBE-FORWARD -m comment --comment "kubernetes forwarding rules" -m mark --mark 0x4000/0x4000 -j ACCEPT
-A KUBE-FORWARD -m comment --comment "kubernetes forwarding conntrack rule" -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
${empty
  .map(
    ({ name, address, protocol, port }) =>
      `-A KUBE-SERVICES -d ${address} -p ${protocol} -m comment --comment "${name} has no endpoints" -m ${protocol} --dport ${port} -j REJECT`,
  )
  .join('\n')}
COMMIT
*nat
:KUBE-MARK-MASQ - [0:0]
:KUBE-NODEPORTS - [0:0]
:KUBE-POSTROUTING - [0:0]
:KUBE-PROXY-CANARY - [0:0]
:KUBE-SERVICES - [0:0]
-A PREROUTING ${portals}
-A OUTPUT ${portals}
-A POSTROUTING -m comment --comment "kubernetes postrouting rules" -j KUBE-POSTROUTING
-A KUBE-MARK-MASQ -j MARK --set-xmark 0x4000/0x4000
-A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN
-A KUBE-POSTROUTING -j MARK --set-xmark 0x4000/0x0
-A KUBE-POSTROUTING -m comment --comment "kubernetes service traffic requiring SNAT" -j MASQUERADE --random-fully
${services.flatMap((service) => (empty.includes(service) ? [] : iptablesService(service, clusterCidr))).join('\n')}
-A KUBE-SERVICES -m comment --comment "kubernetes service nodeports; NOTE: this must be the last rule in this chain" -m addrtype --dst-type LOCAL -j KUBE-NODEPORTS
COMMIT
`;
}

function nftService({ name, address, protocol, port, endpoints }, clusterCidr, ip) {
  const key = `${address} . ${protocol} . ${port}`;
  if (endpoints.length === 0) {
    return [`add element ${ip} kube-proxy no-endpoint-services { ${key} comment "${name}" : goto reject-chain }`];
  }
  const path = name.replace(':', `/${protocol}/`);
  const service = `service-${hash(name).slice(0, 8)}-${path}`;
  const chains = endpoints.map(
    ([to, targetPort]) => `endpoint-${hash(name + to).slice(0, 8)}-${path}__${to.replaceAll(':', '.')}/${targetPort}`,
  );
  const choices = chains.map((chain, index) => `${index} : goto ${chain}`).join(', ');
  return [
    ...[service, ...chains].map((chain) => `add chain ${ip} kube-proxy ${chain}`),
    ...endpoints.flatMap(([to, targetPort], index) => [
      `add rule ${ip} kube-proxy ${chains[index]} ${ip} saddr ${to} jump mark-for-masquerade`,
      `add rule ${ip} kube-proxy ${chains[index]} meta l4proto ${protocol} dnat to ${withPort(to, targetPort)}`,
    ]),
    `add rule ${ip} kube-proxy ${service} ${ip} daddr ${address} ${protocol} dport ${port} ${ip} saddr != ${clusterCidr} jump mark-for-masquerade`,
    `add rule ${ip} kube-proxy ${service} numgen random mod ${chains.length} vmap { ${choices} }`,
    `add element ${ip} kube-proxy service-ips { ${key} : goto ${service} }`,
  ];
}

/** For `nft -f`. */
export function nftServices(services, clusterCidr) {
  const family = familyOf(clusterCidr);
  const ip = family === 'ipv4' ? 'ip' : 'ip6';
  const verdicts = `{ type ${family}_addr . inet_proto . inet_service : verdict; }`;
  const key = `${ip} daddr . meta l4proto . th dport`;
  return `table ${ip} kube-proxy {
  set cluster-ips { type ${family}_addr; elements = { ${[...new Set(services.map(({ address }) => address))].join(', ')} }; }
  map service-ips ${verdicts}
  map no-endpoint-services ${verdicts}
  map service-nodeports { type inet_proto . inet_service : verdict; }
  map no-endpoint-nodeports { type inet_proto . inet_service : verdict; }
  chain reject-chain { reject; }
  chain service-endpoints-check { ${key} vmap @no-endpoint-services; }
  chain cluster-ips-check { ${ip} daddr @cluster-ips reject comment "Reject traffic to invalid ports of ClusterIPs"; }
  chain services { ${key} vmap @service-ips; }
  chain mark-for-masquerade { meta mark set meta mark | 0x4000; }
  chain masquerading { meta mark & 0x4000 == 0 return; meta mark set meta mark ^ 0x4000; masquerade fully-random; }
  chain filter-forward { type filter hook forward priority -110; ct state new jump service-endpoints-check; ct state new jump cluster-ips-check; }
  chain filter-output { type filter hook output priority -110; ct state new jump service-endpoints-check; }
  chain filter-output-post-dnat { type filter hook output priority -90; ct state new jump cluster-ips-check; }
  chain nat-prerouting { type nat hook prerouting priority -100; jump services; }
  chain nat-output { type nat hook output priority -100; jump services; }
  chain nat-postrouting { type nat hook postrouting priority 100; jump masquerading; }
}
${services.flatMap((service) => nftService(service, clusterCidr, ip)).join('\n')}
`;
}
