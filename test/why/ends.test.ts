import t from 'tap';
import { parseDestination, parseSource } from '../../agent/why/ends.ts';
import { nodenet } from '../lab/namespace.ts';

t.setTimeout(120_000);

t.test('an end is read as kubectl would spell it', async (t) => {
  for (const [typed, end] of [
    ['svc/web', { kind: 'svc', namespace: undefined, name: 'web', port: undefined }],
    ['Service/shop/web:http', { kind: 'svc', namespace: 'shop', name: 'web', port: 'http' }],
    [' pods/web-0:8080\r', { kind: 'pod', namespace: undefined, name: 'web-0', port: 8080 }],
    ['node/ip-10-0-0-1.ec2.internal:22', { kind: 'node', name: 'ip-10-0-0-1.ec2.internal', port: 22 }],
    ['10.0.0.1:65535', { kind: 'ip', address: '10.0.0.1', port: 65535 }],
    ['[FD00:0::1]:80', { kind: 'ip', address: 'fd00::1', port: 80 }],
  ])
    t.strictSame(parseDestination(typed), end, typed);
  t.strictSame(parseSource('fd00::0:1'), { kind: 'ip', address: 'fd00::1' });
});

t.test('a wrong one is named, with what would be right', async (t) => {
  for (const [parse, typed, message] of [
    [parseSource, 'svc/web', /a Service opens no connections/],
    [parseSource, 'web', /^FROM must be pod\/NAME, node\/NAME or an IP address, not "web"$/],
    [parseSource, 'pod/web:80', /^FROM must be/],
    [parseSource, 'pod/--all', /^FROM must be/],
    [parseSource, 'pod/a,b=c', /^FROM must be/],
    [parseSource, 'node/a/b', /^FROM must be/],
    [parseDestination, 'scv/web:80', /did you mean svc\/web\?$/],
    [parseDestination, 'db.example.com:443', /^TO must be/],
    [parseDestination, 'pod/web', /needs a port, as in pod\/web:80/],
    [parseDestination, 'fd00::1:80', /needs a port, as in \[fd00::1:80\]:80/],
    [parseDestination, 'pod/web:0', /from 1 to 65535/],
    [parseDestination, 'pod/web:65536', /from 1 to 65535/],
    [parseDestination, 'node/a:ssh', /from 1 to 65535/],
  ])
    t.throws(() => parse(typed), { name: 'BadInput', message }, typed);
});

t.test('wrong usage exits 2, and prints no verdict', async (t) => {
  const from = '--from=examples/healthy.json.gz';
  for (const [args, stderr] of [
    [['pod/web'], /missing required argument 'to'/],
    [['pod/web', 'svc/db', '--proto', 'icmp', from], /--proto must be tcp or udp/],
    [['pod/web', 'svc/db', '--probe', from], /cannot go with --from/],
    [['pod/web', 'svc/db', from, from], /are both snapshots of node1/],
    [['pod/wbe', 'svc/kubernetes', from], /no pod wbe that node1 knows of .*did you mean pod\/web\?/],
  ])
    t.match(await nodenet(['why', ...args]), { exitCode: 2, stdout: /^$/, stderr }, args.join(' '));
});
