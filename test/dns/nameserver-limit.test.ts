import t from 'tap';
import { podNetwork } from '../../probes/node/pods/network.ts';
import { nameserverLimit } from '../../probes/dns/nameserver-limit.ts';
import { checks } from '../../probes/registry.ts';
import { configWith, judgeCases } from '../sysctl/verdict.ts';

const servers = (...addresses) => addresses.map((address) => `nameserver ${address}\n`).join('');
const four = servers('10.0.0.1', '10.0.0.2', '10.0.0.3', '10.0.0.4');
const ipv6First = servers('fd00::1', 'fd00::2', 'fd00::3', '10.0.0.4');
const search = (count) => `search ${Array.from({ length: count }, (_, n) => `d${n}.example`).join(' ')}\n`;
const node = (text, subnets = ['10.244.1.0/24'], files = {}) => ({
  files: { '/etc/resolv.conf': text, ...files },
  given: [[podNetwork, { subnets, pods: [] }]],
});

t.test('is info unless what is kept is useless', (t) =>
  judgeCases(t, nameserverLimit, [
    ['four servers', node(four), 'info'],
    ['three IPv6 servers first, for IPv4 pods', node(ipv6First), 'warning'],
    ['the same for dual-stack pods', node(ipv6First, ['10.244.1.0/24', 'fd00:244::/64']), 'info'],
    ["the same with the pods' family unknown", node(ipv6First, []), 'info'],
    ['thirty search domains', node(search(30)), 'info'],
    ['the last search line counts', node(search(30) + search(29)), 'pass'],
    ['three, and one in a comment', node(`#${four}`), 'pass'],
    ['the kubelet reads another file', node(four, [], { ...configWith('resolvConf: /three'), '/three': '' }), 'pass'],
  ]),
);

t.equal(checks.at(-1), nameserverLimit, 'it ranks below every other check');
