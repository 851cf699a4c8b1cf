// `nodenet trace` judges one packet on one node. This adds what the link that it leaves by does to it.
import { nodeName } from '../node/cluster.ts';
import { apiServerAddresses, clusterDnsAddresses } from '../node/services/core.ts';
import { serviceProxy } from '../node/services/proxy.ts';
import type { Facts } from '../facts.ts';
import type { Branch, Trace } from '../packet/trace/branch.ts';
import { leave } from './leave.ts';
import { linkNamed, site } from './space.ts';
import { type Fault, type NamedSite, newWay, stopOf } from './way.ts';

/** Only the two Services that every cluster has are known without the API server's list. */
async function isClusterIp(facts: Facts, address: string): Promise<boolean> {
  if ((await facts.ifKnown(serviceProxy))?.kind === 'replacement') return false;
  const known = await Promise.all([facts.ifKnown(apiServerAddresses), facts.ifKnown(clusterDnsAddresses)]);
  return known.flat().some((it) => it?.address === address && it.origins.some((origin) => origin !== 'kubelet'));
}

async function faultOf(node: NamedSite, branch: Branch): Promise<Fault | undefined> {
  const { sent, packet, fate } = branch;
  // Someone who tries out rules in a namespace gives it a dummy link in place of an uplink.
  if (fate !== 'left' || linkNamed(node.space, packet.out)?.kind === 'dummy') return undefined;
  const to = { address: sent.dst, port: sent.dport ?? 0, service: await isClusterIp(node.facts, sent.dst) };
  const way = newWay([node], { from: { kind: 'outside', address: sent.src }, to, protocol: 'tcp' });
  const passages = await leave(way, stopOf(node), branch);
  const faults = passages.flatMap((it) => ('fault' in it && it.way.direction === 'request' ? it.fault : []));
  const [fault] = faults;
  if (!fault || faults.length < passages.length) return undefined;
  return fault.kind === 'route' ? { ...fault, ...(await fault.refine?.()) } : fault;
}

/** Returns the trace with each branch dropped that leaves the node in vain, and what else is worth a note. */
export async function followOnward(facts: Facts, traced: Trace): Promise<{ traced: Trace; notes: string[] }> {
  const node = { ...(await facts.get(site)), name: (await facts.ifKnown(nodeName)) ?? 'here' };
  const notes = new Set<string>();
  const followed = traced.branches.map(async (branch): Promise<Branch> => {
    const fault = await faultOf(node, branch);
    if (!fault) return branch;
    // The address may be made up, to ask about the rules.
    if (fault.check === 'path.no-pod') {
      notes.add(`${fault.summary}.`);
      return branch;
    }
    const steps = fault.evidence.map((it) => ({ stage: 'link', depth: 0, ...it }) as const);
    const decidedBy = { kind: 'kernel', source: 'the way out', text: fault.summary } as const;
    return { ...branch, verdict: 'drop', fate: undefined, decidedBy, steps: [...branch.steps, ...steps] };
  });
  const branches = await Promise.all(followed);
  const changed = branches.find((branch, index) => branch !== traced.branches[index]);
  if (!changed) return { traced, notes: [...notes] };
  const shown = traced.shown.verdict === 'accept' ? changed : traced.shown;
  const isUniform = branches.every(({ verdict }) => verdict === shown.verdict);
  const whole: Trace = isUniform
    ? { verdict: shown.verdict, shown, branches }
    : { ...traced, verdict: traced.doubt ? 'unknown' : 'mixed', shown, branches };
  return { traced: whole, notes: [...notes] };
}
