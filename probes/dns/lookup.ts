import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import { dnsProbes, type Resolution } from '../flows/probed/dns.ts';
import { mayEnforcePolicy, podProbeLimit } from '../flows/probed/origins.ts';
import { arrives, isPrompt, medianSeconds, originName, type Probe } from '../flows/probed/probe.ts';
import { problemOf, type Symptom } from '../path/probed.ts';
import { type Blame, blameOf, isOnThisNode } from './facts/blame.ts';

const suspects = [
  'dns.cluster-address',
  'dns.dnsmasq-upstream',
  'proxy.untranslated',
  'proxy.damaged-rules',
  'proxy.no-endpoints',
  'proxy.stale-endpoints',
  'pod.peer-routes',
  'route.flannel-link',
  'route.flannel-peers',
  'sysctl.bridge-netfilter',
];

const blamed = {
  server: 'the server, not the way to it',
  way: 'the way to it, not the server',
  port: 'something on the way picks out lookups',
};

const isSilent = ({ tries }: Probe): boolean =>
  tries.every(({ outcome }) => outcome === 'timeout' || outcome === 'unreachable');

/** Completes "The DNS pod …". */
function conductOf({ health, tries }: Probe): string {
  const failed = tries.filter(({ answered }) => !answered);
  if (health === 'dead') return 'answers no lookup';
  if (health === 'lossy' || tries.every((it) => isPrompt(it) || !it.answered))
    return `fails about ${Math.max(1, Math.round((10 * failed.length) / tries.length)) * 10}% of lookups`;
  return `takes about ${Math.round((medianSeconds(tries.filter((it) => !isPrompt(it))) ?? 0) * 10) * 100} ms to answer`;
}

function adviceOf({ name, outside, main }: Resolution, [blame]: Blame[]): string {
  const outcomes = (blame?.endpoint ?? main).tries.map(({ outcome }) => outcome);
  if (outside)
    return `Cluster names resolve, so look at the servers that the DNS pods forward to, and at the way from their nodes to those. See also that ${name} is spelled right in the config.`;
  if (outcomes.includes('no such name'))
    return `The server does not know ${name} See that the kubelet's clusterDomain is the zone that it serves.`;
  if (!blame)
    return 'Look at what lies between the Service and its pods: kube-proxy or what replaces it, conntrack, and a DNS cache on the node.';
  const { endpoint, fault } = blame;
  if (fault === 'way')
    return `Other packets to ${endpoint.address} fare no better, so the server is not the cause. Read the findings of its node, and look at the network between.`;
  if (fault === 'port')
    return `Look for a rule or a security group that picks out UDP, or port 53, on the way to ${endpoint.address}. Read the findings of its node.`;
  const server = `Read the log of ${endpoint.name}, see whether it is short of CPU, and delete it if it hangs.`;
  return fault === 'server'
    ? `${server} If it is well, something on the way picks out UDP port 53.`
    : `${server} If it is well, look at the way to it.`;
}

/** Silence from another node's pod may be its NetworkPolicy, and so may that of a pod whose own policy cannot be read. */
async function mayBePolicy(facts: Facts, { main, others, endpoints }: Resolution, blames: Blame[]): Promise<boolean> {
  // A policy picks pods by their labels, so it treats all the DNS pods alike. Only a pod's own node is always let in.
  if (main.from.kind === 'pod' && endpoints.some(({ health }) => health === 'works')) return false;
  if (!isSilent(main) && main.health === 'dead') return false;
  if (!(await mayEnforcePolicy(facts)) || main.traced?.status === 'fails') return false;
  if (main.from.kind === 'pod' && main.traced === undefined && !arrives(main) && others.some(arrives)) return true;
  if (blames.length === 0) return !arrives(main) && !(await isOnThisNode(facts, main.address));
  return blames.every(({ endpoint, local, fault }) => !arrives(endpoint) && !local && fault !== 'server');
}

async function symptomOf(facts: Facts, resolution: Resolution): Promise<Symptom> {
  const { name, outside, main, others, endpoints, settling, unrepeated } = resolution;
  const bad = endpoints.filter(({ health, excuse }) => health !== 'works' && !excuse);
  const blames = await Promise.all(bad.map((endpoint) => blameOf(facts, endpoint)));
  const policy = !outside && (await mayBePolicy(facts, resolution, blames));
  const dead = !arrives(main);
  // A broken node makes the healthy ones lose lookups, and reports that itself.
  const theirs = !dead && blames.length > 0 && blames.every(({ peer }) => peer?.theirs);
  // With no sign of a DNS server at that address, dns.cluster-address is the one to judge it.
  const unheardOf =
    isSilent(main) &&
    main.service === undefined &&
    endpoints.length === 0 &&
    !(await isOnThisNode(facts, main.address));

  const places = blames.map(({ endpoint, fault }) => {
    const where = fault && !outside ? ` (${blamed[fault]})` : '';
    return `${endpoint.name} ${conductOf(endpoint)}${where}`;
  });
  const what = outside ? `Lookups of ${name.slice(0, -1)}` : 'Lookups';
  const fate = dead ? 'fail' : main.tries.every(({ answered }) => answered) ? 'are slow' : 'fail some of the time';
  const why = places.length > 0 ? places.slice(0, 2).join(', and ') : `it ${conductOf(main)}`;
  const excuse = main.excuse ?? (policy ? 'NetworkPolicy may admit only some callers' : undefined);
  return {
    subject: outside ? `name ${name}` : 'cluster DNS',
    summary:
      excuse === undefined
        ? `${what} at the cluster DNS ${main.address} ${fate}: ${why}`
        : `The cluster DNS ${main.address} does not always answer ${originName(main.from)}, which proves nothing of other pods, since ${excuse}`,
    impact:
      excuse === undefined
        ? [`lookups in this node's pods ${dead ? 'fail' : 'are slow or fail some of the time'}`]
        : [],
    failing: bad.find(({ traced }) => traced?.status === 'fails') ?? (dead ? main : (bad[0] ?? main)),
    probes: [main, ...others, ...endpoints.flatMap((it) => [it, it.control ?? [], it.overTcp ?? []].flat())],
    towards: blames.find(({ fault, local }) => !local && (fault === 'way' || fault === 'port'))?.endpoint.nodeName,
    advice:
      excuse === undefined
        ? adviceOf(resolution, blames)
        : 'Nothing needs changing if pods resolve names. Try a lookup in one.',
    quiet: excuse !== undefined || theirs || unheardOf || unrepeated || (settling && bad.length === 0),
    suspects: blames.some(({ fault }) => fault === 'way') ? [...suspects, 'traffic.peers'] : suspects,
  };
}

/** Pods in the host's network ask from the node, whose packets can be lost where those of other pods are not. */
async function ofNodeAlone(facts: Facts, { main, others }: Resolution): Promise<Symptom[]> {
  const failing = others.find((it) => it.from.kind === 'node' && !arrives(it) && !it.excuse);
  if (!failing || (await mayEnforcePolicy(facts))) return [];
  return [
    {
      subject: 'cluster DNS',
      summary: `The cluster DNS ${main.address} answers this node's pods, and not the node itself`,
      impact: ["pods in the host's network cannot resolve cluster names"],
      failing,
      probes: [failing, main],
      advice:
        "Look at what only the node's own packets meet: the Service rules of OUTPUT, masquerading, and the tunnel's checksum offload.",
      suspects,
    },
  ];
}

export const lookup = defineCheck({
  id: 'dns.lookup',
  title: 'The cluster DNS answers every lookup in good time',
  about:
    "The agent asks the kubelet's cluster DNS address, and the DNS pods directly, for the `kubernetes` Service and for " +
    "the config's `lookups`: from the probe pod, or else from the node. After one lost or late answer it asks thirty " +
    'times more. It also calls a closed port of a DNS pod that fails, and asks a silent one over TCP, which tells the server from the way to it. ' +
    'Lookups that are lost at another node which is down or broken are info, unless all are.',
  quietOn: [
    'An IPv6 cluster, where the name has no IPv4 address',
    "A cloud's metadata address, which is never dialled",
    'NetworkPolicy that admits only pods to the DNS pods, or denies the probe pod',
    'A DNS pod that a rolling update has just replaced',
    'One lost or late answer',
  ],
  symptoms: [
    'connection timed out; no servers could be reached',
    'no servers could be reached',
    'lookup … on …:53: …i/o timeout',
    'lookup kubernetes.default… on …:53: no such host',
    'Temporary failure in name resolution',
    'Could not resolve host',
  ],
  async run(facts) {
    const all = await facts.get(dnsProbes);
    const [first] = all;
    if (!first)
      return skip('no lookup was sent: nodenet never dials a cloud metadata address, and a snapshot may hold none');
    const inside = all.filter(({ outside }) => !outside).find(({ harmed }) => harmed);
    // Where cluster names fail, outside ones add nothing.
    const failing = inside ? [inside] : all.filter(({ harmed }) => harmed);
    const symptoms = await Promise.all(failing.map((it) => symptomOf(facts, it)));
    if (!inside) symptoms.push(...(await ofNodeAlone(facts, first)));
    const excused = first.others.flatMap(({ from, excuse }) =>
      excuse ? `the probe from ${originName(from)} proves nothing, because ${excuse}` : [],
    );
    const answer = inside ? 'see the findings' : `the cluster DNS answers ${originName(first.main.from)}`;
    return {
      problems: await Promise.all(symptoms.map((symptom) => problemOf(facts, symptom))),
      passed: [answer, ...excused, ...(await podProbeLimit(facts))].join('; '),
    };
  },
});
