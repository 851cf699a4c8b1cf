import { addressOf, canonical, contains, isAddress, isCidr, isLoopback, withPort } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import { Absent, codeOf } from '../errors.ts';
import { defineFact } from '../facts.ts';
import type { ApiServerAddress } from '../host/cni/kubeconfig.ts';
import { clock, links } from '../node/basics.ts';
import { liveAttachments } from '../node/cni/address-plan.ts';
import { configInUse } from '../node/cni/config-in-use.ts';
import { processOf, runtimeSettings } from '../node/cni/runtime-settings.ts';
import { apiServerAddresses } from '../node/services/core.ts';
import { shortList } from '../text.ts';
import { PODS_STUCK } from './wording.ts';

/** The plugins that the runtime runs and that call the API server, each with its server. */
const callers = defineFact(async (host, facts) => {
  const { plugins, multus } = await facts.get(configInUse);
  // Thick Multus runs the other plugins from its own pod, whose environment is not the runtime's.
  const direct = multus?.type === 'multus-shim' ? [] : plugins;
  const found = direct.map(async ({ type, kubeconfig }) => {
    const server = kubeconfig === undefined ? undefined : await host.pluginApiServer(kubeconfig);
    return server && kubeconfig !== undefined ? [{ type, kubeconfig, server }] : [];
  });
  return (await Promise.all(found)).flat();
});

const proxyOfRuntime = defineFact(async (host, facts) => {
  const { runtime } = await facts.get(runtimeSettings);
  const process = await processOf(facts, runtime);
  if (!process) throw new Absent(`no process of ${runtime} is seen`);
  return host.processProxy(process.pid).catch((error: unknown) => {
    const isDenied = error instanceof Error && codeOf(error.cause) === 'EACCES';
    throw isDenied ? new Absent(`the agent is not allowed to read the environment of ${runtime}`) : error;
  });
});

function splitPort(text: string): { host: string; port?: number } {
  const [, host = text, port] = /^\[(.*)\](?::(\d+))?$/.exec(text) ?? /^([^:]*):(\d+)$/.exec(text) ?? [];
  return { host, port: port === undefined ? undefined : Number(port) };
}

const isOnLoopback = (host: string): boolean => host === 'localhost' || (isAddress(host) && isLoopback(host));

/** Go knows `*`, a range, an address, and a domain with its subdomains. It knows no `10.96.*`. */
function isExcepted(entry: string, server: ApiServerAddress): boolean {
  if (entry === '*') return true;
  if (isCidr(entry)) return isAddress(server.host) && contains(entry, server.host);
  const { host, port = server.port } = splitPort(entry);
  if (port !== server.port) return false;
  if (isAddress(server.host)) return isAddress(host) && canonical(host) === canonical(server.host);
  return server.host === host || server.host.endsWith(`.${host.replace(/^\*?\./, '')}`);
}

export const runtimeProxy = defineCheck({
  id: 'cni.runtime-proxy',
  title: "The CNI plugins' calls to the API server do not go to the runtime's HTTP proxy",
  about:
    "A plugin inherits the runtime's environment. With HTTPS_PROXY set there for pulling images, the plugins of Calico and " +
    'Multus send their API calls to that proxy unless NO_PROXY covers the server in their kubeconfig. It is critical when ' +
    "that is a ClusterIP, which no other machine can reach. Of the proxy's URL, only the host and the port are read.",
  quietOn: [
    'plugins that never call the API server',
    'a NO_PROXY that covers the server',
    'a proxy on the node itself',
    'a proxy that works, as a pod that has started since the runtime did shows',
  ],
  symptoms: [
    'error getting ClusterInformation: Get …: Service Unavailable',
    'error getting ClusterInformation: Get …: Forbidden',
    'error getting ClusterInformation: Get …: proxyconnect tcp',
  ],
  async run(facts) {
    const calling = await facts.get(callers);
    if (calling.length === 0) return skip('no plugin that the runtime runs calls the API server');
    const settings = await facts.get(proxyOfRuntime);
    if (!settings) return [];
    const { proxy, exceptions, startedAfter } = settings;
    const caller = calling.find(
      ({ server }) => !isOnLoopback(server.host) && !exceptions.some((entry) => isExcepted(entry, server)),
    );
    const proxyHost = splitPort(proxy).host;
    const own = (await facts.get(links)).flatMap(({ addresses }) => addresses.map(({ cidr }) => addressOf(cidr)));
    if (!caller || isOnLoopback(proxyHost) || own.includes(proxyHost)) return [];

    const [{ bootedAt }, config] = await Promise.all([facts.get(clock), facts.get(configInUse)]);
    const started = (await facts.ifKnown(liveAttachments)) ?? [];
    const networks = [config.name, 'multus-cni-network'];
    if (started.some(({ network, modifiedAt }) => networks.includes(network) && modifiedAt > bootedAt + startedAfter))
      return [];

    const { runtime } = await facts.get(runtimeSettings);
    const { type, kubeconfig, server } = caller;
    const isClusterIp = (await facts.ifKnown(apiServerAddresses))?.some(({ address }) => address === server.host);
    return [
      {
        subject: `${runtime} HTTPS_PROXY`,
        severity: isClusterIp ? 'critical' : 'warning',
        summary: `The ${type} plugin's calls to the API server at ${server.host} go to ${runtime}'s proxy, because NO_PROXY leaves that address out`,
        impact: [isClusterIp ? PODS_STUCK : `${PODS_STUCK}, unless the proxy can reach that server`],
        evidence: [
          { source: `environment of ${runtime}`, text: `HTTPS_PROXY names ${proxy}` },
          { source: `environment of ${runtime}`, text: `NO_PROXY holds ${shortList(exceptions, 10) || 'nothing'}` },
          { source: kubeconfig, text: `names the server ${withPort(server.host, server.port)}` },
        ],
        remedy: {
          text: `Add ${server.host}, and the Service, pod and node ranges, to NO_PROXY where the unit of ${runtime} sets the proxy. Then restart ${runtime}.`,
        },
      },
    ];
  },
});
