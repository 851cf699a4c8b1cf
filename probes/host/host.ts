import type { PeerSource } from './api/peers.ts';
import type { ActivitySource } from './activity/source.ts';
import type { ApiSource } from './api/source.ts';
import type { CertificateSource } from './certificates.ts';
import type { CniFileSource } from './cni/source.ts';
import type { RuntimeSource } from './cri/source.ts';
import type { FileSource } from './files.ts';
import type { FirewallFileSource } from './firewall-files.ts';
import type { IdentitySource } from './identity.ts';
import type { KubeProxySource } from './kube-proxy.ts';
import type { KubeletFileSource } from './kubelet-files.ts';
import type { DialSource } from './net/dial.ts';
import type { NamespaceSource, NetworkSource } from './net/source.ts';
import type { ProcessSource } from './processes.ts';

/**
 * Everything that can be asked of a node during one cycle.
 *
 * Every method is asynchronous, and takes and returns plain JSON with no secret in it, because a snapshot stores each
 * call under its method's name and arguments. Those names and shapes are therefore part of the snapshot format.
 */
export type Host = PeerSource &
  ActivitySource &
  ApiSource &
  CertificateSource &
  CniFileSource &
  DialSource &
  FileSource &
  FirewallFileSource &
  IdentitySource &
  KubeletFileSource &
  KubeProxySource &
  NamespaceSource &
  NetworkSource &
  ProcessSource &
  RuntimeSource;

/** A single pass samples its counters in a `baseline` round, shortly before the `main` one. */
export type Round = 'baseline' | 'main';

/** A node, live or recorded. */
export interface Machine {
  /** A fresh view. When `signal` aborts, whatever it still has under way fails. */
  open(signal: AbortSignal, round?: Round): Host;
}
