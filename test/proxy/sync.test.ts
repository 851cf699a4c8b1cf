import { cpSync, existsSync, mkdirSync, readdirSync, rmSync } from 'node:fs';
import { release } from 'node:os';
import t from 'tap';
import { parseProxyMetrics } from '../../probes/host/kube-proxy.ts';
import { sync } from '../../probes/proxy/sync.ts';
import { kubeletFiles, running, scratch, writeTree } from '../lab/host.ts';
import { needsRoot } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';
import { runningPod, standInApi } from './api.ts';
import { HOUR, inspector } from './inspector.ts';
import { coreServices, needsKubeProxy, startKubeProxy } from './kube-proxy.ts';

t.setTimeout(600_000);

const logFolder = '/var/log/pods/kube-system_kube-proxy-x7k2p_0123/kube-proxy';

t.test(
  'the real kube-proxy with an iptables that lacks one extension',
  { skip: needsKubeProxy(), timeout: 300_000 },
  async (t) => {
    const lab = await stageNode(t, { proxy: 'none' });
    const extensions = scratch(t);
    const installed = readdirSync('/usr/lib').find((name) => existsSync(`/usr/lib/${name}/xtables`));
    cpSync(`/usr/lib/${installed}/xtables`, extensions, { recursive: true, verbatimSymlinks: true });
    rmSync(`${extensions}/libxt_statistic.so`);
    mkdirSync(lab.root + logFolder, { recursive: true });
    await startKubeProxy(t, lab, {
      mode: 'iptables',
      objects: coreServices(lab.ip, [lab.ip.secondPod, lab.ip.peerPod]),
      env: { XTABLES_LIBDIR: extensions },
      log: `${lab.root}${logFolder}/0.log`,
    });
    t.not(await dial(lab.pod, lab.ip.apiService, 443, { wait: 500 }), 'ok');
    t.match(await lab.node.sh('curl -s 127.0.0.1:10256/livez'), /"healthy":true/, 'kube-proxy calls itself healthy');

    const { findings } = await lab.check('--only', 'proxy');
    t.match(findings, [
      {
        check: 'proxy.sync',
        severity: 'critical',
        summary: 'kube-proxy cannot write its rules without the kernel module xt_statistic',
        evidence: [
          { text: /last sync: never.*failed syncs: [1-9]/ },
          { source: `${logFolder}/0.log`, text: /Couldn't load match `statistic'/ },
        ],
        remedy: { commands: ['modprobe xt_statistic'] },
      },
      { check: 'proxy.untranslated', causedBy: findings[0]?.id },
    ]);
  },
);

t.test(
  "on real rules, with a stand-in for kube-proxy's answers",
  { skip: needsRoot('iptables-nft'), timeout: 300_000 },
  async (t) => {
    const lab = await stageNode(t);
    const node = inspector(lab.node, lab.root);
    const now = Date.now();
    const [kubelet, kubeProxy] = [running('kubelet'), running('kube-proxy', {}, { inPod: true })];
    const answering = (syncs, live = true, startedAt = now - 9 * HOUR) => ({
      clock: { now, bootedAt: now - 10 * HOUR },
      processes: [kubelet, kubeProxy],
      kubeProxyMode: 'iptables',
      kubeProxyLive: live,
      kubeProxyMetrics: syncs && { startedAt, syncs: syncs.map((it) => ({ failures: 0, ...it })) },
    });
    const idle = { family: 'ipv4', syncedAt: now - HOUR, queuedAt: now - 2 * HOUR };
    const pod = runningPod('kube-proxy-x7k2p', '10.77.0.11', [], { hostNetwork: true }, { namespace: 'kube-system' });

    const silent = {
      'an old last sync with nothing queued': answering([idle]),
      'a change queued a moment ago': answering([{ ...idle, queuedAt: now - 500 }]),
      'failures that a later sync made good': answering([{ ...idle, failures: 12 }]),
      'IPv6 errors in an IPv4 cluster': answering(
        [idle, { family: 'ipv6', queuedAt: now - HOUR, failures: 90 }],
        false,
      ),
      'a restart a moment ago': answering([], true, now - 5000),
      'metrics that are not on loopback': answering(undefined),
      'rules alone, and no sign of a pod': { processes: [kubelet] },
      'a pod whose process could be hidden': standInApi([pod]),
      'a node that has just booted': { ...answering(undefined, false), clock: { now, bootedAt: now - 30_000 } },
      'k3s, whose large metrics page is left unread': {
        ...answering([]),
        processes: [running('k3s')],
        kubeProxyMetrics: () => t.fail('read'),
      },
    };
    for (const [name, host] of Object.entries(silent)) t.same(await node.problems(sync, { host }), [], name);

    const firing = [
      ['a change that has waited for minutes', answering([{ ...idle, queuedAt: now - 600_000 }]), /stopped applying/],
      [
        'fresh changes, and a failing health check',
        answering([{ ...idle, queuedAt: now - 500 }], false),
        /stopped applying/,
      ],
      ['a failing health check alone', answering(undefined, false), /stopped applying/],
      ['an older release that never synced', answering([{ failures: 3 }]), /every attempt/],
      ['no list from the API server since it started', answering([]), /has not written any rules/],
      ['a pod with no process', { ...standInApi([pod]), processes: [kubelet] }, /is not running/],
    ];
    for (const [name, host, summary] of firing) {
      t.match(await node.problems(sync, { host }), [{ severity: 'warning', summary, probed: true }], name);
    }

    const memory = new Map();
    const rising = [];
    for (const failures of [4, 5, 6, 6])
      rising.push((await node.problems(sync, { host: answering([{ ...idle, failures }]), memory })).length);
    t.same(rising, [0, 0, 1, 1], 'failures that rise with no sync between them');
    t.same(await node.problems(sync, { host: answering([{ ...idle, syncedAt: now, failures: 6 }]), memory }), []);

    const modules = `/lib/modules/${release()}`;
    const builtIn = ['addrtype', 'comment', 'conntrack', 'nat', 'mark', 'recent'].map(
      (name) => `kernel/net/netfilter/xt_${name}.ko`,
    );
    const kernel = {
      [`${modules}/modules.builtin`]: builtIn.join('\n'),
      [`${modules}/kernel/net/netfilter/xt_statistic.ko.zst`]: '',
    };
    const logged = (...lines) => ({
      [`${logFolder}/9.log`]: 'E1225 01:00:00.000000       1 proxier.go:1] "Failed to ensure chain exists"\n',
      [`${logFolder}/10.log`]: [
        'E1225 04:00:00.000000       1 proxier.go:1553] "Failed to execute iptables-restore" err=<',
        ...lines.map((line) => `\t${line}`),
        ' >',
        'I1225 04:00:00.000000       1 proxier.go:833] "Sync failed"',
      ]
        .map((line) => `2026-12-25T04:00:00.000000000Z stderr F ${line}\r\n`)
        .join(''),
    });
    const causes = [
      [
        'the kernel lacks a module',
        kernel,
        { summary: /xt_nfacct$/, remedy: { text: /^This kernel has no xt_nfacct/, commands: undefined } },
      ],
      [
        'the log names an extension',
        logged('exit status 4: Warning: Extension nfacct revision 0 not supported, missing kernel module?'),
        { summary: /xt_nfacct$/ },
      ],
      [
        'the log names an option',
        logged('exit status 2: iptables-restore v1.8.7 (nf_tables): unknown option "--xor-mark"'),
        { summary: /xt_mark$/ },
      ],
      [
        'the log gives another reason',
        { ...kernel, ...logged('exit status 4: sendmsg() failed: Message too long') },
        { summary: /every attempt/, evidence: [{}, { text: /Message too long$/ }] },
      ],
    ];
    for (const [name, files, wanted] of causes) {
      const root = writeTree(scratch(t), { ...kubeletFiles, ...files });
      t.match(await node.problems(sync, { root, host: answering([{ failures: 3 }]) }), [wanted], name);
    }

    const ipv6Fails = {
      root: writeTree(scratch(t), { ...kubeletFiles, ...logged('ip6tables-restore: unknown option "--xor-mark"') }),
      memory: new Map(),
    };
    const older = (more) =>
      node.problems(sync, { ...ipv6Fails, host: answering([{ ...idle, family: undefined, ...more }]) });
    await older({ failures: 4 });
    t.same(await older({ failures: 9 }), [], 'IPv6 errors in an older release, which counts them with the others');
    t.match(
      await older({ failures: 9, queuedAt: now - 600_000 }),
      [{ summary: /stopped applying/ }],
      'they hide no stall',
    );

    const root = writeTree(scratch(t), { ...kubeletFiles, ...logged() });
    t.match(
      await node.problems(sync, { root, host: { processes: [kubelet] } }),
      [{ summary: /is not running/ }],
      'its pod is known by its logs',
    );

    lab.node.start([process.execPath, '-e', "require('net').createServer().listen(10256, '127.0.0.1')"]);
    await lab.node.sh('until ss -Hltn | grep -q :10256; do sleep 0.1; done');
    t.match(
      await node.judge(sync, { host: { processes: [kubeProxy] } }),
      { undecided: /10256\/livez: no answer in 4 s/ },
      'silence is no pass',
    );
  },
);

t.test('metrics with and without the family label', async (t) => {
  const page = `# HELP kubeproxy_sync_proxy_rules_last_timestamp_seconds The last time
kubeproxy_sync_proxy_rules_iptables_partial_restore_failures_total 9
kubeproxy_sync_proxy_rules_iptables_restore_failures_total 2
kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds 1.7e+09
kubeproxy_sync_proxy_rules_last_timestamp_seconds 0
kubeproxy_sync_proxy_rules_nftables_sync_failures_total{ip_family="IPv6"} 1
process_start_time_seconds 1.6e+09
`;
  t.same(JSON.parse(JSON.stringify(parseProxyMetrics(page))), {
    startedAt: 1.6e12,
    syncs: [
      { failures: 2, queuedAt: 1.7e12 },
      { family: 'ipv6', failures: 1 },
    ],
  });
});
