// Starts a cluster to work with by hand, and keeps it until Ctrl-C: node --import tsx test/lab/cluster/up.ts
import { once } from 'node:events';
import { join } from 'shlex';
import { needsCluster, startCluster } from '../cluster.ts';
import { scratch, writeTree } from '../host.ts';
import { nodenetCommand } from '../namespace.ts';

const lacking = needsCluster();
if (lacking) {
  console.error(`The cluster ${lacking}.`);
  process.exit(1);
}

const undo = [];
const owner = { teardown: (step) => undo.unshift(step) };
try {
  const { controlPlane, nodes } = await startCluster(owner);
  const commands = {
    kubectl: [...controlPlane.enter, 'kubectl'],
    ...Object.fromEntries([controlPlane, ...nodes].map(({ name, enter }) => [name, enter])),
    ...Object.fromEntries(nodes.map(({ name, enter }) => [`nodenet-${name}`, [...enter, ...nodenetCommand]])),
  };
  const scripts = Object.entries(commands).map(([name, command]) => [
    name,
    { content: `#!/bin/sh\nexec ${join(command)} "$@"\n`, mode: 0o755 },
  ]);
  console.log(`The cluster is up until Ctrl-C. In another terminal:

  export PATH=${writeTree(scratch(owner), Object.fromEntries(scripts))}:$PATH
  kubectl get pods --all-namespaces
  node1 iptables-save     # any command; also node2 and control-plane
  nodenet-node1 check     # from the work tree`);
  await Promise.race(['SIGINT', 'SIGTERM', 'SIGHUP'].map((signal) => once(process, signal)));
} finally {
  for (const step of undo) await step();
}
