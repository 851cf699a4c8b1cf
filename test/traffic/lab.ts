// A staged node whose first pod is the probe pod. The peer runs no agent, and there is no API server.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { execa } from 'execa';
import { eventually } from '../lab/namespace.ts';
import { stageNode } from '../lab/node.ts';

/** Gives the first pod this name, and a process that the node can see. */
export async function namePod(lab, namespace, name) {
  const folder = `${lab.root}/var/lib/cni/results`;
  const file = `${folder}/${readdirSync(folder).sort()[0]}`;
  const cniArgs = [
    ['K8S_POD_NAMESPACE', namespace],
    ['K8S_POD_NAME', name],
  ];
  writeFileSync(file, JSON.stringify({ ...JSON.parse(readFileSync(file, 'utf8')), cniArgs }));
  const spaces = [`--net=/proc/${lab.pod.pid}/ns/net`, `--pid=/proc/${lab.node.pid}/ns/pid_for_children`];
  execa('nsenter', [...spaces, 'sleep', 'inf'], { reject: false });
  await eventually('the pod to sleep', () => lab.node.sh('grep -qx sleep /proc/[0-9]*/comm; echo found'));
}

export async function stageProbed(t, { probePod = true, ...options } = {}) {
  const lab = await stageNode(t, options);
  if (probePod) await namePod(lab, 'nodenet', 'nodenet-probe-x7k2p');
  return {
    ...lab,
    /** Replaces the rules of the switch between the nodes, which neither can see. */
    between: (...rules) => filter(lab.controlPlane, 'bridge', 'forward', rules),
    /** The report of these checks, with the reason of the first. */
    async look(only, ...more) {
      const report = await lab.check('--only', only, ...more);
      return { ...report, reason: report.checks.find(({ id }) => id === only.split(',')[0])?.reason };
    },
  };
}

/** Replaces the rules that a test has put on one hook of a namespace. */
export function filter(space, family, hook, rules, chain = '') {
  const table = `table ${family} staged_${hook}`;
  const base = `chain ${hook} { type filter hook ${hook} priority 0\n${rules.join('\n')}\n}`;
  return space.exec(['nft', '-f', '-'], { input: `${table}\ndelete ${table}\n${table} {\n${chain}\n${base}\n}\n` });
}

/** Chains in the shape of kube-router's, which reject what these matches select. */
export const denyByPolicy = (space, ...matches) =>
  space.sh(`iptables -N KUBE-POD-FW-A; iptables -N KUBE-ROUTER-FORWARD
    iptables -A KUBE-POD-FW-A -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT; iptables -A KUBE-POD-FW-A -j REJECT
    ${matches.map((match) => `iptables -A KUBE-ROUTER-FORWARD ${match} -j KUBE-POD-FW-A`).join('\n')}
    iptables -I FORWARD -j KUBE-ROUTER-FORWARD`);

export const lines = ({ evidence }) => evidence.map(({ source, text }) => `${source}: ${text}`).join('\n');

/** The status of each kind of flow, as `kind status`. */
export const standings = ({ flows }) => [...new Set(flows.map(({ kind, status }) => `${kind} ${status}`))];
