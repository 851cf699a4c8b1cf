import type { Family } from '../../address.ts';
import { Absent } from '../../errors.ts';
import { defineFact } from '../../facts.ts';
import { podNetwork } from '../../node/pods/network.ts';
import { dropIns, type Line, linesOf } from '../../node/sysctl/drop-ins.ts';
import { bridgeCallPaths } from '../../node/sysctl/key.ts';
import { liveSysctls } from '../../node/sysctl/live.ts';
import { podForwarding } from './pod-traffic.ts';

export const LOAD_AT_BOOT = 'echo br_netfilter >> /etc/modules-load.d/br_netfilter.conf';

/** The pod bridge, and the families for which its packets reach netfilter only by the bridge-nf-call sysctls. */
export const bridgeCalls = defineFact(async (_, facts): Promise<{ name: string; families: Family[] }> => {
  const { bridgeName, bridge, dataplane } = await facts.get(podNetwork);
  if (bridgeName === undefined) throw new Absent('pods are not attached to a Linux bridge');
  if (dataplane !== 'netfilter') throw new Absent('netfilter does not translate Services here');
  const ownSwitch = { ipv4: bridge?.bridge?.callsIptables, ipv6: bridge?.bridge?.callsIp6tables };
  const loaded = (await (await facts.get(liveSysctls))(bridgeCallPaths.ipv4)) !== undefined;
  const used = (await facts.get(podForwarding)).map(({ family }) => family);
  return { name: bridgeName, families: used.filter((family) => !(loaded && ownSwitch[family])) };
});

/** Only a module that was loaded has this file. One that is built in does not. */
export const isBridgeModuleLoaded = defineFact(
  async (host) => (await host.status('/sys/module/br_netfilter/initstate')) !== undefined,
);

/** The line that loads br_netfilter at boot. */
export const bridgeModuleLine = defineFact(async (host): Promise<Line | undefined> => {
  const files = [...(await dropIns(host, 'modules-load.d')), '/etc/modules'];
  const lines = (await Promise.all(files.map((path) => linesOf(host, path)))).flat();
  return lines.find(({ text }) => /^br[-_]netfilter$/.test(text));
});
