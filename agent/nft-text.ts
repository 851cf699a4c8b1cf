import { networkSource } from '../probes/host/net/source.ts';
import { loadAlone } from '../probes/host/supposed/load.ts';
import { ruleFileOf } from '../probes/host/supposed/rule-file.ts';
import { openSandbox } from '../probes/host/supposed/sandbox.ts';
import { modelOf } from '../probes/packet/load.ts';
import type { Model } from '../probes/packet/model.ts';

/** Lends `use` a model of a file in nft's text form, which nft itself reads in a throwaway namespace. */
export async function withNftText<T>(name: string, text: string, use: (model: Model) => Promise<T>): Promise<T> {
  const ending = new AbortController();
  try {
    const file = ruleFileOf(name, text);
    const sandbox = await openSandbox(ending.signal);
    await loadAlone(sandbox, file);
    const none = (): Promise<never[]> => Promise.resolve([]);
    const model: Model = {
      ...modelOf(networkSource()(sandbox.scope)),
      ...{ rulesOnly: true, links: none, routes: none, routingRules: none },
      sysctl: () => Promise.resolve(undefined),
      again: () => Promise.resolve(model),
    };
    return await use(model);
  } finally {
    ending.abort();
  }
}
