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
      chain nat-output { type nat hook output priority -100; jump services; }
    }\n`,
  ],
};

/**
 * Shell lines for a node with the large nftables table. Under a running agent, they make a Service drop its packets by
 * a rule that differs from the old one only in its inline map. They print the finding that the agent then logs.
 */
export const changeUnderAgent = (nodenet) => `
  folder=$(mktemp -d -p /dev/shm); trap 'rm -r $folder; kill $!' EXIT
  echo 'flows: [{ from: node, to: 10.96.4.0, port: 80 }]' >$folder/config
  mkdir -p $folder/var/lib/kubelet; echo 'kind: KubeletConfiguration' >$folder/var/lib/kubelet/config.yaml
  ip link set lo up; echo 1 >/proc/sys/net/ipv4/ip_forward
  env -i PATH="$PATH" ${nodenet} serve --host-root $folder --config $folder/config --interval 100ms >$folder/log &
  node --input-type=module -e '
    const cycle = async () => /^nodenet_last_cycle.*/m.exec(await (await fetch("http://127.0.0.1:20260/metrics")).text())[0];
    for (const seen = new Set([0]); seen.size < 5 && process.uptime() < 90; seen.add(await cycle().catch(() => 0)))
      await new Promise((resolve) => setTimeout(resolve, 100));'
  nft 'flush chain ip kube-proxy service-1024; add rule ip kube-proxy service-1024 numgen random mod 1 vmap { 0 : drop }'
  timeout 90 sh -c "until grep service-1024 $folder/log; do sleep 0.2; done"`;
