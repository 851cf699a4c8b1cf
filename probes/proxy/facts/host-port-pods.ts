import { canonical, isAddress } from '../../address.ts';
import { defineFact, type Facts } from '../../facts.ts';
import { links } from '../../node/basics.ts';
import { attachments, liveAttachments } from '../../node/cni/address-plan.ts';
import { knownPods, podName } from '../../node/pods/known.ts';
import { listedSandboxes } from '../../node/runtime.ts';
import type { HostPort } from './host-port-rules.ts';

/** A running pod, outside the host's network, that asks for ports of the node. */
export interface HostPortPod {
  /** `namespace/name` */
  name: string;
  sandbox?: string;
  ports: HostPort[];
  /** Empty where they are not known. */
  addresses: string[];
  /** What says that it asks for them. */
  source: string;
}

/** Whether a sandbox runs, by the runtime or else by its veth. No answer where neither tells. */
export const sandboxRuns = defineFact(async (_, facts): Promise<(id: string) => boolean | undefined> => {
  const [listed, results, live, all] = await Promise.all([
    facts.ifKnown(listedSandboxes),
    facts.ifKnown(attachments),
    facts.ifKnown(liveAttachments),
    facts.get(links),
  ]);
  const bridges = new Set(all.filter(({ kind }) => kind === 'bridge').map(({ name }) => name));
  return (id) => {
    const sandbox = listed?.find((it) => it.id === id);
    if (sandbox) return sandbox.ready;
    // podman's and nerdctl's containers use the same plugin, and the kubelet's runtime does not list them.
    const veths = results?.find((it) => it.sandbox === id)?.links.filter((name) => !bridges.has(name)) ?? [];
    if (veths.length > 0) return live?.some((it) => it.sandbox === id);
    return listed ? false : undefined;
  };
});

async function fromApi(facts: Facts): Promise<HostPortPod[] | undefined> {
  const { all, byApi, byRuntime } = await facts.get(knownPods);
  if (!byApi) return undefined;
  return all.flatMap(({ api, sandbox, network }) => {
    // The rules are written before any container starts. The API server can lag behind a sandbox that has stopped.
    if (!api || api.hostNetwork || api.deleting || (byRuntime && !sandbox?.ready)) return [];
    if (!api.containers.some(({ running }) => running)) return [];
    // The kubelet maps no port of an init container.
    const ports = api.containers
      .flatMap((container) => (container.init ? [] : container.ports))
      .flatMap(({ hostPort, protocol, hostIP = '' }) =>
        hostPort ? [{ port: hostPort, protocol, address: isAddress(hostIP) ? canonical(hostIP) : undefined }] : [],
      );
    // The API server can still show the address of an earlier sandbox.
    const addresses = (network?.ips ?? []).map(canonical);
    return [{ name: podName(api), sandbox: sandbox?.id, ports, addresses, source: 'API server' }];
  });
}

async function fromResults(facts: Facts): Promise<HostPortPod[]> {
  const runs = await facts.get(sandboxRuns);
  return (await facts.get(attachments)).flatMap(({ pod, sandbox, hostPorts, addresses }) =>
    pod !== undefined && runs(sandbox)
      ? [{ name: pod, sandbox, ports: hostPorts, addresses, source: '/var/lib/cni/results' }]
      : [],
  );
}

export const hostPortPods = defineFact(async (_, facts): Promise<HostPortPod[]> =>
  ((await fromApi(facts)) ?? (await fromResults(facts))).filter(({ ports }) => ports.length > 0),
);
