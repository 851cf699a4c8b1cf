import { Command, CommanderError, Option } from 'commander';
import { BadInput, messageOf } from '../probes/errors.ts';
import { hasStuckRead } from '../probes/host/io/disk.ts';
import { flagHelp, type FlagName, flagOf, repeatable } from './flags.ts';
import { type Options, resolveOptions } from './options.ts';
import { delivered, printable } from './terminal.ts';
import { version } from './version.ts';

interface CommandEntry {
  usage: string;
  help: string;
  flags: FlagName[];
  /** Left out of the help, because only nodenet itself runs it. */
  hidden?: boolean;
  /** Shown after the flags. */
  details?: string;
  /** Each loads its own code, so that a command pays only for what it uses. */
  run(options: Options, args: string[]): Promise<number>;
}

const sharedFlags: FlagName[] = ['hostRoot', 'nodeName', 'nodeIp', 'apiServer', 'withoutRuntime', 'config'];
const shortFlags: Partial<Record<FlagName, string>> = { output: '-o, ', namespace: '-n, ' };

const commands: CommandEntry[] = [
  {
    usage: 'why <from> <to>',
    help: 'say why a connection fails; exit 0 if it works, 1 if it fails, 2 if unknown',
    details: `
<from> is pod/NAME, node/NAME or an IP address outside the cluster.
<to> is pod/NAME:PORT, svc/NAME[:PORT], node/NAME:PORT or IP:PORT.
pod/NAMESPACE/NAME and svc/NAMESPACE/NAME name another namespace.`,
    flags: ['proto', 'namespace', 'probe', 'from', 'output', 'kubeconfig', 'context', 'agentNamespace', 'timeout'],
    run: async (options, [from = '', to = '']) => (await import('./commands/why.ts')).why(from, to, options),
  },
  {
    usage: 'check',
    help: 'diagnose this node once; exit 0 if ok, 1 on a warning or worse, 2 if unknown',
    flags: ['output', 'only', 'verbose', 'from', 'withRules', 'preflight', 'like'],
    run: async (options) => (await import('./commands/check.ts')).check(options),
  },
  {
    usage: 'serve',
    help: 'diagnose this node every interval, and serve /findings and /metrics',
    flags: ['listen', 'listenNodeIp', 'interval', 'observeOnly', 'tokenFile', 'tlsCertFile', 'tlsKeyFile', 'from'],
    run: async (options) => (await import('./commands/serve.ts')).serve(options),
  },
  {
    usage: 'cluster [node]',
    help: 'show all nodes at a glance, or one in full, through your kubectl',
    flags: [
      'output',
      'verbose',
      'kubeconfig',
      'context',
      'namespace',
      'tokenFile',
      'timeout',
      'removeConditions',
      'since',
      'drift',
    ],
    run: async (options, [node]) => (await import('./commands/cluster.ts')).cluster(node, options),
  },
  {
    usage: 'explain [check-or-error...]',
    help: 'say what a check means, or which checks explain an error; also reads standard input',
    flags: ['output'],
    run: async (options, words) => (await import('./commands/explain.ts')).explain(words, options),
  },
  {
    usage: 'trace',
    help: "follow one packet through the node's rules and routes, without sending it",
    flags: ['src', 'dst', 'proto', 'sport', 'dport', 'in', 'out', 'rules', 'output', 'from'],
    run: async (options) => (await import('./commands/trace.ts')).trace(options),
  },
  {
    usage: 'image <archive>',
    help: 'check a docker save or OCI archive, for every platform in it; exits as check does',
    flags: ['output', 'verbose'],
    run: async (options, [archive = '']) => (await import('./commands/image.ts')).image(archive, options),
  },
  {
    usage: 'diff <a> <b>',
    help: 'show what differs between two snapshots; exit 0 if nothing, 1 if something',
    flags: ['output'],
    run: async (options, [a = '', b = '']) => (await import('./commands/diff.ts')).diff(a, b, options),
  },
  {
    usage: 'snapshot <file>',
    help: "save this node's state, without secrets; - is standard output",
    flags: [],
    run: async (options, [file = '']) => (await import('./commands/snapshot.ts')).snapshot(file, options),
  },
  {
    usage: 'answer-host-calls',
    help: "answer another machine's `why` on standard input and output",
    hidden: true,
    flags: [],
    run: async (options) => (await import('./commands/answer-host-calls.ts')).answerHostCalls(options),
  },
];

function addFlags(command: Command, names: FlagName[]): Command {
  for (const name of names) {
    const [value, help] = flagHelp[name];
    const option = new Option(`${shortFlags[name] ?? ''}${flagOf(name)}${value && ` <${value}>`}`, help);
    if (repeatable.includes(name))
      option.argParser((given, earlier: string[] | undefined) => [...(earlier ?? []), given]);
    command.addOption(option);
  }
  return command;
}

async function dispatch(args: string[]): Promise<number> {
  let exitCode = 0;
  const program = addFlags(new Command('nodenet'), sharedFlags)
    .description("Names the cause when a Kubernetes node's networking is broken.")
    .version(version)
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({
      outputError: (text, write) => write(text.replace(/^error/, 'nodenet').replace(/.+/g, printable)),
    })
    .addHelpText('afterAll', '\nEach flag is also a variable in the environment: --host-root is NODENET_HOST_ROOT.')
    .exitOverride();
  for (const entry of commands) {
    const command = addFlags(program.command(entry.usage, { hidden: entry.hidden }), entry.flags);
    command.description(entry.help).addHelpText('after', entry.details ?? '');
    command.action(async () => {
      const options = await resolveOptions([...sharedFlags, ...entry.flags], command.optsWithGlobals(), process.env);
      exitCode = await entry.run(options, command.args);
    });
  }
  await program.parseAsync(args, { from: 'user' });
  await delivered();
  return exitCode;
}

function complain(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
  console.error(`nodenet: ${error instanceof BadInput ? '' : 'internal error: '}${printable(messageOf(error))}`);
  if (process.env.NODENET_DEBUG) console.error(error);
  return 2;
}

/** Runs a command line, and ends the process with its exit code. */
export async function run(args: string[]): Promise<void> {
  // A stream that is closed or full must not crash the process. Whoever writes to it learns of that by itself.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', () => undefined);
  const exitCode = await dispatch(args).catch(complain);
  // Node waits for its threads before it exits, and only a signal ends one that is stuck on a dead mount.
  if (hasStuckRead()) process.kill(process.pid, 'SIGKILL');
  process.exit(exitCode);
}
