import type { Area, Gauge } from '../check.ts';
import { medianSeconds } from '../flows/probed/probe.ts';
import { flowStatuses } from '../flows/standing.ts';
import { apiServer } from './api-server.ts';
import { probeSeries } from './facts/readings.ts';
import { flowStandings } from './facts/standings.ts';
import { loopback } from './loopback.ts';
import { nextHop } from './next-hop.ts';
import { packetSize } from './packet-size.ts';
import { peers } from './peers.ts';

export { flowStandings };

const success: Gauge = {
  name: 'nodenet_probe_success_ratio',
  help: "The share of the last cycle's probes that were answered.",
  labels: ['from', 'to'],
  read: async (facts) =>
    (await facts.get(probeSeries)).map(({ labels, tries }) => ({
      labels,
      value: tries.filter(({ answered }) => answered).length / tries.length,
    })),
};

const duration: Gauge = {
  name: 'nodenet_probe_duration_seconds',
  help: "The median time of the last cycle's probes that were answered.",
  labels: ['from', 'to'],
  read: async (facts) =>
    (await facts.get(probeSeries)).flatMap(({ labels, tries }) => {
      const value = labels.to === 'full-size' ? undefined : medianSeconds(tries);
      return value === undefined ? [] : [{ labels, value }];
    }),
};

const flows: Gauge = {
  name: 'nodenet_flows',
  help: "How many of the node's needed flows are proven, only traced, failing or unknown.",
  labels: ['status'],
  async read(facts) {
    const all = await facts.get(flowStandings);
    if (all.length === 0) return [];
    return flowStatuses.map((status) => ({
      labels: { status },
      value: all.filter((it) => it.status === status).length,
    }));
  },
};

export const traffic: Area = {
  checks: [apiServer, peers, packetSize, nextHop, loopback],
  gauges: [success, duration, flows],
};
