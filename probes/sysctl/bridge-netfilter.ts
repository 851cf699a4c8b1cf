import { defineCheck, skip } from '../check.ts';
import { describeBlockage } from '../flows/impact.ts';
import { tracedFlows } from '../flows/traced.ts';
import { isRecent } from '../node/age.ts';
import { podNetwork } from '../node/pods/network.ts';
import { advise, placeOf } from '../node/sysctl/change.ts';
import { bridgeCallPaths } from '../node/sysctl/key.ts';
import { liveSysctls } from '../node/sysctl/live.ts';
import { sysctlName } from '../packet/trace/branch.ts';
import { bridgeCalls, bridgeModuleLine, isBridgeModuleLoaded, LOAD_AT_BOOT } from './facts/bridge.ts';
import { failuresBy } from './failures.ts';

export const bridgeNetfilter = defineCheck({
  id: 'sysctl.bridge-netfilter',
  title: 'Packets between pods on the bridge pass through netfilter',
  about:
    "When a Service's endpoint is on the caller's bridge, its reply is switched straight back and keeps the " +
    "endpoint's address, so the caller discards it. br_netfilter translates such replies. Without it Services and " +
    'DNS fail only when the endpoint is on the same node, and flannel does not start.',
  quietOn: [
    'Calico, Cilium, the AWS VPC CNI and ptp, which have no bridge',
    "The sysctl at 0 with the bridge's own `nf_call_iptables` on",
    'br_netfilter built into the kernel',
    'A nested node that cannot see the sysctl of a loaded module',
  ],
  symptoms: [
    'Failed to check br_netfilter',
    '/proc/sys/net/bridge/bridge-nf-call-iptables: no such file or directory',
    'bridge-nf-call-iptables',
    'br_netfilter',
    'reply from unexpected source',
  ],
  async run(facts) {
    const { name, families } = await facts.get(bridgeCalls);
    const live = await facts.get(liveSysctls);
    const why = `replies between pods on ${name} must be translated back to the Service's address`;
    const all = await Promise.all(
      families
        .map((family) => bridgeCallPaths[family])
        .map(async (path) => ({ path, live: await live(path), needed: '1', why })),
    );
    const changes = all.filter((change) => change.live === undefined || change.live === '0');
    const [first] = changes;
    if (!first) return [];
    const missing = first.live === undefined;
    if (missing && (await facts.get(isBridgeModuleLoaded)))
      return skip('br_netfilter is loaded, but hides its sysctls here');

    const { evidence, remedy } = await advise(facts, changes);
    if (missing) {
      const line = await facts.ifKnown(bridgeModuleLine);
      evidence.push(
        line
          ? { source: placeOf(line), text: `${line.text} (it did not load: this kernel may lack the module)` }
          : { source: 'modules-load.d', text: 'no file loads br_netfilter at boot' },
      );
      remedy.commands.unshift('modprobe br_netfilter');
      if (!line) remedy.persist.unshift(LOAD_AT_BOOT);
    }
    const { impact, path } = describeBlockage(
      [...failuresBy(await facts.ifKnown(tracedFlows), /^net\/bridge\//).values()].flat(),
    );
    const fault = missing ? 'br_netfilter is not loaded' : `${sysctlName(first.path)} is 0`;
    // k3s and kube-router turn it on as they start.
    const beforePods = (await isRecent(facts)) ? 'info' : 'warning';
    return [
      {
        subject: sysctlName(first.path),
        severity: (await facts.get(podNetwork)).bridge ? 'critical' : beforePods,
        summary: `${fault}, so pods cannot reach a Service whose endpoint is on this node`,
        impact: [...impact, `a Service times out, DNS included, whenever the endpoint it picks is on ${name}`],
        evidence,
        remedy: { ...remedy, text: missing ? 'Load the module, now and at boot.' : 'Turn it on, now and at boot.' },
        ...(path.length > 0 && { path }),
      },
    ];
  },
});
