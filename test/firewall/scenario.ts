// The steps that the firewall's tests share, on a staged node.
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import tap from 'tap';
import { needsRoot } from '../lab/namespace.ts';
import { asRoot } from '../lab/node-firewalls.ts';
import { dial, stageNode } from '../lab/node.ts';

const inspector = fileURLToPath(new URL('../lab/node-inspector.ts', import.meta.url));
const DROP_WAIT = 400;

// Each file stages several nodes, which takes longer than tap's default on a busy machine.
tap.setTimeout(900_000);

export const onKernel = (...programs) => ({ skip: needsRoot('iptables-nft', 'nft', ...programs), timeout: 300_000 });

const rulesets = ['iptables-legacy', 'ip6tables-legacy', 'iptables-nft', 'ip6tables-nft'];

/** A staged node with `inspect`, one pass of the check, and `run`, shell lines as root. */
export async function firewallLab(t, options) {
  const lab = await stageNode(t, options);
  const child = lab.node.start([process.execPath, '--import', import.meta.resolve('tsx'), inspector], {
    buffer: false,
    stderr: 'inherit',
  });
  const answers = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const run = (...lines) => asRoot(lab, lines);
  return {
    ...lab,
    run,
    async inspect(more = {}) {
      child.stdin.write(`${JSON.stringify({ hostRoot: lab.root, ...more })}\n`);
      return JSON.parse((await answers.next()).value);
    },
    /** Every rule, without counters or dates. */
    rules: () =>
      run(
        ...rulesets.map((tool) => `${tool}-save 2>/dev/null | sed -E '/^#/d; s/\\[[0-9]+:[0-9]+\\]//'`),
        'nft -s list ruleset inet',
      ),
  };
}

/** Runs `cases` with shell lines in effect, on a firewall that is put back afterwards. */
export async function withRules(lab, lines, cases) {
  const saved = `${lab.root}/saved-rules`;
  await lab.run(
    `for tool in ${rulesets.join(' ')}; do $tool -S >/dev/null 2>&1; $tool -t raw -S >/dev/null 2>&1; $tool-save >${saved}.$tool 2>/dev/null; done`,
    ...lines,
  );
  try {
    await cases();
  } finally {
    await lab.run(
      'nft flush ruleset inet',
      `for tool in ${rulesets.join(' ')}; do $tool -F; $tool -t raw -F; for chain in INPUT FORWARD OUTPUT; do $tool -P $chain ACCEPT; done; $tool-restore <${saved}.$tool; done 2>/dev/null`,
    );
  }
}

/** Addresses for a test to put on the control plane, as machines outside the cluster. */
export const outside = { any: '198.51.100.10', guarded: '198.51.100.11' };

/** Real connections, by name, each as `dial`'s arguments. */
export function connectionsOf({ pod, secondPod, node, peer, peerPod, controlPlane, ip }) {
  return {
    api: [pod, ip.apiService, 443],
    nodeApi: [node, ip.apiService, 443],
    dns: [pod, ip.dnsService, 53, 'udp'],
    kubelet: [controlPlane, ip.node, 10250],
    probe: [node, ip.pod, 8080],
    toPeerPod: [pod, ip.peerPod, 8080],
    fromPeerPod: [peerPod, ip.pod, 8080],
    peerToKubelet: [peer, ip.node, 10250],
    peerToPod: [peer, ip.pod, 8080],
    peerToApi: [peer, ip.node, 6443],
    podToKubelet: [pod, ip.node, 10250],
    podToOutside: [pod, ip.controlPlane, 6443],
    wireguard: [peer, ip.node, 51820, 'udp'],
    bgp: [peer, ip.node, 179],
    strangerToPod: [controlPlane, ip.pod, 8080],
    nodeToDns: [node, ip.dnsService, 53],
    secondPodToPeerPod: [secondPod, ip.peerPod, 8080],
    egress: [pod, outside.any, 6443],
    guarded: [pod, outside.guarded, 6443],
    nodePort: [peer, ip.node, 30081],
    hostPort: [peer, ip.node, 8443],
    agent: [controlPlane, ip.node, 20260],
  };
}

/** `expected` gives each named connection's result: `ok`, `timeout` or an error's code. */
export async function expectConnections(t, lab, expected, message) {
  const tries = Object.entries(expected).map(async ([name, result]) => {
    const [from, address, port, protocol] = connectionsOf(lab)[name];
    return [name, await dial(from, address, port, { protocol, ...(result === 'timeout' && { wait: DROP_WAIT }) })];
  });
  t.same(Object.fromEntries(await Promise.all(tries)), expected, message);
}

export const allOk = (connections) => Object.fromEntries(Object.keys(connections).map((name) => [name, 'ok']));

export const linesOf = (problems, part) => problems.flatMap(({ remedy }) => remedy[part] ?? []);

export async function expectQuiet(t, lab, message = 'raises nothing', more = {}) {
  const result = await lab.inspect(more);
  const { problems, undecided, skipped, blockages } = result;
  const causes = blockages.map(({ cause }) => cause.subject);
  t.strictSame(
    { problems, causes, undecided, skipped },
    { problems: [], causes: [], undecided: undefined, skipped: undefined },
    message,
  );
  return result;
}

/**
 * The `broken` connections really fail; the remedies, run as printed, bring them back and clear the findings;
 * the `closed` ones stay as they were; and `undo` leaves every rule as it was. Gives the findings.
 * Egress that a remedy says it leaves closed may stay, as info.
 */
export async function expectMended(t, lab, { broken, closed = {}, meanwhile, more }) {
  await expectConnections(t, lab, broken, 'connections fail');
  const [before, { problems, undecided }] = await Promise.all([lab.rules(), lab.inspect(more)]);
  t.equal(undecided, undefined, 'the check is decided');
  await lab.run(...linesOf(problems, 'commands'));
  await meanwhile?.(problems);
  await expectConnections(t, lab, { ...allOk(broken), ...closed }, 'the remedy brings them back, and no others');
  const left = problems.filter(({ remedy }) => remedy.text.includes('This stays closed: pod → the outside.'));
  const after = await lab.inspect(more);
  t.strictSame(
    [
      after.undecided,
      after.problems.map(({ severity }) => severity),
      after.blockages.map(({ failures }) => failures.map(({ flow }) => flow.kind)),
    ],
    [undefined, left.map(() => 'info'), left.map(() => ['egress'])],
    'the findings clear, but for what they said would stay',
  );
  await lab.run(...linesOf(problems, 'undo'));
  t.equal(await lab.rules(), before, 'undo leaves the rules as they were');
  return problems;
}
