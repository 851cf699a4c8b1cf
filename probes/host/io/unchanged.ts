/** No answer is kept longer than this, in case some change has no sign. */
const MAX_SECONDS = 600;

/** Gives the earlier answer to the question `key`, or else reads it. `lasts` can refuse to keep an answer. */
export type Keeper = <T>(key: string, read: () => Promise<T>, lasts?: (answer: T) => boolean) => Promise<T>;

export const keepNothing: Keeper = (_, read) => read();

/** Answers that outlive a cycle for as long as the kernel says that what they describe has not changed. */
export class Unchanged {
  #kept = { version: '', at: 0, answers: new Map<string, unknown>() };

  /**
   * Starts one reading. `version` is asked once, before anything is read, so a change during the reading makes the next
   * one start afresh. Where it fails, as without the native module, nothing is kept.
   */
  reading(version: () => Promise<string>): Keeper {
    let current: Promise<Map<string, unknown> | undefined> | undefined;
    return async <T>(key: string, read: () => Promise<T>, lasts: (answer: T) => boolean = () => true) => {
      const answers = await (current ??= version().then(
        (it) => this.#answersAt(it),
        () => undefined,
      ));
      // eslint-disable-next-line @typescript-eslint/consistent-type-assertions -- the key names the question, and so its type
      if (answers?.has(key)) return answers.get(key) as T;
      const answer = await read();
      if (lasts(answer)) answers?.set(key, answer);
      return answer;
    };
  }

  #answersAt(version: string): Map<string, unknown> {
    const now = performance.now();
    if (version !== this.#kept.version || now - this.#kept.at > MAX_SECONDS * 1000)
      this.#kept = { version, at: now, answers: new Map() };
    return this.#kept.answers;
  }
}
