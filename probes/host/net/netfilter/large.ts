import * as z from 'zod';
import { isNewer } from '../../../text.ts';
import type { TableName } from './listing.ts';
import type { Nft } from './nft.ts';

const MAX_BATCH = 300;

/** What one reading of a large table leaves to the next. */
export interface LargeTableMemory {
  /** The chains that were asked for. */
  asked: Set<string>;
  /** Those chains, each with its fingerprint. A rule's inline map cannot change unless the rule does. */
  decoded: Map<string, { fingerprint: string; objects: unknown[] }>;
}

const metainfo = z.object({ metainfo: z.object({ version: z.string() }) });

const filledMap = z.object({ map: z.object({ elem: z.instanceof(Array) }) });

export function countElements(objects: unknown[]): number {
  return filledMap.safeParse(objects.at(-1)).data?.map.elem.length ?? 0;
}

/** From 1.1.1 on, nft can list several chains from one fetch. */
export function listsInBatches(objects: unknown[]): boolean {
  const version = metainfo.safeParse(objects[0]).data?.metainfo.version ?? '0';
  return !isNewer('1.1.1', version);
}

/**
 * Reads single chains of kube-proxy's table. To list even one, nft fetches each Service's inline map with a request of
 * its own, which takes seconds on a large node. So a chain is listed only when it has changed, and then with many others,
 * or in a way that fetches no map.
 */
export class LargeTable {
  readonly #nft: Nft;
  readonly #name: TableName;
  readonly #batches: boolean;
  readonly #before: LargeTableMemory;
  readonly #read = new Map<string, unknown[] | undefined>();
  readonly #likely: Set<string>;
  #fingerprints: Promise<Map<string, string>> | undefined;
  #queue: Promise<unknown> = Promise.resolve();

  readonly memory: LargeTableMemory = { asked: new Set(), decoded: new Map() };

  constructor(nft: Nft, name: TableName, batches: boolean, baseChains: string[], before: LargeTableMemory | undefined) {
    this.#nft = nft;
    this.#name = name;
    this.#batches = batches;
    this.#before = before ?? this.memory;
    this.#likely = new Set([...baseChains, ...this.#before.asked]);
  }

  async chain(chain: string): Promise<unknown[] | undefined> {
    // Fingerprints are taken before any listing, so that a change between the two is seen in the next cycle.
    const fingerprints = await (this.#fingerprints ??= this.#nft.fingerprints(this.#name, [...this.#before.asked]));
    const [fingerprint, kept] = [fingerprints.get(chain), this.#before.decoded.get(chain)];
    const list = (): Promise<unknown[] | undefined> => (this.#batches ? this.#inBatch(chain) : this.#alone(chain));
    const objects = kept && kept.fingerprint === fingerprint ? kept.objects : await list();
    if (objects) this.memory.asked.add(chain);
    if (objects && fingerprint !== undefined) this.memory.decoded.set(chain, { fingerprint, objects });
    return objects;
  }

  async #alone(chain: string): Promise<unknown[] | undefined> {
    const cheap = await this.#nft.chainWithoutSets(this.#name, chain, 'cluster-ips');
    return cheap ?? this.#nft.list('chain', this.#name, chain);
  }

  #inBatch(chain: string): Promise<unknown[] | undefined> {
    this.#likely.add(chain);
    const turn = this.#queue.then(async () => {
      if (!this.#read.has(chain)) await this.#fetch(chain);
      return this.#read.get(chain);
    });
    this.#queue = turn.catch(() => undefined);
    return turn;
  }

  async #fetch(chain: string): Promise<void> {
    const names = [...new Set([chain, ...this.#likely])].filter((name) => !this.#read.has(name)).slice(0, MAX_BATCH);
    this.#likely.clear();
    // One chain that is gone fails the whole batch.
    const listings = (names.length > 1 ? await this.#nft.chains(this.#name, names) : undefined) ?? [
      await this.#nft.list('chain', this.#name, chain),
    ];
    for (const [index, objects] of listings.entries()) {
      this.#read.set(names[index] ?? chain, objects);
      for (const [, target = ''] of JSON.stringify(objects ?? []).matchAll(/"target":"([^"\\]+)"/g))
        this.#likely.add(target);
    }
  }
}
