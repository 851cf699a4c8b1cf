// What the sysctl tests on the real kernel share.
import { needsRoot } from '../lab/namespace.ts';
import { dial } from '../lab/node.ts';
import { runRemedy } from './remedies.ts';

export const onKernel = { skip: needsRoot('iptables', 'sysctl') };

/** The findings that count, of the sysctl checks and of the others that judge traced flows. */
export async function faults(lab) {
  const { findings, checks } = await lab.check('--only', 'sysctl,firewall.blocked-flow,route.blocked-flow');
  const erred = checks.find(({ status }) => status === 'error');
  if (erred) throw new Error(`${erred.id}: ${erred.reason}`);
  return findings.filter(({ severity }) => severity !== 'info');
}

/** A real connection fails, one finding says why, and its remedy brings the connection back and clears it. */
export async function breaksAndMends(t, lab, [from, address, port, protocol], expected) {
  t.equal(await dial(from, address, port, { protocol, wait: 400 }), 'timeout');
  const [finding, ...others] = await faults(lab);
  t.match(finding, expected);
  t.same(others, [], 'one cause is one finding');
  await runRemedy(lab.node, lab.root, [...finding.remedy.commands, ...finding.remedy.persist]);
  t.equal(await dial(from, address, port, { protocol }), 'ok');
  t.same(await faults(lab), []);
  return finding;
}
