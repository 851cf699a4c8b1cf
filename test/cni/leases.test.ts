import t from 'tap';
import { leaseGauges, leases } from '../../probes/cni/leases.ts';
import { readdirSync, readFileSync, utimesSync } from 'node:fs';
import { execa } from 'execa';
import { runCheck } from '../../probes/inspect.ts';
import { scratch, writeTree } from '../lab/host.ts';
import {
  bridge,
  bridgePlugin,
  calico,
  canal,
  cases,
  conflist,
  flannel,
  hostLocal,
  NET_D,
  nodeFacts,
  nodename,
  pod,
  result,
  sandbox,
  subnetEnv,
} from './nodes.ts';
import { needsPlugins, pluginNode } from './real-plugins.ts';

const ROOT = '/var/lib/cni/networks';
const numbers = (count) => Array.from({ length: count }, (_, index) => index + 2);
const leased = (count, folder = `${ROOT}/lab`) => ({
  [`${folder}/lock`]: '',
  [`${folder}/last_reserved_ip.0`]: '10.244.1.2',
  ...Object.fromEntries(numbers(count).map((n) => [`${folder}/10.244.1.${n}`, `id-p${n}\r\neth0`])),
});
const alive = (count, more) => numbers(count).map((n) => sandbox(`p${n}`, `10.244.1.${n}`, more));
const small = bridge({ ipam: hostLocal('10.244.1.0/28') });

await cases(t, leases, {
  fires: {
    'a full range with no runtime to ask': [
      { files: { ...flannel(), ...subnetEnv(), ...leased(253, `${ROOT}/cbr0`) }, fresh: true },
      { severity: 'critical', summary: /10.244.1.0\/24 is full/, remedy: { text: /crictl pods/, commands: undefined } },
    ],
    "Canal's range": [
      { files: { ...canal, ...nodename(), ...subnetEnv(), ...leased(253, `${ROOT}/k8s-pod-network`) } },
      { severity: 'critical' },
    ],
    'a range in a dataDir': [
      {
        files: {
          ...bridge({ ipam: { ...hostLocal('10.244.1.0/28'), dataDir: '/run/ipam' } }),
          ...leased(13, '/run/ipam/lab'),
        },
      },
      { subject: '/run/ipam/lab 10.244.1.0/28' },
    ],
    'a range full of real pods': [
      { files: { ...small, ...leased(13) }, sandboxes: alive(13) },
      { severity: 'critical', remedy: { text: /maxPods to 13/, commands: undefined } },
    ],
    'leaks that nearly fill it': [
      { files: { ...small, ...leased(12) }, sandboxes: alive(10) },
      { severity: 'warning', remedy: { commands: [/find 10.244.1.12 10.244.1.13 !/] } },
    ],
    "leaks beside a running pod's emptied lease, which stays": [
      { files: { ...small, ...leased(12), [`${ROOT}/lab/10.244.1.2`]: '' }, sandboxes: alive(10) },
      { remedy: { commands: [/find 10.244.1.12 10.244.1.13 !/] } },
    ],
    'more leases than the kubelet allows pods': [
      { files: { ...bridge(), ...leased(240) } },
      { severity: 'warning', summary: /at least 130/ },
    ],
    'leaks with room to spare': [{ files: { ...small, ...leased(5) }, sandboxes: alive(1) }, { severity: 'info' }],
    'more fresh leases than pods that could be starting, sparing one that has its result': [
      {
        files: { ...small, ...leased(13), ...result('p10', 'lab', '10.244.1.10/28') },
        sandboxes: [],
        pods: [pod('p10', undefined, { phase: 'Pending' })],
        fresh: true,
      },
      { summary: /12 of its 13/, remedy: { commands: [/find 10.244.1.11 /] } },
    ],
  },
  quiet: {
    'one address left, and every pod there': { files: { ...small, ...leased(12) }, sandboxes: alive(12) },
    'more pods than the limit that can be seen, with no runtime to ask': {
      files: { ...bridge(), ...leased(140) },
      pods: alive(140),
    },
    'stopped sandboxes that await cleanup': {
      files: { ...small, ...leased(12) },
      sandboxes: alive(12, { ready: false }),
    },
    'sandboxes that are being created': { files: { ...small, ...leased(12) }, sandboxes: alive(2), fresh: true },
    "a retired network's folder": { files: { ...small, ...leased(13, `${ROOT}/old`) } },
    'leases of an earlier subnet': {
      files: { ...bridge({ ipam: hostLocal('10.244.9.0/28') }), ...leased(13) },
      sandboxes: [],
    },
    'calico-ipam': { files: { ...calico(), ...nodename(), ...leased(253, `${ROOT}/k8s-pod-network`) } },
  },
});

await t.test('the gauges give use, size and leaks by family', async (t) => {
  const files = { ...bridge({ ipam: hostLocal('10.244.1.0/24', 'fd00::/120') }), ...leased(5) };
  const facts = nodeFacts(t, { files, sandboxes: alive(3) });
  const values = await Promise.all(
    leaseGauges.map(async ({ read }) => (await read(facts)).map(({ labels, value }) => `${labels.family} ${value}`)),
  );
  t.same(values, [
    ['ipv4 5', 'ipv6 0'],
    ['ipv4 253', 'ipv6 254'],
    ['ipv4 2', 'ipv6 0'],
  ]);
});

await t.test('the remedy spares an address that was leased again since the report', async (t) => {
  const files = { ...small, ...leased(13) };
  const root = writeTree(scratch(t), files);
  const [{ remedy }] = (await runCheck(leases, nodeFacts(t, { files, sandboxes: alive(10) }))).problems;
  const later = new Date(Date.now() + 1000);
  utimesSync(`${root}${ROOT}/lab/10.244.1.13`, later, later);
  await execa('sh', ['-ec', remedy.commands[0].replace(ROOT, root + ROOT)]);
  const left = readdirSync(`${root}${ROOT}/lab`);
  t.same(
    [11, 12, 13, 14].filter((n) => left.includes(`10.244.1.${n}`)),
    [11, 13],
  );
});

await t.test('a range is full exactly when the real host-local says so', needsPlugins, async (t) => {
  const node = await pluginNode(t);
  const sets = [
    [{ subnet: '10.244.1.0/29' }],
    [{ subnet: '10.244.2.0/24', rangeStart: '10.244.2.10', rangeEnd: '10.244.2.13', gateway: '10.244.2.11' }],
    [{ subnet: '10.244.3.0/30' }, { subnet: '10.244.4.0/30' }],
    [{ subnet: 'fd00:1::/126' }],
  ];
  for (const [index, set] of sets.entries()) {
    const list = conflist(`net${index}`, { type: 'host-local', ipam: { type: 'host-local', ranges: [set] } });
    const folder = `${ROOT}/net${index}`;
    const isFull = async () => {
      const written = readdirSync(node.root + folder).map((name) => [
        `${folder}/${name}`,
        readFileSync(`${node.root}${folder}/${name}`, 'utf8'),
      ]);
      const config = conflist(`net${index}`, bridgePlugin({ ipam: { type: 'host-local', ranges: [set] } }));
      const files = { [`${NET_D}/10-a.conflist`]: config, ...Object.fromEntries(written) };
      return (await runCheck(leases, nodeFacts(t, { files }))).problems.length > 0;
    };
    const verdicts = [];
    while (verdicts.length < 10 && (await node.add(list)).ips) verdicts.push(await isFull());
    t.equal(verdicts.indexOf(true), verdicts.length - 1, `${set[0].subnet} holds ${verdicts.length}`);
  }
});
