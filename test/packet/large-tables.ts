// Tables with so many Services that they are read chain by chain. 10.96.4.0 port 80 leads to 10.244.4.0.
const services = Array.from({ length: 1100 }, (_, n) => ({
  n,
  ip: `10.96.${n >> 8}.${n & 255}`,
  pod: `10.244.${n >> 8}.${n & 255}`,
}));
const natTable = [
  '*nat',
  ':KUBE-SERVICES -',
  ...services.map(({ n }) => `:KUBE-SVC-${n} -`),
  '-A PREROUTING -j KUBE-SERVICES',
]
  .concat(
    services.flatMap(({ n, ip, pod }) => [
      ...[81, 80].map(
        (port) =>
          `-A KUBE-SERVICES -d ${ip} -p tcp -m comment --comment "s/${n} cluster IP" -m tcp --dport ${port} -j KUBE-SVC-${port === 80 ? n : 0}`,
      ),
      `-A KUBE-SVC-${n} -j DNAT --to-destination ${pod}`,
    ]),
    'COMMIT\n',
  )
  .join('\n');
/** For each store, the command that loads the table and its input. */
export const large = {
  'iptables-nft': ['iptables-nft-restore', natTable],
  'iptables-legacy': ['iptables-legacy-restore', natTable],
  nftables: [
    'nft -f -',
    `table ip kube-proxy {
      set cluster-ips { type ipv4_addr; }
      ${services.map(({ n, pod }) => `chain service-${n} { dnat to numgen random mod 1 map { 0 : ${pod} }; }`).join('\n')}
      map service-ips { type ipv4_addr : verdict; elements = { ${services.map(({ n, ip }) => `${ip} : goto service-${n}`)} }; }
      chain services { ip daddr vmap @service-ips; }
      chain nat-prerouting { type nat hook prerouting priority -100; jump services; }
    }\n`,
  ],
};
