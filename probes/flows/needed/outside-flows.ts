// The flows between pods and the world outside the cluster. Many clusters close them on purpose.
import { addressOf, isLoopback } from '../../address.ts';
import type { Facts } from '../../facts.ts';
import { packetModel } from '../../node/packet-model.ts';
import { nodePorts } from '../../node/services/node-ports.ts';
import { ipvsUse, serviceProxy } from '../../node/services/proxy.ts';
import type { Model } from '../../packet/model.ts';
import { routeTo } from '../../packet/route/query.ts';
import { trace } from '../../packet/trace/trace.ts';
import { type Choices, type End, type Failure, type Flow, isOptional, type Judgement } from '../flow.ts';
import { redirectsTo } from '../reachable-rules.ts';
import { outsideAddress, type Surroundings } from '../surroundings.ts';
import { assumedMachine, somePeers } from './host-flows.ts';
import { fromPods, toPods } from './pod-flows.ts';

const HTTPS = 443;

/** It walks the NAT chains alone, because a filter rule may stop the packet before it gets to them. */
async function isMasqueraded(model: Model, pod: End, outside: End): Promise<boolean> {
  const natOnly: Model = {
    ...model,
    rulesOnly: true,
    tables: async (family) =>
      (await model.tables(family)).map((table) => ({
        ...table,
        baseChains: table.baseChains.filter(({ type }) => type === 'nat'),
      })),
  };
  const ends = { src: pod.address, in: pod.device, dst: outside.address, out: outside.device };
  const { branches } = await trace(natOnly, { ...ends, protocol: 'tcp', dport: HTTPS });
  return branches.some(({ rewrites }) => rewrites.some(({ kind }) => kind === 'snat'));
}

/** A node with no route to the outside has no such flow. */
export async function egressFlows(facts: Facts, around: Surroundings): Promise<Choices[]> {
  const model = await facts.get(packetModel);
  const address = outsideAddress(around.family);
  const { type, device } = await routeTo(model, { dst: address });
  const [pod] = around.pods;
  if (!pod || type !== 'unicast') return [];
  const to: End = { name: 'the outside', address, observed: false, device, anywhere: true };
  const maybeClosed = !(await isMasqueraded(model, pod, to));
  return [fromPods(around, 'egress', { to, protocol: 'tcp', port: HTTPS }).map((flow) => ({ ...flow, maybeClosed }))];
}

type Port = Pick<Flow, 'protocol' | 'port'> & { address?: string };

/** Each port costs a walk through its own chains, so the first and the last of each protocol stand for all. */
function sample(ports: { port: number; protocol: string; address?: string }[]): Port[] {
  return (['tcp', 'udp'] as const).flatMap((protocol) => {
    const all = ports.filter((it) => it.protocol === protocol);
    return all.filter((_, index) => index === 0 || index === all.length - 1).map((it) => ({ ...it, protocol }));
  });
}

async function fromOutside(
  facts: Facts,
  around: Surroundings,
  kind: 'node-port' | 'host-port',
  to: Partial<End>,
  ports: Port[],
): Promise<Choices[]> {
  if (ports.length === 0) return [];
  const from = await around.locate('another machine', await assumedMachine(facts, around), false);
  return ports.map(({ protocol, port, address = around.node.address }) => [
    { kind, from, to: { ...around.node, ...to, address }, protocol, port },
  ]);
}

export async function nodePortFlows(facts: Facts, around: Surroundings): Promise<Choices[]> {
  const proxy = await facts.get(serviceProxy);
  if (proxy.kind !== 'kube-proxy') return [];
  const to: Partial<End> = { name: 'a NodePort', service: await facts.get(ipvsUse) };
  const ports = sample((await facts.get(nodePorts)).filter(({ refused }) => !refused));
  // A node that passes a connection on gives it its own address. In a tunnel that is one from the pod range.
  const isDirect =
    ports.length > 0 &&
    around.remotePods.every(({ device }) => !around.tunnels.some(({ link }) => link.name === device));
  const relays = isDirect ? await somePeers(around, around.peers.slice(0, 1)) : [];
  return [
    ...(await fromOutside(facts, around, 'node-port', to, ports)),
    ...relays.map((peer) => toPods(around, 'relayed', peer)),
  ];
}

export async function hostPortFlows(facts: Facts, around: Surroundings): Promise<Choices[]> {
  const pods = new Set(around.pods.map(({ address }) => address));
  const redirects = await redirectsTo(await facts.get(packetModel), around.family, (address) => pods.has(address));
  const ports = redirects.flatMap(({ dst = around.node.address, protocol = 'tcp', dport }) => {
    const address = addressOf(dst);
    return dport !== undefined && around.local.has(address) && !isLoopback(address)
      ? [{ address, protocol, port: dport }]
      : [];
  });
  return fromOutside(facts, around, 'host-port', { name: 'a hostPort' }, sample(ports));
}

/** A port that has no endpoint, or that is not served on this address, would not work with an open firewall either. */
function isUnserved({ flow, cause, request }: Failure): boolean {
  if (!isOptional(flow)) return false;
  if (cause.kind === 'proxy' || cause.kind === 'untranslated') return true;
  const needsNat = flow.kind === 'host-port' || (flow.kind === 'node-port' && flow.to.service === undefined);
  const reachedNode = request.base?.hook === 'input' || request.fate === 'delivered';
  return needsNat && reachedNode && !request.rewrites.some(({ kind }) => kind === 'dnat');
}

/** Leaves out the failures that are no fault of the node's. */
export function withoutUnserved(judgement: Judgement): Judgement {
  const failures = judgement.failures.filter((failure) => !isUnserved(failure));
  if (failures.length === judgement.failures.length) return judgement;
  if (failures.length > 0) return { ...judgement, failures };
  return { ...judgement, failures, status: 'unknown', unknown: 'nothing serves that port on this node' };
}
