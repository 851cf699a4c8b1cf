import t from 'tap';
import { staleEndpoints } from '../../probes/proxy/stale-endpoints.ts';
import { eventually } from '../lab/namespace.ts';
import { stageNode } from '../lab/node.ts';
import { standInApi } from './api.ts';
import { HOUR, inspector } from './inspector.ts';
import { coreServices, needsKubeProxy, startKubeProxy } from './kube-proxy.ts';

t.setTimeout(600_000);

for (const mode of ['iptables', 'nftables']) {
  t.test(
    `the real kube-proxy in ${mode} mode, which a stand-in API server has left behind`,
    { skip: needsKubeProxy(), timeout: 300_000 },
    async (t) => {
      const lab = await stageNode(t, { proxy: 'none' });
      const node = inspector(lab.node, lab.root);
      const [a, b, c] = ['10.244.1.6', '10.244.2.5', '10.244.2.9'];
      const { publish } = await startKubeProxy(t, lab, { mode, objects: coreServices(lab.ip, [a, b]) });

      function api(endpoints, { spec, age = HOUR } = {}) {
        const objects = coreServices(lab.ip, endpoints, spec);
        const changed = new Date(Date.now() - age).toISOString();
        objects.at(-1).metadata.annotations = { 'endpoints.kubernetes.io/last-change-trigger-time': changed };
        return standInApi(objects);
      }
      const at = (address, more) => ({ addresses: [address], ...more });
      const unready = { conditions: { ready: false } };
      const [current, outdated] = [api([a, b]), api([c])];
      const cases = [
        ['the same endpoints', current],
        ['a change a moment ago', api([c], { age: 0 })],
        ['an endpoint that is not ready yet', api([a, b, at(c, unready)])],
        ['endpoints that are all shutting down', api([at(a, unready), at(b, unready)])],
        ['topology hints', api([a, b, c].map((it) => at(it, { hints: {} })))],
        [
          'a Local policy',
          api([at(a, { nodeName: 'node' }), at(b, { nodeName: 'node' }), c], {
            spec: { internalTrafficPolicy: 'Local' },
          }),
        ],
        [
          "the agent's own copy is the old one",
          { ...current, apiEndpoints: (...args) => (args[2] ? current : outdated).apiEndpoints(...args) },
        ],
        [
          'every endpoint is gone',
          outdated,
          'critical',
          'every connection to 10.96.0.10:53/udp goes to an endpoint that is gone: 10.244.1.6:53, 10.244.2.5:53',
        ],
        [
          'one is gone',
          api([a]),
          'warning',
          '1 in 2 connections to 10.96.0.10:53/udp goes to an endpoint that is gone: 10.244.2.5:53',
        ],
        ['one is new', api([a, b, c]), 'warning', '10.96.0.10:53/udp never goes to 10.244.2.9:53'],
      ];
      for (const [name, host, severity, impact] of cases) {
        const problems = await node.problems(staleEndpoints, { host });
        t.same(
          problems.map((it) => [it.severity, it.impact[0]]),
          severity ? [[severity, impact]] : [],
          name,
        );
      }
      const [, , dns, slice] = coreServices(lab.ip, [a, b]);
      publish([...coreServices(lab.ip).slice(0, 2), dns, { ...slice, ports: slice.ports.slice(0, 1) }]);
      const [ofTcp] = await eventually('the rules without TCP', async () => {
        const problems = await node.problems(staleEndpoints, { host: current });
        return problems.length > 0 && problems;
      });
      t.match(ofTcp, { severity: 'warning', impact: ['10.96.0.10:53/tcp is refused'] }, 'only DNS over TCP');

      t.match(await node.judge(staleEndpoints), { skipped: /credentials/ });
      const down = { ...current, apiServerService: () => Promise.reject(new Error('the API server is down')) };
      t.match(await node.judge(staleEndpoints, { host: down }), { undecided: 'the API server is down' });
    },
  );
}
