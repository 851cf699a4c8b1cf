import type { Area, Gauge, Outline } from '../check.ts';
import { distribution } from '../node/installation.ts';
import { kubeletSettings } from '../node/kubelet/settings.ts';
import { apiServer } from './api-server.ts';
import { clientCertificate } from './client-certificate.ts';
import { config } from './config.ts';
import * as inUse from './facts/certificates.ts';
import { selfProbe } from './facts/endpoint.ts';
import { nodeIp } from './node-ip.ts';
import { peers } from './peers.ts';
import { pendingCertificate } from './pending-certificate.ts';
import { port } from './port.ts';
import { servingCertificate } from './serving-certificate.ts';

const connectTime: Gauge = {
  name: 'nodenet_kubelet_connect_seconds',
  help: "How long a connection from the node to its own kubelet's port takes.",
  async read(facts) {
    const value = (await facts.get(selfProbe))?.connectSeconds;
    return value === undefined ? [] : [{ value }];
  },
};

const certificateExpiry: Gauge = {
  name: 'nodenet_kubelet_certificate_expiry_timestamp_seconds',
  help: "When the kubelet's serving or client certificate expires.",
  labels: ['kind'],
  async read(facts) {
    const kinds = {
      serving: await facts.ifKnown(inUse.servingCertificate),
      client: await facts.ifKnown(inUse.clientCertificate),
    };
    return Object.entries(kinds).flatMap(([kind, found]) =>
      found?.certificate ? [{ labels: { kind }, value: found.certificate.notAfter / 1000 }] : [],
    );
  },
};

const settings: Outline = {
  name: 'kubelet',
  async lines(facts) {
    const kubelet = await facts.get(kubeletSettings);
    const names = ['port', 'clusterDns', 'clusterDomain', 'resolvConf', 'serverTlsBootstrap', 'maxPods'] as const;
    return [
      `distribution: ${(await facts.get(distribution)).name}`,
      `running: ${kubelet.process ? 'yes' : 'no'}`,
      `address: ${kubelet.nodeIps.includes(kubelet.address.value) ? "the node's" : kubelet.address.value}`,
      ...names.map((name) => `${name}: ${String(kubelet[name].value)}`),
    ];
  },
};

export const kubelet: Area = {
  checks: [config, port, apiServer, nodeIp, clientCertificate, pendingCertificate, servingCertificate, peers],
  gauges: [connectTime, certificateExpiry],
  outlines: [settings],
};
