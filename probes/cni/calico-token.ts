import { defineCheck, type Gauge, skip } from '../check.ts';
import type { Problem } from '../finding.ts';
import { isRecent } from '../node/age.ts';
import { clock } from '../node/basics.ts';
import { kubeletRuns, mayBeStarting, signsOf } from '../node/cni/agents.ts';
import { configOf } from '../node/cni/config-in-use.ts';
import { calicoNode } from '../node/cni/networks.ts';
import { calicoNodenameFile, calicoToken as token } from './facts/calico.ts';

// calico-node renews the token by half of its life at the latest.
const OVERDUE = { fraction: 0.1, mostSeconds: 3600 };

const overdueAt = (expiresAt: number, writtenAt: number): number =>
  expiresAt - Math.min(Math.max(0, expiresAt - writtenAt) * OVERDUE.fraction, OVERDUE.mostSeconds * 1000);

const iso = (time: number): string => new Date(time).toISOString().replace(/\.\d+Z/, 'Z');

const RESTART = 'Recreate the calico-node pod on this node, which writes a new kubeconfig.';

function expiring(path: string, expiresAt: number, writtenAt: number, now: number): Problem {
  const expired = expiresAt <= now;
  return {
    subject: path,
    severity: expired ? 'critical' : 'warning',
    summary: expired
      ? `The token of Calico's plugin expired at ${iso(expiresAt)}`
      : `The token of Calico's plugin expires at ${iso(expiresAt)} and is not being renewed`,
    impact: [
      `${expired ? '' : 'from then on, '}pods can be neither started nor deleted: 'error getting ClusterInformation: connection is unauthorized'`,
    ],
    evidence: [{ source: path, text: `was written at ${iso(writtenAt)}, with a token good until ${iso(expiresAt)}` }],
    remedy: {
      text: `${RESTART} If it expires again, remove CALICO_MANAGE_CNI=false or upgrade Calico.${writtenAt > expiresAt ? " The file is newer than its token's expiry, so check this node's clock too." : ''}`,
    },
    explainedBy: [{ check: 'cni.agent' }, { check: 'cni.calico-nodename' }],
  };
}

/** The API server itself allows a minute. */
const SKEW_MILLISECONDS = 300_000;

/** The API server judges a token by its own clock, so this node's clock proves it bad only if it too has been set back. */
function premature(path: string, notBefore: number, writtenAt: number, now: number): Problem {
  const wasSetBack = writtenAt > now + SKEW_MILLISECONDS;
  const failure = "pods can be neither started nor deleted until then: 'connection is unauthorized'";
  return {
    subject: path,
    severity: wasSetBack ? 'critical' : 'warning',
    summary: `The token of Calico's plugin is not valid before ${iso(notBefore)}: ${wasSetBack ? 'it was issued while the clock ran ahead' : "the API server's clock ran ahead, or this node's is behind"}`,
    impact: [wasSetBack ? failure : `if this node's clock is right, ${failure}`],
    evidence: [
      { source: path, text: `was written at ${iso(writtenAt)}, with a token good from ${iso(notBefore)}` },
      { source: 'clock', text: `it is now ${iso(now)}` },
    ],
    remedy: {
      text: `Correct the clocks, the hypervisor's too, and start the kubelet only after time sync. ${RESTART} Do the same for every other pod that gets 'Unauthorized'.`,
    },
  };
}

export const calicoToken = defineCheck({
  id: 'cni.calico-token',
  title: "The token of Calico's plugin is valid now",
  about:
    "Calico's plugin calls the API server with a token from calico-kubeconfig, which lasts a day and which calico-node renews. " +
    'When renewal is off or stalls, running pods are fine and no pod can start or stop. So it is when the token was issued while the clock ran ahead. Only its times are read. A token can be refused for other reasons, which the node cannot see.',
  quietOn: [
    'tokens with no expiry, and client certificates',
    'clocks that differ by less than five minutes',
    'a leftover kubeconfig where Calico is not in use',
    'the first two minutes after a boot',
  ],
  symptoms: [
    'error getting ClusterInformation: connection is unauthorized',
    'connection is unauthorized: Unauthorized',
    'calico-kubeconfig: no such file or directory',
  ],
  async run(facts) {
    const config = await configOf(facts, 'Calico');
    const path = config.plugin.calico?.kubeconfig;
    if (path === undefined) return skip("Calico's config names no kubeconfig");
    const [found, { now }] = await Promise.all([facts.get(token), facts.get(clock)]);
    if (found) {
      const { expiresAt, notBefore = 0, writtenAt } = found;
      if (notBefore > now + SKEW_MILLISECONDS) return [premature(path, notBefore, writtenAt, now)];
      if (expiresAt === undefined || now < overdueAt(expiresAt, writtenAt)) return [];
      // A node that was off for a day wakes with an expired token.
      if ((await isRecent(facts)) && (await signsOf(facts, calicoNode)).present)
        return skip('calico-node is still starting');
      return [expiring(path, expiresAt, writtenAt, now)];
    }
    if (!(await facts.get(kubeletRuns))) return skip(`no kubelet is running, and there is no ${path}`);
    if (
      (await facts.get(calicoNodenameFile)) === undefined ||
      (await mayBeStarting(facts, calicoNode, config.modifiedAt))
    ) {
      return skip('calico-node has not set up this node yet');
    }
    return [
      {
        subject: path,
        severity: 'critical',
        summary: `The kubeconfig of Calico's plugin, ${path}, does not exist`,
        impact: ['pods can be neither started nor deleted'],
        evidence: [{ source: config.path, text: `names ${path} as its kubeconfig` }],
        remedy: { text: RESTART },
        explainedBy: [{ check: 'cni.agent' }],
      },
    ];
  },
});

export const tokenExpiryGauge: Gauge = {
  name: 'nodenet_calico_token_expiry_timestamp_seconds',
  help: "When the token of Calico's CNI plugin expires.",
  async read(facts) {
    const expiresAt = (await facts.get(token))?.expiresAt;
    return expiresAt === undefined ? [] : [{ value: expiresAt / 1000 }];
  },
};
