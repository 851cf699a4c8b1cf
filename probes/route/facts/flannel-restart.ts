import { defineFact } from '../../facts.ts';
import { hostProcesses } from '../../node/basics.ts';
import { distribution } from '../../node/installation.ts';

/** The shell lines that restart flanneld, after which it makes its link, its entries and its Node's notes anew. */
export const flannelRestart = defineFact(async (_, facts): Promise<string[]> => {
  const process = (await facts.get(hostProcesses)).find(({ program }) => program === 'flanneld');
  if (process && !process.inPod) return ['systemctl restart flanneld'];
  const { name, restartKubelet } = await facts.get(distribution);
  if (name === 'k3s' && !process) return [restartKubelet];
  return ["crictl ps -q --name '^(kube-)?flannel$' | xargs -r crictl stop"];
});
