import { defineCheck, skip } from '../check.ts';
import { mayBeStarting } from '../node/cni/agents.ts';
import { configOf } from '../node/cni/config-in-use.ts';
import { calicoNode } from '../node/cni/networks.ts';
import { sh } from '../shell.ts';
import { MTU_FILE, calicoMtuFile as mtuFile } from './facts/calico.ts';
import { PODS_STUCK } from './wording.ts';

export const calicoMtuFile = defineCheck({
  id: 'cni.calico-mtu-file',
  title: "Calico's plugin can read its MTU file",
  about:
    "Calico's plugin reads /var/lib/calico/mtu for every pod, even when its config sets an MTU, and fails unless it holds a number. " +
    'A full disk or a power cut can leave it empty.',
  quietOn: ['a missing file, unless the config has require_mtu_file', 'white space around the number'],
  symptoms: ['failed to read MTU file', 'strconv.Atoi: parsing "": invalid syntax'],
  async run(facts) {
    const config = await configOf(facts, 'Calico');
    const file = await facts.get(mtuFile);
    if (file ? file.mtu !== undefined : !config.plugin.calico?.requireMtuFile) return [];
    if (!file && (await mayBeStarting(facts, calicoNode, config.modifiedAt)))
      return skip('calico-node is still starting');
    const fault = file
      ? `holds ${JSON.stringify(file.text.slice(0, 40))}, which is not a number`
      : 'does not exist, and the config has require_mtu_file';
    return [
      {
        subject: MTU_FILE,
        severity: 'critical',
        summary: `${MTU_FILE} ${fault}`,
        impact: [`${PODS_STUCK} with 'failed to read MTU file'`],
        evidence: [{ source: MTU_FILE, text: fault }],
        remedy: {
          text: `${file ? 'Remove the file, and at once restart' : 'Restart'} calico-node on this node, which writes it anew. Pods that start without it get the config's MTU, or 1500.`,
          commands: file ? [sh`rm ${MTU_FILE}`] : [],
        },
        explainedBy: [{ check: 'cni.agent' }, { check: 'cni.calico-nodename' }],
      },
    ];
  },
});
