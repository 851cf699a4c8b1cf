import { familyOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { podSpaces } from '../node/pod-spaces.ts';
import { clusterDnsAddresses } from '../node/services/core.ts';
import { serviceRules } from '../node/services/rules.ts';
import { bridgeCallPaths } from '../node/sysctl/key.ts';
import { hairpinFault } from '../path/attachment.ts';
import { linkNamed, podLabel, site } from '../path/space.ts';
import { firstOf, shortList } from '../text.ts';

const MAX_LISTED = 10;

/** The Service of each endpoint. It is `undefined` where the rules are too many to read for this. */
async function servicesByEndpoint(facts: Facts): Promise<Map<string, string> | undefined> {
  const { live } = await facts.get(serviceRules);
  if (live?.tables.some(({ chainNames }) => !chainNames)) return undefined;
  // The cluster DNS never asks itself, and IPVS routes what it translates.
  const dns = (await facts.get(clusterDnsAddresses)).map(({ address }) => address);
  const ports = live?.mode === 'ipvs' ? [] : (live?.ports ?? []).filter(({ address }) => !dns.includes(address));
  const pairs = ports.map(async (port) =>
    (await port.endpoints()).map(({ address }) => [address, port.name ?? port.address] as const),
  );
  return new Map((await Promise.all(pairs)).flat());
}

export const hairpin = defineCheck({
  id: 'pod.hairpin',
  title: 'A pod on a bridge can reach itself through its Service',
  about:
    'When a Service leads a pod back to itself, the packet must leave the bridge by the port that it came in by. ' +
    'The bridge allows that only in hairpin mode. Every other caller is fine, so the fault looks random. On a node ' +
    'with over 1,000 Service ports the endpoints are not read, and the finding is only info.',
  quietOn: [
    'a promiscuous bridge, which makes up for it on some kernels',
    'routed pod networks, and a bridge that does not call netfilter',
    'a pod that is the endpoint of no Service, or only of the cluster DNS',
  ],
  symptoms: [],
  async run(facts) {
    const pods = await facts.get(podSpaces);
    if (!pods.some(({ veth }) => veth?.port)) return skip('no pod is seen on a bridge');
    const node = await facts.get(site);
    const candidates = pods
      .filter(({ settled }) => settled)
      .map(async (pod) => {
        const fault = hairpinFault(node, pod);
        if (!fault) return [];
        const calls = await node.space.model.sysctl(bridgeCallPaths[familyOf(pod.addresses[0] ?? '')]);
        return calls === '1' || linkNamed(node.space, pod.veth?.master)?.bridge?.callsIptables ? [{ pod, fault }] : [];
      });
    const off = (await Promise.all(candidates)).flat();
    const services = off.length > 0 ? await servicesByEndpoint(facts) : undefined;
    const harmed = off.flatMap((it) => {
      const service = services ? it.pod.addresses.map((address) => services.get(address)).find(Boolean) : 'its own';
      return service === undefined ? [] : [{ ...it, service }];
    });
    const [first] = harmed;
    if (!first) return [];
    const { subject, summary, remedy } = first.fault;
    const all = (key: 'commands' | 'undo'): string[] => harmed.flatMap(({ fault }) => fault.remedy[key] ?? []);
    const names = shortList(
      harmed.map(({ pod }) => podLabel(pod)),
      3,
    );
    const problem: Problem = {
      subject,
      severity: services ? 'warning' : 'info',
      summary:
        harmed.length > 1
          ? `Hairpin is off on ${subject}, so these pods cannot reach themselves through a Service: ${names}`
          : summary,
      impact: firstOf(
        harmed.map(
          ({ pod, service }) => `pod ${podLabel(pod)} times out when a Service, such as ${service}, leads it to itself`,
        ),
        MAX_LISTED,
      ),
      evidence: harmed.slice(0, MAX_LISTED).flatMap(({ fault }) => fault.evidence),
      remedy: { text: remedy.text, commands: all('commands'), undo: all('undo') },
    };
    return [problem];
  },
});
