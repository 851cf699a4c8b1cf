import { readFileSync } from 'node:fs';
import { setImmediate as breathe } from 'node:timers/promises';
import { codeOf } from '../../errors.ts';
import { passingLink } from '../../workload-names.ts';
import { hostNumber, type NativeSocket, type SocketScope } from '../native-socket.ts';
import { ask, attributesIn, messagesIn, type NetlinkMessage, openNetlink, subscribe, textOf } from './netlink.ts';

/** The kernel's word that the node's network has changed. */
export interface Notification {
  /** It is the everyday work of kube-proxy or a CNI plugin. */
  routine: boolean;
  /** For a change in nftables or iptables-nft: who made it, and the chains that it touched, as `table/chain`. */
  writer?: { process: string; chains: string[] };
}

const [SOL_SOCKET, SO_RCVBUFFORCE] = [1, 33];
const [LINK_EVENT, NEW_FEATURES] = [44, 2];
const BUFFER_BYTES = 2 ** 20;
const MAX_CHAINS = 200;

const groups = {
  // Links; then addresses, routes, routing rules and the links' switches (such as forwarding) of IPv4 and of IPv6.
  route: [1, 5, 7, 8, 24, 9, 11, 19, 25],
  netfilter: [7],
};

const rt = { newLink: 16, deleteLink: 17, getLink: 18, newAddress: 20, newRoute: 24, newSwitches: 80 };
const nft = { newTable: 0, deleteTable: 2, newChain: 3, deleteChain: 5, newRule: 6, deleteRule: 8, commit: 15 };

interface Reader {
  /** Called at the start, and after messages were lost. */
  reset(): Promise<void>;
  read(message: NetlinkMessage): Notification | undefined;
}

function routeReader(scope: SocketScope): Reader {
  const names = new Map<number, string>();
  const learn = (body: Buffer): unknown =>
    names.set(hostNumber(body, 4, 4), textOf(attributesIn(body.subarray(16)).get(3)) ?? '');
  const numberIn = (attributes: Buffer, type: number): number | undefined => {
    const value = attributesIn(attributes).get(type);
    return value && hostNumber(value, 0, 4);
  };
  /** Each kind has four types: new, delete, get and set. */
  function linkOf({ type, body }: NetlinkMessage): number | undefined {
    const kind = type & ~3;
    if (kind === rt.newLink || kind === rt.newAddress) return hostNumber(body, 4, 4);
    if (kind === rt.newRoute) return numberIn(body.subarray(12), 4);
    // A negative index stands for "all" or "default".
    const index = kind === rt.newSwitches ? numberIn(body.subarray(4), 1) : undefined;
    return index !== undefined && index < 2 ** 31 ? index : undefined;
  }
  return {
    async reset() {
      names.clear();
      const socket = await openNetlink('route', scope);
      try {
        for await (const { body } of ask(socket, 'all', rt.getLink, Buffer.alloc(16))) learn(body);
      } finally {
        socket.close();
      }
    },
    read(message) {
      if (message.type === rt.newLink) learn(message.body);
      // A bridge reports new features whenever a pod's link joins it or leaves.
      if (message.type === rt.newLink && numberIn(message.body.subarray(16), LINK_EVENT) === NEW_FEATURES)
        return { routine: true };
      const index = linkOf(message);
      if (index === undefined) return { routine: false };
      const name = names.get(index);
      // With the bridge family, the same type only says that a port has left its bridge.
      if (message.type === rt.deleteLink && message.body[0] === 0) names.delete(index);
      // A link that has no name here is just coming or going, and that has a message of its own.
      return name === undefined ? undefined : { routine: passingLink.test(name) };
    },
  };
}

/** `iptables (pid 812, started by ansible)`. The parent is known only while the process lives, so this cannot wait. */
function describeProcess(name: string, pid: number): string {
  let parent = '';
  try {
    const [, own, parentPid = ''] = /^\d+ \((.*)\) \S (\d+)/s.exec(readFileSync(`/proc/${pid}/stat`, 'utf8')) ?? [];
    if (own === name) parent = `, started by ${readFileSync(`/proc/${parentPid}/comm`, 'utf8').trimEnd()}`;
  } catch {
    // It has ended.
  }
  return `${name} (pid ${pid}${parent})`;
}

/** A transaction is a message for each thing that it changed, and a last one that names its process. */
function netfilterReader(): Reader {
  const fresh = (): { chains: Set<string>; foreign: boolean } => ({ chains: new Set(), foreign: false });
  let open = fresh();
  return {
    reset() {
      open = fresh();
      return Promise.resolve();
    },
    read({ type, body }) {
      const kind = type & 0xff;
      const attributes = attributesIn(body.subarray(4));
      if (kind === nft.commit) {
        const { chains, foreign } = open;
        const name = textOf(attributes.get(3)) ?? '';
        open = fresh();
        // kube-proxy writes its chains with iptables-restore, and never one rule at a time.
        const byHand = /^ip6?tables(-nft)?$/.test(name) && [...chains].some((chain) => chain.includes('/KUBE-'));
        const process = describeProcess(name, attributes.get(2)?.readUInt32BE() ?? 0);
        return { routine: !foreign && !byHand, writer: { process, chains: [...chains] } };
      }
      const table = textOf(attributes.get(1)) ?? '';
      const isRule = kind === nft.newRule || kind === nft.deleteRule;
      const isChain = kind === nft.newChain || kind === nft.deleteChain;
      const chain = isRule || isChain ? textOf(attributes.get(isRule ? 2 : 3)) : undefined;
      const forWorkloads =
        /^(kube-proxy|calico|cni_\w+)$/.test(table) ||
        /^(KUBE-|CNI-|cali-)/.test(chain ?? '') ||
        (isRule && /CNI-[0-9a-f]{16}/.test(body.toString('latin1')));
      // Tools name a table again in each transaction. Only its flags, such as dormant, can be news.
      const restated = kind === nft.newTable && !attributes.get(2)?.readUInt32BE();
      open.foreign ||= kind === nft.deleteTable || !(forWorkloads || restated);
      if (chain !== undefined && open.chains.size < MAX_CHAINS) open.chains.add(`${table}/${chain}`);
      return undefined;
    },
  };
}

async function listen(socket: NativeSocket, reader: Reader, tell: (it: Notification) => void): Promise<never> {
  await reader.reset();
  for (;;) {
    try {
      for (const message of messagesIn((await socket.receive()).data)) {
        const notification = reader.read(message);
        if (notification) tell(notification);
      }
    } catch (error) {
      if (codeOf(error) !== 'ENOBUFS') throw error;
      // The kernel has dropped messages, and anything may have been in them.
      tell({ routine: false });
      await reader.reset();
    }
    // A socket that always has more must not keep HTTP waiting.
    await breathe();
  }
}

/** Tells of each change to one part of the network until the scope's signal aborts. It only ever ends by rejecting. */
export async function watchNetwork(
  part: keyof typeof groups,
  scope: SocketScope,
  tell: (notification: Notification) => void,
): Promise<never> {
  const socket = await subscribe(part, groups[part], scope);
  try {
    try {
      socket.setOption(SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES);
    } catch {
      // A user namespace may not ask for more than the default, which only overflows sooner.
    }
    return await listen(socket, part === 'route' ? routeReader(scope) : netfilterReader(), tell);
  } finally {
    socket.close();
  }
}
