import { withPort } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { deleteCommand, restoreCommands, ruleEvidence } from '../flows/remedy/rule-commands.ts';
import { apiServerAddresses, clusterDnsAddresses, samePort } from '../node/services/core.ts';
import { reportedMode } from '../node/services/kube-proxy.ts';
import { serviceProxy } from '../node/services/proxy.ts';
import { hintedStores, serviceRules } from '../node/services/rules.ts';
import type { ServicePort, ServiceSet } from '../node/services/set.ts';
import { jumpsInto, ruleTables } from '../node/services/tables.ts';
import type { Rule, Store } from '../packet/rule.ts';

interface Writer {
  name: string;
  chains: RegExp;
  /** How to make it write to `store`. */
  pin(store: Store): string;
  /** It only accepts and masquerades, which works from either backend until something there drops. */
  harmless?: boolean;
}

const restart = (name: string) => (store: Store) =>
  `Restart ${name} on this node so that it detects ${store}, or give it an image that uses ${store}`;

const writers: Writer[] = [
  {
    name: 'Calico',
    chains: /^cali-/,
    pin: (store) => `Set FELIX_IPTABLESBACKEND=${store === 'iptables-legacy' ? 'Legacy' : 'NFT'} on calico-node`,
  },
  { name: 'kube-router', chains: /^KUBE-ROUTER-/, pin: restart('kube-router') },
  { name: 'Weave', chains: /^WEAVE/, pin: restart('Weave (IPTABLES_BACKEND chooses)') },
  { name: 'Cilium', chains: /^CILIUM_/, pin: restart('Cilium') },
  { name: 'flannel', chains: /^FLANNEL-/, pin: restart('flannel'), harmless: true },
];

async function hooksOf(facts: Facts, store: Store | undefined, chains: RegExp): Promise<Rule[]> {
  const tables = (await facts.get(ruleTables)).filter((table) => table.store === store);
  return (await Promise.all(tables.map((table) => jumpsInto(table, chains)))).flat();
}

async function splitWriter(facts: Facts, writer: Writer, store: Store): Promise<Problem[]> {
  const other = store === 'iptables-nft' ? 'iptables-legacy' : 'iptables-nft';
  const [astray] = await hooksOf(facts, other, writer.chains);
  if (!astray) return [];
  const [beside] = await hooksOf(facts, store, writer.chains);
  const [proxy] = await hooksOf(facts, store, /^KUBE-SERVICES$/);
  return [
    {
      subject: `${writer.name} in ${other}`,
      severity: writer.harmless ? 'info' : 'warning',
      summary: beside
        ? `${writer.name} has rules in both iptables-legacy and iptables-nft, and keeps only one copy up to date`
        : `${writer.name} writes its rules to ${other}, and kube-proxy to ${store}`,
      impact: [
        'a packet must pass both backends, in no set order: what one accepts, the other can drop or leave untranslated',
        "each backend's rules are hidden from the other's iptables command",
      ],
      evidence: [astray, beside, proxy].filter((rule) => rule !== undefined).map(ruleEvidence),
      remedy: { text: `${writer.pin(store)}. Then reboot the node, which clears what is left in ${other}.` },
    },
  ];
}

async function targets(port: ServicePort | undefined): Promise<string> {
  return ((await port?.endpoints()) ?? [])
    .map((it) => withPort(it.address, it.port ?? 0))
    .sort()
    .join(', ');
}

/** Where the two sets send the API or DNS Service to different endpoints. */
async function disagreements(facts: Facts, live: ServiceSet, old: ServiceSet): Promise<string[]> {
  const services = [...(await facts.get(apiServerAddresses)), ...(await facts.get(clusterDnsAddresses))];
  const lines = services.map(async (service) => {
    const [now, then] = await Promise.all(
      [live, old].map(({ ports }) => targets(ports.find((it) => samePort(it, service)))),
    );
    const target = `${withPort(service.address, service.port)}/${service.protocol}`;
    return then && now !== then
      ? [`${target} goes to ${then} by one copy, and to ${now || 'nothing'} by the other`]
      : [];
  });
  return (await Promise.all(lines)).flat();
}

async function secondCopy(facts: Facts, live: ServiceSet, old: ServiceSet): Promise<Problem[]> {
  if (old.mode !== 'iptables' || !old.ports.some(({ hasEndpoints }) => hasEndpoints)) return [];
  const jumps = await hooksOf(facts, old.store, /^KUBE-(EXTERNAL-)?SERVICES$/);
  const differences = await disagreements(facts, live, old);
  const sameMode = live.mode === 'iptables';
  if (!jumps.some(({ table }) => table === 'nat') || (!sameMode && differences.length === 0)) return [];

  const hinted = await facts.get(hintedStores);
  const known = sameMode
    ? hinted.length === 1 && hinted[0] === live.store
    : (await facts.ifKnown(reportedMode)) === live.mode;
  const [liveName, oldName] = [live.store ?? 'IPVS', old.store ?? 'IPVS'];
  return [
    {
      subject: `kube-proxy in ${[liveName, oldName].sort().join(' and ')}`,
      severity: 'warning',
      summary: `kube-proxy's Service rules are in both ${liveName} and ${oldName}, and only one copy is kept up to date`,
      impact: [
        ...differences,
        'whichever copy the kernel consults first wins, so Services can go to pods that are gone',
      ],
      evidence: [...live.ports.slice(0, 1).map(({ evidence }) => evidence), ...jumps.map(ruleEvidence)],
      remedy: known
        ? {
            text: `kube-proxy uses ${liveName}. Remove the jumps to the old copy in ${oldName}; a reboot clears the rest.`,
            commands: jumps.map(deleteCommand),
            undo: restoreCommands(jumps),
          }
        : { text: 'Nothing here tells which copy is the old one. Reboot the node, which leaves only the one in use.' },
    },
  ];
}

export const splitBackends = defineCheck({
  id: 'proxy.split-backends',
  title: 'kube-proxy and the pod network write to the same iptables backend',
  about:
    'The kernel applies the rules of iptables-legacy and iptables-nft alike, but each tool shows only its own, and ' +
    "each program guesses which to use. This check looks for a pod network's chains hooked into the backend that " +
    'kube-proxy does not use, and for an old copy of the Service rules that packets still reach.',
  quietOn: [
    'empty legacy tables, and the warning that they cause',
    "Docker's or the host's own rules in the other backend",
    'chains that nothing jumps to',
    'kube-proxy in nftables mode beside rules in iptables',
  ],
  symptoms: [
    'iptables-legacy tables present, use iptables-legacy to see them',
    'iptables-legacy tables present',
    'is incompatible, use … tool',
  ],
  async run(facts) {
    const [proxy, { live, others }] = await Promise.all([facts.get(serviceProxy), facts.get(serviceRules)]);
    if (proxy.kind !== 'kube-proxy' || !live) return skip('kube-proxy has no rules here');
    const copies = (await Promise.all(others.map((old) => secondCopy(facts, live, old)))).flat();
    const { store } = proxy;
    if (store === undefined || store === 'nftables') return copies;
    const split = (await Promise.all(writers.map((writer) => splitWriter(facts, writer, store)))).flat();
    return [...copies, ...split];
  },
});
