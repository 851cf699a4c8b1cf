/** Calls a method by its name, as recording and replaying need to. */
export async function callHost(host: object, method: string, args: unknown[]): Promise<unknown> {
  const found: unknown = Reflect.get(host, method);
  if (typeof found !== 'function') throw new Error(`the Host has no method ${method}`);
  const answer: unknown = await Reflect.apply(found, host, args);
  return answer;
}
