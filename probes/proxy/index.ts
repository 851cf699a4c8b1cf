import { withPort } from '../address.ts';
import type { Area } from '../check.ts';
import { apiServerAddresses, clusterDnsAddresses } from '../node/services/core.ts';
import { serviceProxy } from '../node/services/proxy.ts';
import { serviceRules } from '../node/services/rules.ts';
import { damagedRules } from './damaged-rules.ts';
import { duplicateRules } from './duplicate-rules.ts';
import { flushOnReload } from './flush-on-reload.ts';
import { ipvsMasquerade } from './ipvs-masquerade.ts';
import { missingHostPort } from './missing-host-port.ts';
import { noEndpoints } from './no-endpoints.ts';
import { splitBackends } from './split-backends.ts';
import { staleEndpoints } from './stale-endpoints.ts';
import { staleHostPort } from './stale-host-port.ts';
import { strictArp } from './strict-arp.ts';
import { sync } from './sync.ts';
import { takenHostPort } from './taken-host-port.ts';
import { untranslated } from './untranslated.ts';

export const proxy: Area = {
  checks: [
    sync,
    untranslated,
    damagedRules,
    ipvsMasquerade,
    strictArp,
    staleEndpoints,
    noEndpoints,
    splitBackends,
    duplicateRules,
    missingHostPort,
    staleHostPort,
    takenHostPort,
    flushOnReload,
  ],
  gauges: [
    {
      name: 'nodenet_service_ports',
      help: 'Ports of ClusterIPs that kube-proxy has on this node. A node that differs from the others is out of date.',
      async read(facts) {
        const { live } = await facts.get(serviceRules);
        return live ? [{ value: live.ports.length }] : [];
      },
    },
  ],
  outlines: [
    {
      name: 'services',
      async lines(facts) {
        const services = [...(await facts.get(apiServerAddresses)), ...(await facts.get(clusterDnsAddresses))];
        return [
          ...Object.entries(await facts.get(serviceProxy)).map(([key, value]) => `proxy ${key}: ${String(value)}`),
          ...services.map(
            ({ address, port, protocol, inRules }) => `${withPort(address, port)}/${protocol}: ${inRules}`,
          ),
        ];
      },
    },
  ],
};
