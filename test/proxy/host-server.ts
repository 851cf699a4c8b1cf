// Answers calls to the live Host, a line of JSON each, from inside whatever namespace it is started in.
import { createInterface } from 'node:readline';
import { jsonLine } from '../../agent/why/remote.ts';
import { Absent } from '../../probes/errors.ts';
import { callHost } from '../../probes/host/io/call.ts';
import { liveMachine } from '../../probes/host/live.ts';

let current;
createInterface(process.stdin).on('line', async (line) => {
  const { id, cycle, hostRoot, method, args } = JSON.parse(line);
  if (current?.cycle !== cycle) current = { cycle, host: liveMachine({ hostRoot }).open(new AbortController().signal) };
  const answer = await callHost(current.host, method, args).then(
    (value) => ({ value }),
    (error) => ({ error: error.message, absent: error instanceof Absent }),
  );
  console.log(jsonLine({ id, ...answer }));
});
