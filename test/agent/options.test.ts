import { writeFileSync } from 'node:fs';
import t from 'tap';
import { flagHelp } from '../../agent/flags.ts';
import { resolveOptions } from '../../agent/options.ts';
import { BadInput } from '../../probes/errors.ts';
import { scratch } from '../lab/host.ts';

const config = `${scratch(t)}/nodenet.yaml`;
function resolve(typed, environment = {}, file = undefined) {
  if (file !== undefined) writeFileSync(config, file);
  return resolveOptions(Object.keys(flagHelp), { ...typed, ...(file !== undefined && { config }) }, environment);
}
const refusal = (promise) =>
  promise.then(
    () => 'accepted',
    (error) => error instanceof BadInput && error.message.replace(config, 'FILE'),
  );

t.test('a flag beats the environment, which beats the file, which beats the default', async (t) => {
  const file = 'nodeName: file\nnodeIp: 10.0.0.1\ninterval: 1m30s\nobserveOnly: true\n';
  const environment = {
    NODENET_NODE_NAME: 'env',
    NODENET_NODE_IP: '10.0.0.2',
    NODENET_OBSERVE_ONLY: 'false',
    NODENET_INTERVAL: '',
  };
  t.match(await resolve({ nodeName: 'flag' }, environment, file), {
    nodeName: 'flag',
    nodeIp: '10.0.0.2',
    interval: 90,
    observeOnly: false,
    hostRoot: '/',
    listen: [{ host: '127.0.0.1', port: 20260 }],
  });
  t.same((await resolve({}, { NODENET_LISTEN: '[::1]:1, :2,localhost:3' })).listen, [
    { host: '::1', port: 1 },
    { host: '0.0.0.0', port: 2 },
    { host: '127.0.0.1', port: 3 },
  ]);
});

t.test('a wrong value names where it came from', async (t) => {
  for (const [typed, environment, message] of [
    [{ interval: '30' }, {}, '--interval must be a duration from 100ms to 24h, such as 30s or 1m30s, not "30"'],
    [{ interval: '0s' }, {}, /^--interval must be a duration/],
    [{}, { NODENET_NODE_IP: '10.1' }, 'NODENET_NODE_IP must be an IP address, not "10.1"'],
    [{ listen: ['20260'] }, {}, /^--listen must be an IP address and a port.*20260/],
    [{ listen: ['127.0.0.1:70000'] }, {}, /^--listen must be/],
    [{ dport: '65536' }, {}, /^--dport must be a whole number from 1 to 65535/],
    [{ apiServer: 'http://10.0.0.1' }, {}, /^--api-server must be an https/],
    [{}, { NODENET_OBSERVE_ONLY: 'perhaps' }, /^NODENET_OBSERVE_ONLY must be true or false/],
    [{ config: '/no/such.yaml' }, {}, 'cannot read /no/such.yaml: no such file or directory'],
    [{ config: '/dev/zero' }, {}, 'cannot read /dev/zero: it is larger than the limit of 1 MiB'],
  ]) {
    t.match(await refusal(resolve(typed, environment)), message);
  }
});

const sample = `interval: 10s
silences:
  - check: firewall.blocked-flow
    subject: some rule
    reason: known
    expires: 2027-01-31
flows:
  - to: 10.0.5.4
    port: 5432
`;

t.test('a config file is read however it was saved', async (t) => {
  for (const file of [
    sample,
    sample.replaceAll('\n', '\r\n'),
    `\ufeff${sample}`,
    Buffer.from(`\ufeff${sample}`, 'utf16le'),
    `---\n${sample}---\n`,
  ]) {
    const { interval, silences, flows } = await resolve({}, {}, file);
    t.same(
      { interval, silences, flows },
      {
        interval: 10,
        silences: [
          {
            check: 'firewall.blocked-flow',
            subject: 'some rule',
            reason: 'known',
            expires: '2027-01-31T00:00:00.000Z',
          },
        ],
        flows: [{ name: 'pod → 10.0.5.4 port 5432/tcp', from: 'pod', to: '10.0.5.4', port: 5432, protocol: 'tcp' }],
      },
    );
  }
  t.same((await resolve({}, {}, 'flows:\n  - to: svc/shop/db\n')).flows, [
    { name: 'pod → svc/shop/db', from: 'pod', to: 'svc/shop/db' },
  ]);
  for (const file of ['', '# nothing\n', 'silences:\nflows:\n'])
    t.match(await resolve({}, {}, file), { interval: 30, silences: [] });
});

t.test('a mistake in it is named with its line', async (t) => {
  for (const [from, to, message] of [
    ['interval', 'intervall', 'FILE:1: intervall is not a known key; did you mean interval?'],
    ['reason', 'reasn', 'FILE:5: silences[0].reasn is not a known key; did you mean reason?'],
    ['    reason: known\n', '', 'FILE:3: silences[0].reason must be given, as text'],
    ['blocked-flow', 'blockedflow', 'FILE:3: silences[0].check is not a check; did you mean firewall.blocked-flow?'],
    ['2027-01-31', '01/02/2027', /^FILE:6: silences\[0\].expires must be a date/],
    [
      '10.0.5.4',
      'db.example',
      'FILE:8: flows[0].to must be pod, node or an IP address, or a Service as svc/NAMESPACE/NAME',
    ],
    ['10.0.5.4', 'svc/db', /^FILE:8: flows\[0\].to must be .* svc\/NAMESPACE\/NAME/],
    ['    port: 5432\n', '', 'FILE:8: flows[0].port must be given, unless the flow goes to a Service'],
    ['10.0.5.4', 'svc/shop/db\n    from: 10.0.0.1', 'FILE:8: flows[0] must have pod or node at one end'],
    ['5432', 'postgres', /^FILE:9: flows\[0\].port must be a whole number/],
    ['    port', '\tport', /^FILE:9: not valid YAML/],
    ['flows:', 'silences:', /^FILE:7: not valid YAML: Map keys must be unique/],
    ['flows:', '---\nflows:', /^FILE:7: .*one YAML document/],
    ['10s', '*nowhere', /^FILE.*not valid YAML/],
    [sample, '- a\n', 'FILE:1: the file must be a mapping of keys to values'],
  ]) {
    t.match(await refusal(resolve({}, {}, sample.replace(from, to))), message);
  }
});
