// The shipped recordings of two nodes. The script that recorded them tried each connection for real.
import t from 'tap';
import { nodenet } from '../lab/namespace.ts';

t.setTimeout(300_000);

const [first, second] = ['node1', 'node2'].map((node) => `--from=examples/shop-${node}.json.gz`);

for (const [args, exitCode, stdout] of [
  [['svc/api', first, second], 0, /^WORKS [^]*reply [^]*not seen {2}the network between node1 and node2$/],
  [['svc/db', second, first], 1, /^FAILS [^]*--dport 5432 -j DROP[^]*as root on node2[^]*✗ node node2/],
  [
    ['svc/search', first, second],
    1,
    /targetPort 9300[^]*with your kubectl[^]*"targetPort":9200[^]*✗ pod default\/search/,
  ],
  [['svc/cache', first, second], 1, /loopback only[^]*✗ pod default\/cache/],
  [['svc/api:81', first], 1, /has no port 81\/tcp/],
  [['svc/db', first], 2, /^UNKNOWN [^]*not seen .*node/],
]) {
  t.test(args.join(' '), async (t) => t.match(await nodenet(['why', 'pod/web', ...args]), { exitCode, stdout }));
}
