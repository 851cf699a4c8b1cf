import { runIn, type Scope } from '../run.ts';
import type { TableName } from './listing.ts';

/** The kernel's NFPROTO numbers. */
const familyNumbers: Partial<Record<string, number>> = { ip: 2, ip6: 10 };

// Node cannot open a netlink socket, and every Debian has Perl. This prints a line for each chain.
const DUMP_RULES = String.raw`
  my ($AF_NETLINK, $SOCK_RAW, $NETFILTER, $GETRULE, $REQUEST_DUMP, $NEWRULE, $DONE) = (16, 3, 12, 0xa07, 0x301, 0xa06, 3);
  my ($family, $table, @chains) = @ARGV;
  sub attribute { pack 'S S Z* x!4', 5 + length $_[1], @_ }
  socket my $kernel, $AF_NETLINK, $SOCK_RAW, $NETFILTER or die;
  for my $chain (@chains) {
    my $request = pack('C x3', $family) . attribute(1, $table) . attribute(2, $chain);
    send $kernel, pack('L S S x8', 16 + length $request, $GETRULE, $REQUEST_DUMP) . $request, 0 or die;
    for (my $reply = '';;) {
      length $reply or defined recv $kernel, $reply, 65536, 0 or die;
      my ($size, $type, $status) = unpack 'L S x10 l', $reply;
      last if $type == $DONE && $status == 0;
      $type == $NEWRULE or die;
      print unpack 'x20 H*', substr $reply, 0, ($size + 3) & ~3, '';
    }
    print "\n";
  }`;

/**
 * Each chain's rules as the kernel holds them, never decoded: they only tell whether the chain has changed. The kernel
 * answers that in a millisecond, where any listing by nft grows with the whole table. There are none if this fails.
 */
export async function fingerprintsOf(
  scope: Scope,
  { family, table }: TableName,
  chains: string[],
): Promise<Map<string, string>> {
  const number = familyNumbers[family];
  if (number === undefined || chains.length === 0) return new Map();
  const output = await runIn(scope, 'perl', ['-e', DUMP_RULES, '--', String(number), table, ...chains]).catch(
    () => undefined,
  );
  const lines = output?.stdout.toString().match(/^[\da-f]*\n/gm) ?? [];
  return new Map(lines.length === chains.length ? chains.map((chain, index) => [chain, lines[index] ?? '']) : []);
}
