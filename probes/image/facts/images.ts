import { defineFact } from '../../facts.ts';
import type { ListedImage } from '../../host/images/source.ts';
import { kubeletSettings } from '../../node/kubelet/settings.ts';
import { runtime } from '../../node/runtime.ts';
import type { Image } from '../use.ts';

export const imageSocket = defineFact(async (_, facts) => {
  const { socket } = await facts.get(runtime);
  return (await facts.ifKnown(kubeletSettings))?.imageSocket ?? socket;
});

export const listedImages = defineFact(async (host, facts) => host.images(await facts.get(imageSocket)));

export const nameOf = ({ tags, digests, id }: ListedImage): string => tags.toSorted()[0] ?? digests.toSorted()[0] ?? id;

/** Every image on the node whose configuration can be read, in use or not. */
export const cachedImages = defineFact(async (host, facts): Promise<Image[]> => {
  const socket = await facts.get(imageSocket);
  const images = (await facts.get(listedImages)).map(async (listed) => {
    const config = await host.imageConfig(socket, listed.id).catch(() => undefined);
    return config ? [{ id: listed.id, name: nameOf(listed), config }] : [];
  });
  return (await Promise.all(images)).flat().sort((a, b) => (a.name < b.name ? -1 : 1));
});
