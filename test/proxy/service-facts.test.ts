import t from 'tap';
import { apiServerAddresses, clusterDnsAddresses } from '../../probes/node/services/core.ts';
import { nodePorts } from '../../probes/node/services/node-ports.ts';
import { serviceProxy } from '../../probes/node/services/proxy.ts';
import { serviceRules } from '../../probes/node/services/rules.ts';
import { proxy } from '../../probes/proxy/index.ts';
import { route } from '../../probes/route/index.ts';
import { running } from '../lab/host.ts';
import { needsRoot } from '../lab/namespace.ts';
import { stageNode } from '../lab/node.ts';
import { standInApi } from './api.ts';
import { inspector } from './inspector.ts';
import { coreServices, needsKubeProxy, service, startKubeProxy } from './kube-proxy.ts';

t.setTimeout(600_000);

const variants = [
  ['iptables', 'ipv4', 'iptables-nft'],
  ['nftables', 'ipv4', 'nftables'],
  ['iptables', 'ipv6', 'iptables-nft'],
  ['nftables', 'ipv6', 'nftables'],
];
for (const [mode, family, store] of variants) {
  t.test(`the real kube-proxy in ${mode} mode, ${family}`, { skip: needsKubeProxy(), timeout: 300_000 }, async (t) => {
    const lab = await stageNode(t, { family, proxy: 'none' });
    const { ip } = lab;
    const node = inspector(lab.node, lab.root);
    const [web, empty, external] = [`${ip.apiService}20`, `${ip.apiService}21`, `${ip.controlPlane}99`];
    const objects = [
      ...coreServices(ip, [ip.secondPod, ip.peerPod]),
      ...service('shop/web', web, [['', 'TCP', 80, 8080, 30080]], [ip.pod], {
        type: 'NodePort',
        externalIPs: [external],
      }),
      ...service('shop/empty', empty, [['', 'UDP', 80, 8080, 30081]], [], { type: 'NodePort' }),
    ];
    await startKubeProxy(t, lab, { mode, objects });

    const facts = node.facts();
    t.same(await facts.get(serviceProxy), { kind: 'kube-proxy', mode, store, running: true });
    t.same(await facts.get(apiServerAddresses), [
      {
        name: 'default/kubernetes',
        address: ip.apiService,
        port: 443,
        protocol: 'tcp',
        origins: ['rules'],
        endpoints: [{ address: ip.controlPlane, port: 6443, origin: 'rules' }],
        inRules: 'translated',
        clusterCidr: ip.clusterCidr,
      },
    ]);
    const dns = { name: 'kube-system/kube-dns', origins: ['rules', 'kubelet'], endpoints: { length: 2 } };
    t.match(await facts.get(clusterDnsAddresses), [
      { ...dns, protocol: 'udp' },
      { ...dns, protocol: 'tcp' },
    ]);
    t.same(await facts.get(nodePorts), [
      { port: 30080, protocol: 'tcp' },
      { port: 30081, protocol: 'udp', refused: true },
    ]);
    const rules = await facts.get(serviceRules);
    t.match(await rules.at(web), [{ name: 'shop/web', port: 80, hasEndpoints: true }]);
    t.match(await rules.at(empty), [{ name: 'shop/empty', protocol: 'udp', hasEndpoints: false }]);
    t.same(await rules.at(external), [], 'an external address is no ClusterIP');
    t.same(await proxy.gauges[0].read(facts), [{ value: 5 }]);
    t.ok((await proxy.outlines[0].lines(facts)).includes(`proxy mode: ${mode}`));

    const host = { ...standInApi(objects), apiServiceAddress: { address: ip.apiService, port: 443 } };
    t.match(await node.facts({ host }).get(apiServerAddresses), [
      { origins: ['api', 'rules', 'environment'], endpoints: [{ address: ip.controlPlane, origin: 'api' }] },
    ]);
    for (const check of [...proxy.checks, ...route.checks])
      t.same(await node.problems(check, { host }), [], `${check.id} is silent`);
  });
}

const virtualServers = `IP Virtual Server version 1.2.1 (size=4096)
Prot LocalAddress:Port Scheduler Flags
  -> RemoteAddress:Port Forward Weight ActiveConn InActConn
TCP  0A600001:01BB rr 
  -> 0A4D0001:192B      Masq    1      3          0         
  -> 0A4D0002:192B      Masq    0      1          0         
UDP  0A60000A:0035 rr 
TCP  0A4D000B:7580 rr persistent 10800000 FFFFFFFF
  -> 0AF40105:1F90      Masq    1      0          0         
TCP  [fd00:0096:0000:0000:0000:0000:0000:0001]:01BB rr 
  -> [fd00:0077:0000:0000:0000:0000:0000:0001]:192B      Masq    1      0          0         `;

t.test('without Service rules', { skip: needsRoot('iptables-nft', 'nft'), timeout: 300_000 }, async (t) => {
  const lab = await stageNode(t, { proxy: 'none' });
  const node = inspector(lab.node, lab.root);
  const apiServiceAddress = { address: '10.96.0.1', port: 443 };

  const facts = node.facts({ host: { apiServiceAddress } });
  t.same(await facts.get(serviceProxy), { kind: 'none' });
  t.match(await facts.get(apiServerAddresses), [
    {
      origins: ['environment'],
      inRules: 'missing',
      endpoints: [{ address: '10.77.0.1', port: 6443, origin: 'kubelet' }],
    },
  ]);
  t.match(await facts.get(clusterDnsAddresses), [{ address: '10.96.0.10', origins: ['kubelet'], inRules: 'missing' }]);
  t.same(await node.facts().get(apiServerAddresses), []);
  t.same(await node.facts({ host: { processes: [running('cilium-agent')] } }).get(serviceProxy), {
    kind: 'replacement',
    name: 'cilium',
  });
  t.match(
    await node.facts({ host: { processes: [running('cilium-agent'), running('kube-proxy')] } }).get(serviceProxy),
    { kind: 'kube-proxy' },
  );

  t.test("IPVS, from a stand-in for the kernel's table", async (t) => {
    await lab.node.sh(`ip link add kube-ipvs0 type bridge
      for address in 10.96.0.1 10.96.0.10 fd00:96::1; do ip address add $address dev kube-ipvs0; done`);
    const facts = node.facts({ host: { apiServiceAddress, networkStatistics: virtualServers } });
    t.match(await facts.get(serviceProxy), { kind: 'kube-proxy', mode: 'ipvs' });
    const [api] = await facts.get(apiServerAddresses);
    t.same(api.endpoints, [{ address: '10.77.0.1', port: 6443, origin: 'rules' }], 'a draining server is left out');
    t.match(await facts.get(clusterDnsAddresses), [{ protocol: 'udp', inRules: 'no-endpoints' }]);
    t.same(await facts.get(nodePorts), [{ port: 30080, protocol: 'tcp' }]);
    const [six] = await (await facts.get(serviceRules)).at('fd00:96:0::1');
    t.same(await six.endpoints(), [{ address: 'fd00:77::1', port: 6443 }]);
  });
});
