// What is already on the machine, and will be in a node's way.
import { contains, familyOf, isAddress, networkOf, overlaps, prefixOf } from '../address.ts';
import type { Outcome } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import type { Host } from '../host/host.ts';
import { hostProcesses, links, listeners } from '../node/basics.ts';
import { networkOfConfig, networks } from '../node/cni/networks.ts';
import { firstExisting } from '../node/installation.ts';
import { packetModel } from '../node/packet-model.ts';
import { isOwnEnd } from '../node/resolv-conf.ts';
import { routeText } from '../packet/route/text.ts';
import { tableLabel } from '../packet/rule.ts';
import { sh } from '../shell.ts';
import { shortList } from '../text.ts';
import type { Plan } from './plan.ts';

const isClusterLink = (name: string): boolean =>
  name === 'kube-ipvs0' || networks.some(({ links }) => links?.test(name));

export async function ports(plan: Plan, facts: Facts): Promise<Outcome> {
  const open = await facts.get(listeners);
  return plan.ports.flatMap(({ protocol, port, user }): Problem[] => {
    const taken = open.find((it) => it.protocol === protocol && it.port === port);
    if (!taken) return [];
    return [
      {
        subject: `${port}/${protocol}`,
        severity: 'critical',
        summary: `Port ${port}/${protocol}, which ${user} needs, is in use`,
        impact: [`${user} will fail with 'address already in use'`],
        evidence: [{ source: 'listening sockets', text: `${protocol} ${taken.address} port ${port}` }],
        remedy: { text: `Stop or move what listens there. \`ss -lpn --${protocol} sport = :${port}\` names it.` },
      },
    ];
  });
}

const CNI_FOLDER = '/etc/cni/net.d';
const staleFiles = {
  '/etc/kubernetes/kubelet.conf': 'kubeadm will refuse to join',
  '/var/lib/kubelet/pki/kubelet-client-current.pem': "the kubelet may use the old cluster's certificate",
  '/run/flannel/subnet.env': "the first pods may get addresses of the old cluster's subnet",
  '/var/lib/calico/nodename': 'Calico will go by the old name',
};

function leftover(subject: string, text: string, impact: string, remedy: Problem['remedy']): Problem {
  const summary = `${subject} is left from an earlier cluster`;
  return { subject, severity: 'warning', summary, impact: [impact], evidence: [{ source: subject, text }], remedy };
}

async function leftoverFiles(plan: Plan, host: Host): Promise<Problem[]> {
  const found: Problem[] = [];
  const moveAway = { text: 'If the machine is in no cluster, move it out of its folder.' };
  for (const [path, impact] of Object.entries(staleFiles))
    if (await host.status(path)) found.push(leftover(path, 'exists', impact, moveAway));
  for (const { name } of (await host.directory(CNI_FOLDER)) ?? []) {
    const config = /\.(conf|conflist|json)$/.test(name) ? await host.cniConfig(`${CNI_FOLDER}/${name}`) : undefined;
    const network = config && 'plugins' in config ? networkOfConfig(config)?.network : undefined;
    // An agent writes its own config when it starts. A plain plugin's is put there by hand, before the machine joins.
    if (!network?.agent) continue;
    const impact =
      network.name === plan.cni
        ? 'the node will be Ready before its pod network is'
        : `pods may be given to ${network.name}`;
    found.push(leftover(`${CNI_FOLDER}/${name}`, `a config of ${network.name}`, impact, moveAway));
  }
  return found;
}

export async function leftovers(plan: Plan, facts: Facts, host: Host): Promise<Outcome> {
  const oldLinks = (await facts.get(links))
    .filter(({ name }) => isClusterLink(name))
    .map(({ name, addresses }) =>
      leftover(
        `The link ${name}`,
        addresses.map(({ cidr }) => cidr).join(', ') || 'has no address',
        "its addresses and routes will clash with the new pod network's",
        { text: 'If the machine is in no cluster, delete it.', commands: [sh`ip link delete dev ${name}`] },
      ),
    );
  const model = await facts.get(packetModel);
  const tables = [...(await model.tables('ipv4')), ...(await model.tables('ipv6'))];
  const oldRules = tables.flatMap((table) => {
    const chains = (table.chainNames ?? []).filter(
      (name) => table.table === 'kube-proxy' || /^(KUBE-(SERVICES|SVC-)|cali-|FLANNEL-|CILIUM_|WEAVE)/.test(name),
    );
    const remedy = { text: 'Restart the machine, and make sure that its saved firewall does not hold these chains.' };
    return chains.length > 0
      ? leftover(`A part of ${tableLabel(table)}`, shortList(chains), 'its rules may act before the new ones', remedy)
      : [];
  });
  const problems = [...oldLinks, ...oldRules, ...(await leftoverFiles(plan, host))];
  const kubelet = (await facts.get(hostProcesses)).find(({ program }) => /^(kubelet|kubelite|k3s)/.test(program));
  if (!kubelet || problems.length === 0) return problems;
  // On a working node, the same things are in use and must not be deleted.
  return [
    {
      subject: kubelet.program,
      severity: 'warning',
      summary: 'This machine is a node already',
      impact: ['It cannot join another cluster as it is'],
      evidence: [{ source: 'processes', text: `${kubelet.program} runs as process ${kubelet.pid}` }],
      remedy: { text: 'Run `nodenet check` without --preflight, or take the machine out of its cluster first.' },
    },
  ];
}

export async function resolver(plan: Plan, _: Facts, host: Host): Promise<Outcome> {
  // kubeadm takes systemd-resolved's file where there is one.
  const path =
    plan.resolvConf ?? (await firstExisting(host, ['/run/systemd/resolve/resolv.conf'])) ?? '/etc/resolv.conf';
  if (path === '') return [];
  const text = await host.text(path, 'resolver');
  const servers = (text?.match(/(?<=^nameserver )\S+/gm) ?? []).filter(isAddress);
  const own = servers.find(isOwnEnd);
  if (servers.length > 0 && own === undefined) return [];
  const fault =
    text === undefined
      ? 'does not exist'
      : own === undefined
        ? 'names no server'
        : `names ${own}, which in a pod is the pod itself`;
  return [
    {
      subject: path,
      severity: text === undefined ? 'critical' : 'warning',
      summary: `${path}, which the kubelet will give to pods, ${fault}`,
      impact: [text === undefined ? 'No pod will start' : 'A DNS pod on this node will not resolve outside names'],
      evidence: [{ source: path, text: servers.map((server) => `nameserver ${server}`).join('\n') || fault }],
      remedy: {
        text: "Put the real upstream servers in that file, or set the kubelet's resolvConf to one that has them.",
      },
    },
  ];
}

export async function ranges(plan: Plan, facts: Facts): Promise<Outcome> {
  const model = await facts.get(packetModel);
  const wanted = [
    ...(plan.cloudAddresses ? [] : plan.podRanges.map((range) => ({ range, users: 'pods' }))),
    ...plan.serviceRanges.map((range) => ({ range, users: 'Services' })),
  ];
  const problems = wanted.map(async ({ range, users }) => {
    // A wider route by a gateway is only a way out. The cluster's own routes will be narrower, and win.
    const clashing = (await model.routes(familyOf(range))).filter(
      ({ type, dst, hops: [hop] }) =>
        type === 'unicast' &&
        prefixOf(dst) > 0 &&
        !isClusterLink(hop?.device ?? '') &&
        (hop?.gateway === undefined ? overlaps(range, dst) : contains(range, dst) && !plan.peers.includes(hop.gateway)),
    );
    return clashing.map((route): Problem => ({
      subject: `${networkOf(route.dst)} and ${range}`,
      severity: plan.like === undefined ? 'warning' : 'critical',
      summary: `The machine's network ${route.dst} overlaps ${range}, the range of ${users}`,
      impact: [`An address in both will reach either ${users} or that network, and never both`],
      evidence: [{ source: 'route', text: routeText(route) }],
      remedy: { text: `Move that network, or give the cluster another range for ${users}.` },
    }));
  });
  return (await Promise.all(problems)).flat();
}
