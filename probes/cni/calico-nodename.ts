import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Evidence, Problem } from '../finding.ts';
import { ownNode } from '../node/cluster.ts';
import { type AgentSigns, logsOf, mayBeStarting, signsOf } from '../node/cni/agents.ts';
import { configOf } from '../node/cni/config-in-use.ts';
import { cniConfigs, type PodConfig } from '../node/cni/configs.ts';
import { calicoNode, nodenameFileOf } from '../node/cni/networks.ts';
import { kubeletSettings } from '../node/kubelet/settings.ts';
import { sh } from '../shell.ts';
import { calicoNodenameFile } from './facts/calico.ts';
import { PODS_STUCK } from './wording.ts';

/** A host name proves nothing: clouds and --hostname-override give Nodes other names. */
async function registeredName(facts: Facts): Promise<Evidence | undefined> {
  const override = (await facts.ifKnown(kubeletSettings))?.hostnameOverride?.trim().toLowerCase();
  const name = (await facts.ifKnown(ownNode))?.name ?? facts.settings.nodeName ?? override;
  return name === undefined ? undefined : { source: "the Node's name", text: name };
}

function missing(config: PodConfig, path: string, signs: AgentSigns, later: string | undefined): Problem {
  const advice = signs.running
    ? `Check that calico-node mounts the node's own folder for ${path}, then restart it.`
    : `Get calico-node running on this node: see ${logsOf(signs, 'calico-node')}.`;
  const otherwise =
    later && !signs.present ? ` If Calico was removed, move ${config.path} away, so that ${later} is used.` : '';
  return {
    subject: path,
    severity: 'critical',
    summary: `Calico is the pod network, but calico-node has not written ${path}`,
    impact: [`${PODS_STUCK} with 'stat ${path}: no such file or directory'`],
    evidence: [
      { source: config.path, text: 'is the config in use, and calls the calico plugin' },
      { source: path, text: 'does not exist' },
      { source: 'processes', text: signs.text },
    ],
    remedy: { text: `${advice} Creating the file by hand fixes nothing.${otherwise}` },
    explainedBy: [{ check: 'kubelet.api-server' }, { check: 'proxy.untranslated' }],
  };
}

function misnamed(wrong: Evidence, right: Evidence, isFile: boolean, isUsed: boolean): Problem {
  const [has, needs] = [JSON.stringify(wrong.text.slice(0, 300)), JSON.stringify(right.text)];
  return {
    subject: wrong.source,
    severity: isUsed ? 'critical' : 'warning',
    summary: `${wrong.source} names this node ${has}, but it is ${needs}`,
    impact: [
      isUsed
        ? "Calico's plugin records new pods under another node, so they get no address or no routes"
        : "calico-node, unless NODENAME is set, takes another node's record and tunnel address",
    ],
    evidence: [
      { source: wrong.source, text: has },
      { source: right.source, text: needs },
    ],
    remedy: isFile
      ? {
          text: "Correct the file and restart calico-node on this node. Delete Calico's record of the old name if no node has it, and keep the file out of VM templates.",
          commands: [sh`cp -p ${wrong.source} ${`${wrong.source}.old`}`, sh`printf %s ${right.text} > ${wrong.source}`],
          undo: [sh`mv ${`${wrong.source}.old`} ${wrong.source}`],
        }
      : { text: 'Recreate the calico-node pod on this node, which writes the config anew.' },
  };
}

export const calicoNodename = defineCheck({
  id: 'cni.calico-nodename',
  title: "Calico's nodename file exists and names this node",
  about:
    "Calico's plugin refuses every pod until calico-node has written /var/lib/calico/nodename, even when its config sets " +
    'a name. A file from a VM template or from before a change of host name makes Calico act as another node. The plugin does not trim it, so a newline counts.',
  quietOn: [
    'nodename_file_optional',
    'the first two minutes while calico-node starts',
    'a leftover Calico config, which has its own check',
    'a Node whose name differs from the host name',
    'Calico on etcd, which has names of its own',
  ],
  symptoms: [
    'stat /var/lib/calico/nodename: no such file or directory',
    'stat /var/lib/calico/nodename: no such file or directory: check that the calico/node container is running and has mounted /var/lib/calico/',
    'check that the calico/node container is running and has mounted /var/lib/calico/',
    'Calico node … is already using the IPv4 address',
    'resource does not exist: Node(',
  ],
  async run(facts) {
    const config = await configOf(facts, 'Calico');
    const { nodename, nodenameFileOptional, usesEtcd } = config.plugin.calico ?? {};
    const path = nodenameFileOf(config.plugin);
    const text = await facts.get(calicoNodenameFile);
    if (text === undefined && !nodenameFileOptional) {
      if (await mayBeStarting(facts, calicoNode, config.modifiedAt)) return skip('calico-node is still starting');
      const later = (await facts.get(cniConfigs)).files.find(
        ({ pods }) => pods && !pods.stock && pods.network !== config.network,
      );
      return [missing(config, path, await signsOf(facts, calicoNode), later?.path)];
    }
    if (usesEtcd) return [];

    const configured = nodename === undefined ? undefined : { source: config.path, text: nodename };
    const right =
      (await registeredName(facts)) ??
      configured ??
      (text?.trim() ? { source: 'the name in it', text: text.trim() } : undefined);
    if (!right) return [];
    // With a name in the config, only calico-node reads the file, and it trims.
    const written = configured ? text?.trim() : text;
    if (written && written !== right.text) return [misnamed({ source: path, text: written }, right, true, !configured)];
    return configured && configured.text !== right.text ? [misnamed(configured, right, false, true)] : [];
  },
});
