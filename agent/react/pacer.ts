import { readFileSync } from 'node:fs';
import { Allowance, Bell } from '../serve/schedule.ts';

/** In CPU seconds: passes may use 15 millicores over time, and this much at once. */
const [RESERVE, CPU_PER_SECOND] = [2, 0.015];

/** How long a change waits for those that come with it, and how much of the reserve must be left for its pass. */
const terms = {
  urgent: { gatherSeconds: 0.2, needs: 0 },
  routine: { gatherSeconds: 1.2, needs: 0.9 * RESERVE },
};
type Urgency = keyof typeof terms;

/** The share of its cost that a pass pays. The reserve is there to limit passes that find nothing. */
const shares = { nothing: 1, changes: 0.25, findings: 0.1 };
export type Found = keyof typeof shares;

const IDLE_SECONDS = 3600;
const TICKS_PER_SECOND = 100;

/** The CPU time of this process and of the tools that it has run. Node tells only its own. */
function cpuSeconds(): number {
  const fields = readFileSync('/proc/self/stat', 'utf8').replace(/.*\) /s, '').split(' ');
  return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0) / TICKS_PER_SECOND;
}

/** Gathers changes into passes, within a budget of CPU. Routine changes never use up what an urgent one needs. */
export class Pacer {
  readonly #bell = new Bell();
  readonly #budget = new Allowance(RESERVE, CPU_PER_SECOND);
  readonly #askedAt = new Map<Urgency, number>();
  readonly #cpuSeconds: () => number;

  constructor(cpu = cpuSeconds) {
    this.#cpuSeconds = cpu;
  }

  ask(urgency: Urgency): void {
    if (this.#askedAt.has(urgency)) return;
    this.#askedAt.set(urgency, performance.now());
    this.#bell.ring();
  }

  async run(stop: AbortSignal, pass: (urgent: boolean) => Promise<Found>): Promise<void> {
    while (await this.#bell.wait(this.#secondsToWait(), stop)) {
      if (this.#secondsToWait() > 0) continue;
      const urgent = this.#askedAt.has('urgent');
      // A change from here on may come too late for this pass, and so asks for another.
      this.#askedAt.clear();
      const before = this.#cpuSeconds();
      const found = await pass(urgent);
      this.#budget.spend((this.#cpuSeconds() - before) * shares[found]);
    }
  }

  #secondsToWait(): number {
    const waits = [...this.#askedAt].map(([urgency, at]) => {
      const { gatherSeconds, needs } = terms[urgency];
      return Math.max(gatherSeconds - (performance.now() - at) / 1000, this.#budget.secondsUntil(needs));
    });
    return Math.min(IDLE_SECONDS, ...waits);
  }
}
