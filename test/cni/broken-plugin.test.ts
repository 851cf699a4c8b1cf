import t from 'tap';
import { brokenPlugin } from '../../probes/cni/broken-plugin.ts';
import { magicFor } from '../../probes/node/cpus.ts';
import { bridge, cases, installed } from './nodes.ts';

const path = '/opt/cni/bin/bridge';
const elf = (cpu) => Buffer.concat([Buffer.from(magicFor(cpu), 'hex'), Buffer.alloc(200)]);
const withFile = (content, mode = 0o755, at = path) => ({
  files: { ...bridge(), ...installed('/opt/cni/bin', 'bridge', 'host-local', 'loopback'), [at]: { content, mode } },
});

await cases(t, brokenPlugin, {
  fires: {
    'a lost mode': [withFile(elf('amd64'), 0o644), { subject: path, remedy: { commands: [`chmod a+x ${path}`] } }],
    'another CPU': [withFile(elf('s390x')), { summary: /built for s390x, and this node is amd64/ }],
    'an empty file': [withFile(''), { summary: /is empty/ }],
    'a download cut short': [withFile(elf('amd64').subarray(0, 30)), { summary: /cut short/ }],
    'an error page': [withFile('<html>Not Found</html>'), { summary: /not a program/ }],
  },
  quiet: {
    "the node's CPU": withFile(elf('amd64')),
    'a 32-bit program': withFile(elf('386')),
    'a script': withFile('#!/bin/sh\n'),
    'an unused plugin': withFile('', 0o644, '/opt/cni/bin/vlan'),
  },
});
