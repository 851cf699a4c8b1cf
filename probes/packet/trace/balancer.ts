// IPVS in netfilter's hooks. It takes a request at the end of INPUT, or early in OUTPUT if the node sends it, and sends
// it on through OUTPUT and POSTROUTING. The request never meets FORWARD, though its reply does.
import { fromNumber, toNumber, withPort } from '../../address.ts';
import { IPVS_CONNTRACK, serverLabel, type VirtualServer, type VirtualServers } from '../ipvs.ts';
import type { Model } from '../model.ts';
import type { Hook } from '../packet.ts';
import type { Router } from '../route/router.ts';
import { type PacketState, protocolName } from '../state.ts';
import { endpointText } from './apply.ts';
import type { Decider } from './branch.ts';
import { changing, noting, type OpenBranch, withStep } from './open-branch.ts';
import type { Stage, Walk } from './walk.ts';

/** The priorities of IPVS's own hooks, from the kernel's ip_vs_core.c. */
const forRequests: Partial<Record<Hook, number>> = { input: 99, output: -98 };
const forReplies: Partial<Record<Hook, number>> = { input: 98, forward: 100, output: -99 };

const ipvs = (text: string): Decider => ({ kind: 'kernel', source: 'IPVS', text });

/** Whether IPVS refused the packet, which it does when a virtual server has no real server. */
export const isIpvsRefusal = (decider: Decider): boolean => decider.kind === 'kernel' && decider.source === 'IPVS';

function translateBack(branch: OpenBranch, stage: Hook): OpenBranch {
  const { virtual, mark } = branch.packet;
  if (!virtual) return branch;
  const next = changing(branch, { src: virtual.dst, sport: virtual.dport });
  const [before, after] = [endpointText(branch.packet, 'src'), endpointText(next.packet, 'src')];
  if (before === after) return branch;
  const text = `source ${before} is translated back to ${after}`;
  return withStep(stage === 'output' ? changing(next, { reroute: { mark } }) : next, {
    stage,
    depth: 0,
    source: 'IPVS',
    text,
  });
}

export class Balancer {
  readonly #walk: Walk;
  readonly #model: Model;
  readonly #router: Router;
  readonly #send: (branch: OpenBranch) => Promise<void>;

  /** `send` takes a packet for a real server elsewhere on from the start of OUTPUT. */
  constructor(walk: Walk, model: Model, router: Router, send: (branch: OpenBranch) => Promise<void>) {
    this.#walk = walk;
    this.#model = model;
    this.#router = router;
    this.#send = send;
  }

  async stages(hook: Hook, isReply: boolean): Promise<Stage[]> {
    const priority = (isReply ? forReplies : forRequests)[hook];
    const servers = priority === undefined ? undefined : await this.#model.virtualServers?.();
    if (priority === undefined || !servers) return [];
    const run = async (branches: OpenBranch[]): Promise<OpenBranch[]> => {
      if (isReply) return branches.map((branch) => translateBack(branch, hook));
      const staying: OpenBranch[] = [];
      for (const branch of branches) {
        const server = serverFor(servers, branch.packet);
        staying.push(...(server ? await this.#schedule(branch, server, hook) : [branch]));
      }
      return staying;
    };
    return [{ priority, run }];
  }

  /** Returns the branches that go on in this hook, which are those for a real server on the node itself. */
  async #schedule(branch: OpenBranch, server: VirtualServer, hook: Hook): Promise<OpenBranch[]> {
    const { targets } = server;
    if (targets.length === 0) {
      const decidedBy = ipvs(`${serverLabel(server)} has no real server`);
      const rejectWith = 'icmp-port-unreachable';
      this.#walk.end({ branch: noting(branch, hook, decidedBy), verdict: 'reject', rejectWith, decidedBy, stack: [] });
    }
    const { dst, dport, mark } = branch.packet;
    const untracks = (await this.#model.sysctl(IPVS_CONNTRACK)) === '0';
    const staying: OpenBranch[] = [];
    for (const [choice, { address, port, method }] of targets.entries()) {
      const decidedBy = ipvs(`${serverLabel(server)} has the real server ${withPort(address, port)}`);
      const drawn = targets.length > 1 ? { ...branch, draws: `${branch.draws} ipvs:${choice}` } : branch;
      if (method !== 'Masq') {
        const lost = this.#walk.assume(drawn, { at: decidedBy, why: 'direct server return is not traced' }, server, 1);
        this.#walk.end({ branch: noting(lost, hook, decidedBy), verdict: 'unknown', decidedBy, stack: [] });
        continue;
      }
      const effect = [
        `destination becomes ${withPort(address, port)}`,
        untracks && 'not tracked',
        targets.length > 1 && 'chosen in turn',
      ];
      const changes = { dst: toNumber(address), dport: port, virtual: { dst, dport }, reroute: undefined };
      const next = noting(
        changing(drawn, untracks ? { ...changes, state: 'untracked' } : changes),
        hook,
        decidedBy,
        effect.filter(Boolean).join('; '),
      );
      if (this.#router.lookup({ dst: changes.dst, mark: 0n }).type !== 'local') await this.#send(next);
      else staying.push(hook === 'output' && next.packet.out !== 'lo' ? changing(next, { reroute: { mark } }) : next);
    }
    return staying;
  }
}

function serverFor(servers: VirtualServers, packet: PacketState): VirtualServer | undefined {
  const { dst, dport, family, protocol, virtual } = packet;
  if (virtual || dport === undefined) return undefined;
  return servers.get(serverLabel({ address: fromNumber(dst, family), port: dport, protocol: protocolName(protocol) }));
}
