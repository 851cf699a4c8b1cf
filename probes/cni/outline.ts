import type { Outline } from '../check.ts';
import { cniConfigs } from '../node/cni/configs.ts';
import { podNetwork } from '../node/pods/network.ts';

export const configOutline: Outline = {
  name: 'CNI configs',
  async lines(facts) {
    const { settings, files, selected } = await facts.get(cniConfigs);
    return [
      `${settings.runtime} reads ${settings.configDir} and runs plugins from ${settings.pluginDirs.join(', ')}`,
      ...files.map((file) => {
        const plugins = (file.pods ?? file.config)?.plugins.map(({ type, mtu }) =>
          mtu ? `${type} (MTU ${mtu})` : type,
        );
        return `${file.path}${selected.includes(file) ? ' (selected)' : ''}: ${plugins?.join(', ') ?? file.fault ?? 'unreadable'}`;
      }),
    ];
  },
};

export const networkOutline: Outline = {
  name: 'pod network',
  async lines(facts) {
    const { cni, dataplane, bridge, clusterRanges, tunnels } = await facts.get(podNetwork);
    return [
      `${cni ?? 'no CNI'} on ${dataplane}`,
      ...clusterRanges.map((range) => `cluster range ${range}`),
      ...(bridge ? [`bridge ${bridge.name}, MTU ${bridge.mtu}`] : []),
      ...tunnels.map(
        ({ link, kind, port }) => `tunnel ${link.name}, ${kind}${port ? ` on port ${port}` : ''}, MTU ${link.mtu}`,
      ),
    ];
  },
};
