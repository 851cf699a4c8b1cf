import type { Area } from '../check.ts';
import { agent } from './agent.ts';
import { bridgeSubnet } from './bridge-subnet.ts';
import { brokenPlugin } from './broken-plugin.ts';
import { calicoAddress } from './calico-address.ts';
import { calicoBgp } from './calico-bgp.ts';
import { calicoMtuFile } from './calico-mtu-file.ts';
import { calicoNodename } from './calico-nodename.ts';
import { calicoPods } from './calico-pods.ts';
import { calicoToken, tokenExpiryGauge } from './calico-token.ts';
import { calicoTunnel } from './calico-tunnel.ts';
import { changedNetwork } from './changed-network.ts';
import { flannelSubnet } from './flannel-subnet.ts';
import { foreignPods } from './foreign-pods.ts';
import { invalidConfig } from './invalid-config.ts';
import { leaseGauges, leases } from './leases.ts';
import { missingPlugin } from './missing-plugin.ts';
import { mtu } from './mtu.ts';
import { multusReadiness } from './multus-readiness.ts';
import { noConfig } from './no-config.ts';
import { notLoaded } from './not-loaded.ts';
import { configOutline, networkOutline } from './outline.ts';
import { runtimeProxy } from './runtime-proxy.ts';
import { specVersion } from './spec-version.ts';
import { staleConfig } from './stale-config.ts';

export const cni: Area = {
  checks: [
    staleConfig,
    noConfig,
    invalidConfig,
    missingPlugin,
    brokenPlugin,
    specVersion,
    notLoaded,
    calicoNodename,
    flannelSubnet,
    agent,
    multusReadiness,
    calicoToken,
    runtimeProxy,
    calicoMtuFile,
    bridgeSubnet,
    leases,
    changedNetwork,
    calicoAddress,
    calicoTunnel,
    calicoBgp,
    calicoPods,
    foreignPods,
    mtu,
  ],
  gauges: [...leaseGauges, tokenExpiryGauge],
  outlines: [configOutline, networkOutline],
};
