import { Absent } from '../../probes/errors.ts';
import { runCheck } from '../../probes/inspect.ts';
import { packetModel } from '../../probes/node/packet-model.ts';
import { runCases } from '../lab/cases.ts';
import { kubeletFiles, stagedFacts } from '../lab/host.ts';

export { verdict } from '../lab/cases.ts';

/**
 * A check's result on a stand-in kubeadm node, as `judge` gives it. `given` lists `[fact, value]` for facts of other
 * areas. The firewall and routes of the machine that runs the tests are out of its sight.
 */
export function judgeNode(t, check, { files = {}, host = {}, given = [], ...rest } = {}) {
  const facts = stagedFacts(t, { files: { ...kubeletFiles, ...files }, host: { routes: [], ...host }, ...rest });
  const values = new Map([[packetModel, new Absent('not staged')], ...given]);
  const read = facts.get.bind(facts);
  facts.get = async (fact) => {
    if (!values.has(fact)) return read(fact);
    if (values.get(fact) instanceof Error) throw values.get(fact);
    return values.get(fact);
  };
  return runCheck(check, facts);
}

/** A finding's evidence, a line for each. */
export const evidenceOf = ({ evidence }) => evidence.map(({ source, text }) => `${source}: ${text}`);

/** Judges each `[name, node, verdict]`. */
export const judgeCases = (t, check, cases) => runCases(t, (t, node) => judgeNode(t, check, node), cases);

export const KUBELET_CONFIG = '/var/lib/kubelet/config.yaml';

/** The usual kubelet config with more lines. */
export const configWith = (lines) => ({ [KUBELET_CONFIG]: `${kubeletFiles[KUBELET_CONFIG]}${lines}\n` });

/** A link, as `host.links()` gives it. */
export const link = (name, ...cidrs) => ({
  name,
  up: true,
  addresses: cidrs.map((cidr) => ({ cidr, scope: 'global' })),
});
