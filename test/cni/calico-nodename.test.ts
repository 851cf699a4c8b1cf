import t from 'tap';
import { calicoNodename } from '../../probes/cni/calico-nodename.ts';
import { readFileSync } from 'node:fs';
import { execa } from 'execa';
import { runCheck } from '../../probes/inspect.ts';
import { scratch, writeTree } from '../lab/host.ts';
import { apiNode, calico, cases, flannel, NET_D, nodeFacts, nodename, pod, subnetEnv } from './nodes.ts';

const path = '/var/lib/calico/nodename';
const nodes = [apiNode('node1', '10.77.0.11')];

await cases(t, calicoNodename, {
  fires: {
    'a missing file, in a bare folder written a moment ago': [
      { files: calico(), fresh: true },
      { subject: path, severity: 'critical', remedy: { text: /Get calico-node running/ } },
    ],
    'a missing file, though the config has a name': [{ files: calico({ nodename: 'node1' }) }, { subject: path }],
    'a crash-looping calico-node, even beside flannel': [
      { files: { ...calico(), ...flannel(), ...subnetEnv() }, pods: [pod('calico-node-abcde')] },
      { remedy: { text: /logs calico-node-abcde/ } },
    ],
    'no sign of either Calico or flannel': [
      { files: { ...calico(), ...flannel() } },
      { remedy: { text: /If Calico was removed, move .*10-calico/ } },
    ],
    "a VM template's name": [
      { files: { ...calico(), ...nodename('template') }, nodes },
      { severity: 'critical', summary: `${path} names this node "template", but it is "node1"` },
    ],
    'a file that differs from the config': [
      { files: { ...calico({ nodename: 'node1' }), ...nodename('template') } },
      { severity: 'warning' },
    ],
    'a newline, which the plugin keeps': [
      { files: { ...calico(), ...nodename('node1\n') } },
      { summary: /"node1\\n"/ },
    ],
    'a config with another name': [
      { files: { ...calico({ nodename: 'old' }), ...nodename() }, nodes },
      { subject: `${NET_D}/10-calico.conflist` },
    ],
  },
  quiet: {
    nodename_file_optional: { files: calico({ nodename_file_optional: true }) },
    'a file in another place': {
      files: { ...calico({ nodename_file: '/var/snap/nodename' }), '/var/snap/nodename': 'node1' },
    },
    'the first start': { files: calico(), pods: [pod('calico-node-abcde')], fresh: true },
    'a leftover config': { files: { ...calico(), ...flannel(), ...subnetEnv() } },
    'a name that is not the host name': { files: { ...calico(), ...nodename('ip-10-0-0-1.ec2.internal') } },
    'a newline that only calico-node reads': {
      files: { ...calico({ nodename: 'node1' }), ...nodename('node1\n') },
      nodes,
    },
    etcd: {
      files: { ...calico({ datastore_type: null, etcd_endpoints: 'https://10.77.0.1:2379' }), ...nodename('other') },
      nodes,
    },
  },
});

await t.test('the remedy writes the name with no newline, and can be undone', async (t) => {
  const root = writeTree(scratch(t), nodename('template'));
  const judge = () =>
    runCheck(
      calicoNodename,
      nodeFacts(t, { files: { ...calico(), ...nodename(readFileSync(root + path, 'utf8')) }, nodes }),
    );
  const run = (commands) => execa('sh', ['-ec', commands.join('\n').replaceAll(path, root + path)]);
  const [{ remedy }] = (await judge()).problems;
  await run(remedy.commands);
  t.same((await judge()).problems, []);
  await run(remedy.undo);
  t.equal(readFileSync(root + path, 'utf8'), 'template');
});
