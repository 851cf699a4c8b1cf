import { families, familyOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import { defineFact, type Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import type { Blockage } from '../flows/flow.ts';
import { describeBlockage } from '../flows/impact.ts';
import { blockagesOf, tracedFlows } from '../flows/traced.ts';
import { isRecent } from '../node/age.ts';
import { kubeletRuns } from '../node/cni/agents.ts';
import { networks } from '../node/cni/networks.ts';
import { packetModel } from '../node/packet-model.ts';
import { podNetwork } from '../node/pods/network.ts';
import { apiServerAddresses, clusterDnsAddresses } from '../node/services/core.ts';
import { serviceProxy } from '../node/services/proxy.ts';
import { isNoEndpointsRule } from '../node/services/refusals.ts';
import { restartRemedy } from '../node/services/restart.ts';
import { serviceRules } from '../node/services/rules.ts';
import { jumpsInto } from '../node/services/tables.ts';
import { chainLabel, nftFamilyOf, toolOf } from '../packet/rule.ts';
import type { Step } from '../packet/trace/branch.ts';
import { sh } from '../shell.ts';
import { ruleFlushers } from './facts/rule-flushers.ts';

type Diagnosis = Pick<Problem, 'subject' | 'evidence' | 'remedy' | 'explainedBy'> & {
  /** Completed by ", which stops pods from …". */
  fault: string;
  severity?: Problem['severity'];
};

/** The families in which kube-proxy's table has its rules, though it is not among the tables that packets meet. */
const dormantTables = defineFact(async (host, facts): Promise<string[]> => {
  const model = await facts.get(packetModel);
  const found = families.map(async (family) => {
    if ((await model.tables(family)).some(({ table }) => table === 'kube-proxy')) return [];
    return (await host.nftChain(nftFamilyOf(family), 'kube-proxy', 'services')) ? [nftFamilyOf(family)] : [];
  });
  return (await Promise.all(found)).flat();
});

function dormant(tables: string[]): Diagnosis {
  const adding = (flags: string): string[] =>
    tables.map((family) => sh`nft ${`add table ${family} kube-proxy${flags}`}`);
  return {
    subject: 'Service rules',
    fault: "kube-proxy's nftables table is dormant",
    evidence: tables.map((family) => ({ source: `table ${family} kube-proxy`, text: 'flags dormant' })),
    remedy: {
      text: 'Wake the table, and find what set that flag.',
      commands: adding(''),
      undo: adding(' { flags dormant; }'),
    },
  };
}

async function noRules(facts: Facts, certain: boolean): Promise<Diagnosis> {
  const asleep = (await facts.ifKnown(dormantTables)) ?? [];
  if (asleep.length > 0) return dormant(asleep);
  const flushers = (await facts.ifKnown(ruleFlushers)) ?? [];
  const remedy = await restartRemedy(facts);
  return {
    subject: 'Service rules',
    fault: `${certain ? "kube-proxy's Service rules are gone from" : 'No Service rules are seen on'} this node`,
    severity: certain ? undefined : 'info',
    evidence: [
      { source: 'iptables and nftables', text: 'no rule or map translates any ClusterIP' },
      ...flushers.map(({ evidence }) => evidence),
    ],
    remedy: { ...remedy, text: `${remedy.text} If a firewall reload wiped the rules, make it spare them.` },
    explainedBy: [{ check: 'proxy.sync' }],
  };
}

async function noRuleFor(facts: Facts, { cause }: Blockage): Promise<Diagnosis> {
  const others = (await (await facts.get(serviceRules)).at(cause.destination)).map(({ evidence }) => evidence);
  const remedy = await restartRemedy(facts);
  const what = others.length > 0 ? `that port of ${cause.destination}` : cause.destination;
  return {
    subject: cause.destination,
    fault: `kube-proxy has no Service rule for ${what}`,
    evidence: [{ source: cause.source, text: cause.text }, ...others],
    remedy: { ...remedy, text: `See whether a Service has that address and port. If one has: ${remedy.text}` },
    explainedBy: [{ check: 'dns.cluster-address' }, { check: 'proxy.damaged-rules' }, { check: 'proxy.sync' }],
  };
}

/** A RETURN in any other chain only goes back to its caller, from where the packet can still reach the Service rules. */
function skipsServices({ rule, stage, depth }: Step): boolean {
  if (rule?.untracks) return true;
  if (rule?.table !== 'nat' || (stage !== 'prerouting' && stage !== 'output')) return false;
  const endsServices = depth === 0 || /^KUBE-(SERVICES$|SV[CL]-|SEP-)/.test(rule.chain);
  return rule.target === 'ACCEPT' || (rule.target === 'RETURN' && endsServices);
}

/** The rules are there, so the packet did not get to them. */
async function bypassed(facts: Facts, { cause, failures }: Blockage): Promise<Diagnosis> {
  const { live } = await facts.get(serviceRules);
  const table = live?.tables.find(({ family }) => family === nftFamilyOf(familyOf(cause.destination)));
  const hooked = table && live?.mode === 'iptables' ? await jumpsInto(table, /^KUBE-SERVICES$/) : undefined;
  const lost = ['PREROUTING', 'OUTPUT'].filter((chain) => hooked?.every((rule) => rule.chain !== chain));
  if (table && lost.length > 0) {
    const jump = ['-m', 'comment', '--comment', 'kubernetes service portals', '-j', 'KUBE-SERVICES'];
    const edit = (verb: string): string[] =>
      lost.map((chain) => sh`${toolOf(table)} -w -t nat ${verb} ${chain} ${jump}`);
    return {
      subject: `${toolOf(table)} jump to KUBE-SERVICES`,
      fault: `The jump to kube-proxy's Service rules is gone from nat/${lost.join(' and ')}`,
      evidence: lost.map((chain) => ({
        source: chainLabel({ ...table, chain }),
        text: 'no rule jumps to KUBE-SERVICES',
      })),
      remedy: {
        text: 'Put the jump back, or restart kube-proxy, which can take an hour to notice by itself.',
        commands: edit('-I'),
        undo: edit('-D'),
      },
    };
  }
  const skipping = failures.flatMap(({ request }) => request.steps).find(skipsServices);
  if (skipping) {
    return {
      subject: skipping.text,
      fault: "A rule takes packets past kube-proxy's Service rules",
      evidence: [{ source: skipping.source, text: skipping.text }],
      remedy: { text: 'Narrow that rule so that it leaves out the range of the ClusterIPs. NAT needs them tracked.' },
    };
  }
  return {
    subject: 'Service rules',
    fault: "kube-proxy's Service rules are incomplete on this node",
    evidence: [{ source: cause.source, text: cause.text }],
    remedy: await restartRemedy(facts),
    explainedBy: [{ check: 'proxy.damaged-rules' }, { check: 'proxy.sync' }],
  };
}

async function diagnose(facts: Facts, blockage: Blockage): Promise<Diagnosis | undefined> {
  const [rules, proxy] = await Promise.all([facts.get(serviceRules), facts.get(serviceProxy)]);
  const services = [...(await facts.get(apiServerAddresses)), ...(await facts.get(clusterDnsAddresses))];
  const { destination, kind } = blockage.cause;
  if (rules.live?.ports.some(({ hasEndpoints }) => hasEndpoints)) {
    const ports = await rules.at(destination);
    const own = ports.filter(({ port, protocol }) =>
      blockage.failures.some(({ flow }) => port === flow.port && protocol === flow.protocol),
    );
    // A Service with no endpoints has nothing to be translated to, even where a rule accepts the packet before it is refused.
    if (own.length > 0) return own.some(({ hasEndpoints }) => hasEndpoints) ? bypassed(facts, blockage) : undefined;
    // The kubelet may name a resolver that is no Service, and then the packet is right to leave as it is.
    const named = services.some(({ address, origins }) => address === destination && origins[0] !== 'kubelet');
    return named || kind === 'proxy' ? noRuleFor(facts, blockage) : undefined;
  }
  if (proxy.kind === 'kube-proxy') return noRules(facts, true);
  // With no trace of kube-proxy, something that nodenet does not know may serve Services.
  const cni = (await facts.ifKnown(podNetwork))?.cni;
  const known = cni === 'canal' || networks.some(({ name }) => name === cni);
  if (services.some(({ origins }) => origins[0] !== 'kubelet')) return noRules(facts, known);
  return (await facts.get(kubeletRuns)) ? noRules(facts, false) : undefined;
}

export const untranslated = defineCheck({
  id: 'proxy.untranslated',
  title: 'Packets to a ClusterIP are translated to an endpoint',
  about:
    "A ClusterIP exists only in kube-proxy's rules, or in IPVS. Without them a packet leaves the node as it is, and is lost. " +
    "This check reports the traced flows that end so, and tells why: the rules are gone, as after a firewall's " +
    'reload; the jump to them is gone; a NOTRACK or an earlier NAT rule takes the packet past them; or no Service ' +
    'has that address.',
  quietOn: [
    'eBPF or OVS in place of Service rules',
    'NodeLocal DNS, or a cluster DNS address that is no Service',
    'the first two minutes after boot',
  ],
  symptoms: ['dial tcp ….1:443: i/o timeout', 'dial tcp ….1:443: connect: network is unreachable'],
  async run(facts) {
    const traced = await facts.get(tracedFlows);
    const refused = blockagesOf(traced, 'proxy').filter(({ cause }) => cause.rule && !isNoEndpointsRule(cause.rule));
    const blockages = [...blockagesOf(traced, 'untranslated'), ...refused];
    if (blockages.length > 0 && (await isRecent(facts))) return skip('the node has only just started');

    const causes = new Map<string, { diagnosis: Diagnosis; failures: Blockage['failures'] }>();
    for (const blockage of blockages) {
      const diagnosis = await diagnose(facts, blockage);
      if (!diagnosis) continue;
      const failures = [...(causes.get(diagnosis.subject)?.failures ?? []), ...blockage.failures];
      causes.set(diagnosis.subject, { diagnosis, failures });
    }
    return [...causes.values()].map(({ diagnosis: { fault, severity, ...rest }, failures }) => {
      const { harm, ...described } = describeBlockage(failures);
      const effect = severity === 'info' ? 'which may stop' : 'which stops';
      return {
        ...described,
        ...rest,
        severity: severity ?? described.severity,
        summary: `${fault}, ${effect} ${harm}`,
      };
    });
  },
});
