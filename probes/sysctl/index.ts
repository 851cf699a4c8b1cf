import type { Area } from '../check.ts';
import { acceptRa } from './accept-ra.ts';
import { bridgeNetfilter } from './bridge-netfilter.ts';
import { disableIpv6 } from './disable-ipv6.ts';
import { ephemeralPorts } from './ephemeral-ports.ts';
import { reversePathDrops } from './facts/pod-traffic.ts';
import { ipForward } from './ip-forward.ts';
import { nextBoot } from './next-boot.ts';
import { bootOutline, liveOutline } from './outlines.ts';
import { routeLocalnet } from './route-localnet.ts';
import { rpFilter } from './rp-filter.ts';

export const sysctl: Area = {
  checks: [ipForward, bridgeNetfilter, routeLocalnet, rpFilter, disableIpv6, acceptRa, ephemeralPorts, nextBoot],
  counters: [reversePathDrops],
  outlines: [liveOutline, bootOutline],
};
