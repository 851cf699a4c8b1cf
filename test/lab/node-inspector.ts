// Runs in a staged node, and answers each line of JSON with one pass of the firewall check. It spares each case of a
// table the start of a process. `host` replaces Host methods, for what cannot be staged: the API server, other programs.
// `betweenReadings` is a shell line that runs when the check starts to read the rules again.
// With `steady`, the Host remembers what it read in the pass before, as an agent's does.
import { execSync } from 'node:child_process';
import { createInterface } from 'node:readline';
import { jsonLine } from '../../agent/why/remote.ts';
import { Facts } from '../../probes/facts.ts';
import { blockedFlow } from '../../probes/firewall/blocked-flow.ts';
import { tracedFlows } from '../../probes/flows/traced.ts';
import { flowLabel } from '../../probes/flows/impact.ts';
import { hostFrom } from '../../probes/host/intercept.ts';
import { callHost } from '../../probes/host/io/call.ts';
import { liveMachine } from '../../probes/host/live.ts';
import { runCheck } from '../../probes/inspect.ts';

let machine;
for await (const line of createInterface({ input: process.stdin })) {
  const { hostRoot, settings = {}, host = {}, betweenReadings, steady } = JSON.parse(line);
  const ended = new AbortController();
  if (!steady || !machine) machine = liveMachine({ hostRoot });
  const live = machine.open(ended.signal);
  const asked = new Set();
  const staged = hostFrom(async (method, args) => {
    asked.add(method);
    if (method === 'forgetFirewall' && betweenReadings) execSync(betweenReadings);
    return method in host ? host[method] : callHost(live, method, args);
  });
  const facts = new Facts(staged, settings);
  const result = await runCheck(blockedFlow, facts);
  const { results = [], blockages = [] } = (await facts.ifKnown(tracedFlows)) ?? {};
  ended.abort();
  const flows = results.map(({ flow, status }) => ({ ...flow, label: flowLabel(flow), status }));
  const causes = blockages.map(({ cause, failures }) => ({ cause, failures: failures.map(({ flow }) => ({ flow })) }));
  console.log(jsonLine({ ...result, flows, blockages: causes, asked: [...asked] }));
}
