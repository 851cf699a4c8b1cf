import { Absent } from '../../errors.ts';
import { defineFact, type Fact, type Facts } from '../../facts.ts';
import { flowsOf, tracedFlows } from '../../flows/traced.ts';
import { addressPlan } from '../../node/cni/address-plan.ts';
import { podNetwork } from '../../node/pods/network.ts';
import { bridgeCallPaths, forwardingPaths, interfacePath } from '../../node/sysctl/key.ts';
import { liveSysctls } from '../../node/sysctl/live.ts';
import { bridgeCalls } from './bridge.ts';
import { podForwarding, unroutedCiliumLinks } from './pod-traffic.ts';

/** A sysctl that this node's pods rely on. */
export interface Need {
  path: string;
  needed: string;
  why: string;
  /** The kernel starts with the needed value, so only a file can spoil it. */
  byDefault: boolean;
  /** Programs that set it as they start. */
  setBy: string[];
  /** The CNI plugin that sets it for each new pod. */
  plugin?: string;
}

/** These load br_netfilter and set its sysctls and forwarding. */
export const nodeInstallers = ['k3s', 'k3s-server', 'k3s-agent', 'rke2', 'k0s', 'kubelite', 'kube-router'];

function ifPresent<T>(facts: Facts, fact: Fact<T>): Promise<T | undefined> {
  return facts.get(fact).catch((error: unknown) => {
    if (error instanceof Absent) return undefined;
    throw error;
  });
}

async function forwarding(facts: Facts): Promise<Need[]> {
  const { cni, pods, bridgeName, plugins } = await facts.get(podNetwork);
  const isGateway = (await facts.ifKnown(addressPlan))?.bridge?.isGateway;
  const plugin = isGateway ? 'bridge' : plugins.find((type) => type === 'ptp');
  // A node with no pod network yet will nearly always get one that routes.
  const awaited = cni === undefined ? [{ family: 'ipv4' as const, devices: [] }] : [];
  const podLinks = new Set(pods.map(({ device }) => device).filter((device) => device !== bridgeName));
  const need = { needed: '1', why: "the node routes its pods' traffic" };
  return ((await ifPresent(facts, podForwarding)) ?? awaited).flatMap(({ family, devices }) => [
    {
      ...need,
      path: forwardingPaths[family],
      byDefault: false,
      setBy: [...nodeInstallers, 'calico-node', 'cilium-agent'],
      plugin,
    },
    ...(family === 'ipv4' ? devices : [])
      .filter((device) => !podLinks.has(device))
      .map((device) => ({ ...need, path: interfacePath(device, 'forwarding'), byDefault: true, setBy: [] })),
  ]);
}

async function bridging(facts: Facts): Promise<Need[]> {
  const { families = [] } = (await ifPresent(facts, bridgeCalls)) ?? {};
  const why = "replies between pods on the bridge must be translated back to the Service's address";
  return families.map((it) => ({
    path: bridgeCallPaths[it],
    needed: '1',
    why,
    byDefault: true,
    setBy: nodeInstallers,
  }));
}

async function redirects(facts: Facts): Promise<Need[]> {
  const traced = await facts.ifKnown(tracedFlows);
  if (!traced || !flowsOf(traced, 'loopback').some(({ status }) => status === 'passes')) return [];
  const { bridgeName = 'all' } = await facts.get(podNetwork);
  const own = interfacePath(bridgeName, 'route_localnet');
  const path = (await (await facts.get(liveSysctls))(own)) === '1' ? own : interfacePath('all', 'route_localnet');
  // In its other modes kube-proxy leaves it alone, and then it would not be on now without a file.
  const setBy = path.includes('/all/') ? ['kube-proxy', 'k3s', 'k3s-server', 'k3s-agent', 'kubelite'] : [];
  return [{ path, needed: '1', why: "a rule sends pods' packets to a loopback address", byDefault: false, setBy }];
}

async function reversePath(facts: Facts): Promise<Need[]> {
  if ((await facts.get(unroutedCiliumLinks)).length === 0) return [];
  const why = "no route leads back by the links of Cilium's pods";
  return [{ path: interfacePath('all', 'rp_filter'), needed: '0', why, byDefault: true, setBy: ['cilium-agent'] }];
}

/** The sysctls that are right now and must stay so. One that is wrong now is another check's finding. */
export const metNeeds = defineFact(async (_, facts): Promise<Need[]> => {
  const live = await facts.get(liveSysctls);
  const needs = (await Promise.all([forwarding, bridging, redirects, reversePath].map((list) => list(facts)))).flat();
  const values = await Promise.all(needs.map(({ path }) => live(path)));
  return needs.filter(({ needed }, index) => values[index] === needed);
});
