import { addressOf, canonical, isAddress } from '../../address.ts';
import { defineFact } from '../../facts.ts';
import type { ApiNode } from '../../host/api/objects.ts';
import type { TokenTimes } from '../../host/cni/kubeconfig.ts';
import { ownNode } from '../../node/cluster.ts';
import { configOf } from '../../node/cni/config-in-use.ts';
import { nodenameFileOf } from '../../node/cni/networks.ts';
import { otherNodes } from '../../node/pods/remotes.ts';

const PREFIX = 'projectcalico.org/';
export const MTU_FILE = '/var/lib/calico/mtu';

// Each of the next three is `Absent` unless Calico is in use, and `undefined` where its file does not exist.

export const calicoNodenameFile = defineFact(async (host, facts) =>
  host.text(nodenameFileOf((await configOf(facts, 'Calico')).plugin), 'oneValue'),
);

export const calicoMtuFile = defineFact(async (host, facts) => {
  await configOf(facts, 'Calico');
  const text = (await host.text(MTU_FILE))?.replace(/^[ \t\r\n]+|[ \t\r\n]+$/g, '');
  return text === undefined ? undefined : { text, mtu: /^[+-]?\d+$/.test(text) ? Number(text) : undefined };
});

export const calicoToken = defineFact(
  async (host, facts): Promise<(TokenTimes & { writtenAt: number }) | undefined> => {
    const path = (await configOf(facts, 'Calico')).plugin.calico?.kubeconfig;
    if (path === undefined) return undefined;
    const [token, status] = await Promise.all([host.kubeconfigTokenExpiry(path), host.status(path)]);
    return token && status && { ...token, writtenAt: status.modifiedAt };
  },
);

/** An address that calico-node has noted on a Node, under `projectcalico.org/`. */
export function annotated(node: ApiNode | undefined, key: string): string | undefined {
  const address = addressOf(node?.annotations[PREFIX + key] ?? '');
  return isAddress(address) ? canonical(address) : undefined;
}

/** For each annotation whose address another node has too, that node. The page of nodes is old, so it is asked again. */
export const calicoTwins = defineFact(async (host, facts): Promise<Map<string, string>> => {
  const [own, others] = await Promise.all([facts.ifKnown(ownNode), otherNodes(facts)]);
  const twins = new Map<string, string>();
  for (const key of Object.keys(own?.annotations ?? {}).map((name) => name.replace(PREFIX, ''))) {
    const address = annotated(own, key);
    const twin = address === undefined ? undefined : others.find((node) => annotated(node, key) === address);
    if (twin && annotated(await host.apiNode(twin.name), key) === address) twins.set(key, twin.name);
  }
  return twins;
});
