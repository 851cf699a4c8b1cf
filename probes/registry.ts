import type { Area } from './check.ts';
import { cni } from './cni/index.ts';
import { conntrack } from './conntrack/index.ts';
import { dns } from './dns/index.ts';
import { firewall } from './firewall/index.ts';
import { image } from './image/index.ts';
import { kubelet } from './kubelet/index.ts';
import { nodeOutlines } from './node/outlines.ts';
import { proxy } from './proxy/index.ts';
import { route } from './route/index.ts';
import { sysctl } from './sysctl/index.ts';
import { witness } from './witness/index.ts';
import { pod } from './pod/index.ts';
import { traffic } from './traffic/index.ts';

/** Among findings of one severity, an earlier check's come first. */
const areas: Area[] = [firewall, sysctl, cni, proxy, pod, route, kubelet, conntrack, image, traffic, witness, dns];

export const checks = areas.flatMap((area) => area.checks);
export const gauges = areas.flatMap((area) => area.gauges ?? []);
export const counters = areas.flatMap((area) => area.counters ?? []);
export const outlines = [...nodeOutlines, ...areas.flatMap((area) => area.outlines ?? [])];

export { checkArchive } from './image/archive.ts';
export * as preflight from './preflight/index.ts';

export { flowStandings } from './traffic/index.ts';
