import { obtain } from '../../probes/memoized.ts';

/** The part of one core that all clients together may use. */
const SHARE = 0.1;
/** Clients that have been quiet may use this much at once. */
const BURST_MS = 200;
/** What the kernel and the parser spend on a job, outside its own time. */
const OVERHEAD_MS = 0.3;

function cpuMs(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

interface Terms {
  /** What the job costs after it has returned. */
  extraMs?: number;
  /** After this long, the job runs out of turn and at no charge. */
  patienceMs?: number;
}

/** Runs clients' jobs within a share of the CPU. Once that is used up, the clients take turns. */
export class Turns {
  /** The client whose turn is next comes first. */
  readonly #waiting = new Map<string, Set<() => number>>();
  #credit = { ms: BURST_MS, at: performance.now() };
  #scheduled = false;

  /** Returns a function that withdraws the job. */
  add(client: string, job: () => void, { extraMs = 0, patienceMs }: Terms = {}): () => void {
    const jobs = obtain(this.#waiting, client, () => new Set());
    const timer = patienceMs === undefined ? undefined : setTimeout(run, patienceMs);
    const withdraw = (): void => {
      clearTimeout(timer);
      if (jobs.delete(run) && jobs.size === 0) this.#waiting.delete(client);
    };
    function run(): number {
      const before = cpuMs();
      withdraw();
      job();
      return cpuMs() - before + OVERHEAD_MS + extraMs;
    }
    jobs.add(run);
    this.#schedule();
    return withdraw;
  }

  charge(ms: number): void {
    const at = performance.now();
    this.#credit = { ms: Math.min(BURST_MS, this.#credit.ms + (at - this.#credit.at) * SHARE) - ms, at };
  }

  /** One job for each round of the event loop, so that a cycle is never kept waiting for long. */
  #schedule(): void {
    if (this.#scheduled || this.#waiting.size === 0) return;
    this.#scheduled = true;
    this.charge(0);
    if (this.#credit.ms > 0) setImmediate(() => this.#next());
    else setTimeout(() => this.#next(), -this.#credit.ms / SHARE);
  }

  #next(): void {
    const [first] = this.#waiting;
    if (first) {
      const [client, jobs] = first;
      this.#waiting.delete(client);
      this.#waiting.set(client, jobs);
      const [run] = jobs;
      this.charge(run?.() ?? 0);
    }
    this.#scheduled = false;
    this.#schedule();
  }
}
