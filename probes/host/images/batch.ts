import { setImmediate } from 'node:timers/promises';

/** Answers many single questions with few calls of `answerAll`: those asked while one call runs share the next. */
export function batched<T>(answerAll: (keys: string[]) => Promise<T>): (key: string) => Promise<T> {
  const answers = new Map<string, Promise<T>>();
  let running: Promise<unknown> = Promise.resolve();
  let next: { keys: string[]; answer: Promise<T> } | undefined;

  function schedule(): NonNullable<typeof next> {
    const keys: string[] = [];
    const answer = running.then(async () => {
      await setImmediate();
      next = undefined;
      return answerAll(keys);
    });
    running = answer.catch(() => undefined);
    return { keys, answer };
  }

  return (key) => {
    const known = answers.get(key);
    if (known) return known;
    next ??= schedule();
    next.keys.push(key);
    answers.set(key, next.answer);
    return next.answer;
  };
}
