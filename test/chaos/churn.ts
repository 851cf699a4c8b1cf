// The everyday changes of a healthy cluster.
import { setTimeout as sleep } from 'node:timers/promises';
import { backends } from '../lab/cluster/network.ts';
import { eventually } from '../lab/namespace.ts';

const AWAY_MS = 70_000;

const workload = (kind, name, script, more) => ({
  apiVersion: 'apps/v1',
  kind,
  metadata: { name },
  spec: {
    ...more,
    selector: { matchLabels: { app: name } },
    template: {
      metadata: { labels: { app: name } },
      spec: {
        terminationGracePeriodSeconds: 2,
        containers: [{ name, image: 'lab.test/busybox:1', command: ['sh', '-c', script] }],
      },
    },
  },
});

const service = (name, clusterIP, app) => ({
  apiVersion: 'v1',
  kind: 'Service',
  metadata: { name },
  spec: { type: 'NodePort', clusterIP, selector: { app }, ports: [{ port: 80 }] },
});

/** Starts apps that call each other, the outside and dead servers, and returns the steps as `[name, function]`. */
export async function churn(cluster, agents) {
  const { kubectl, node1, node2, outside, controlPlane } = cluster;
  await outside.sh('iptables -A INPUT -p tcp --dport 81 -j DROP');
  const urls = [
    'web.default.svc.cluster.local.',
    '10.96.1.2',
    outside.ip,
    `${outside.ip}:81`,
    '10.244.1.250',
    '10.244.2.250',
  ];
  const calls = `for url in ${urls.join(' ')}; do timeout 4 wget -qO- $url & done; timeout 1 nslookup -port=8125 statsd. ${outside.ip}`;
  await cluster.apply(
    workload('Deployment', 'web', 'echo web >/tmp/index.html; httpd -f -h /tmp', { replicas: 4 }),
    workload('DaemonSet', 'client', `while true; do ${calls}; sleep 2; done >/dev/null 2>&1`),
    service('web', '10.96.1.1', 'web'),
  );
  const rolledOut = (...what) => kubectl(['rollout', 'status', '--timeout=240s', ...what]);
  async function roll(...what) {
    await kubectl(['rollout', 'restart', ...what]);
    await rolledOut(...what);
  }
  await rolledOut('deployment/web');

  /** The node loses power: its programs and pods end, and its link goes dead. */
  async function switchOff() {
    await agents.stop(node2);
    await controlPlane.sh(`ip link set ${node2.name} down`);
    await Promise.all([node2.kubelet.stop(), node2.kubeProxy.stop()]);
    await node2.sh('for task in $(ctr -n k8s.io tasks ls -q); do ctr -n k8s.io tasks kill -s KILL $task || true; done');
  }
  async function switchOn() {
    await controlPlane.sh(`ip link set ${node2.name} up`);
    await Promise.all([node2.kubelet.start(), node2.kubeProxy.start()]);
    await cluster.wait('--for=condition=Ready', `node/${node2.name}`);
    // The agent is itself a pod, and starts with the others.
    await eventually('a pod to run', () => node2.sh('ctr -n k8s.io tasks ls | grep RUNNING'), 240);
    agents.start(node2);
  }
  async function reboot() {
    await switchOff();
    await sleep(AWAY_MS);
    await switchOn();
  }
  async function leaveAndJoin() {
    await kubectl(['drain', node2.name, '--ignore-daemonsets', '--force', '--timeout=240s']);
    await switchOff();
    await kubectl(['delete', 'node', node2.name]);
    await backends.vxlan.dropPeer(node1, node2);
    await sleep(AWAY_MS);
    await cluster.register(node2);
    node2.forgetToken();
    await backends.vxlan.addPeer(node1, node2);
    await switchOn();
  }

  const everyday = [
    ['a Service is made', () => cluster.apply(service('passing', '10.96.1.2', 'web'))],
    ['a rolling update', () => roll('deployment/web')],
    ['an app is scaled to zero', () => kubectl(['scale', 'deployment/web', '--replicas=0'])],
    ['an app is scaled up', () => kubectl(['scale', 'deployment/web', '--replicas=6'])],
    ['a Service is deleted', () => kubectl(['delete', 'service', 'passing'])],
    ['a rolling update of the DNS', () => roll('--namespace=kube-system', 'deployment/coredns')],
    ['the clients are replaced', () => roll('daemonset/client')],
  ];
  return [...everyday, ['a node reboots', reboot], ...everyday, ['a node leaves and joins again', leaveAndJoin]];
}
