import type { SetElement } from '../../packet/packet.ts';
import type { Table } from '../../packet/rule.ts';
import { clusterCidrIn, type NodePort, type ServicePort, type ServiceSet, targetsOf } from './set.ts';
import { nftablesTables } from './tables.ts';

function portOf(table: Table, map: string, { keyParts, valueText = '', comment }: SetElement): ServicePort[] {
  const [address, protocol, port] = keyParts;
  const hasEndpoints = map === 'service-ips';
  // Other addresses of a Service go to its `external-` chain.
  const [, chain, name] = /^(?:goto|jump) ((?:service|local)-\w+-([^/]+\/[^/]+).*)$/.exec(valueText) ?? [];
  if (address === undefined || protocol === undefined || (hasEndpoints && chain === undefined)) return [];
  return [
    {
      name: name ?? comment?.replace(/:.*/, ''),
      portName: chain?.split('/')[3] || /:([\w-]+)/.exec(comment ?? '')?.[1],
      address,
      port: Number(port),
      protocol,
      hasEndpoints,
      onlyElsewhere: valueText === 'drop',
      evidence: {
        source: `nftables ${table.family} kube-proxy map ${map}`,
        text: `${keyParts.join(' . ')} : ${valueText}`,
      },
      endpoints: () => targetsOf(table, chain === undefined ? [] : [chain]),
      clusterCidr: () => clusterCidrIn(table, chain),
    },
  ];
}

export async function nftablesServices(all: Table[]): Promise<ServiceSet | undefined> {
  const tables = nftablesTables(all, 'kube-proxy');
  if (tables.length === 0) return undefined;
  async function fromMaps<T>(maps: string[], read: (table: Table, map: string, it: SetElement) => T[]): Promise<T[]> {
    const lists = tables.flatMap((table) =>
      maps.map(async (map) => ((await table.elements(map)) ?? []).flatMap((element) => read(table, map, element))),
    );
    return (await Promise.all(lists)).flat();
  }
  return {
    mode: 'nftables',
    store: 'nftables',
    tables,
    ports: await fromMaps(['service-ips', 'no-endpoint-services'], portOf),
    nodePorts: () =>
      fromMaps(
        ['service-nodeports', 'no-endpoint-nodeports'],
        (_table, map, { keyParts: [protocol, port] }): NodePort[] =>
          protocol === undefined
            ? []
            : [{ protocol, port: Number(port), ...(map !== 'service-nodeports' && { refused: true }) }],
      ),
  };
}
