// Runs nodenet on a node straight from the work tree, with no image.
import { writeTree } from '../host.ts';
import { nodenetCommand } from '../namespace.ts';
import { apiServiceIp } from './addresses.ts';

// In a mount namespace of its own, so that a run without credentials does not find them.
const WITH_ACCOUNT = 'mkdir -p /run/secrets; mount --bind /run/lab-secrets /run/secrets; exec "$@"';

/** A node's `nodenet` and `check`. With `credentials: true` they run as the shipped ServiceAccount, as a pod would. */
export function workTreeAgent(node, { kubectl, pki }) {
  async function issueToken() {
    await kubectl(['apply', '--server-side', '--filename=manifests/base/namespace.yaml,manifests/base/rbac.yaml']);
    const boundToNode = ['--bound-object-kind=Node', `--bound-object-name=${node.name}`];
    const token = await kubectl([
      'create',
      'token',
      'nodenet',
      '--namespace=nodenet',
      '--duration=24h',
      ...boundToNode,
    ]);
    writeTree(`${node.root}/run/lab-secrets/kubernetes.io/serviceaccount`, { token, 'ca.crt': pki.certificate });
  }
  let issued;

  /** The result is execa's, and never a rejection. To leave `serve` running, do not wait for it. */
  async function nodenet(args, { credentials = false, under = [], ...options } = {}) {
    const command = [...under, ...nodenetCommand, ...args];
    if (!credentials) return node.start(command, options);
    await (issued ??= issueToken());
    const env = {
      KUBERNETES_SERVICE_HOST: apiServiceIp,
      KUBERNETES_SERVICE_PORT: '443',
      NODENET_NODE_NAME: node.name,
      NODENET_NODE_IP: node.ip,
      ...options.env,
    };
    return node.start(['unshare', '--mount', 'sh', '-ec', WITH_ACCOUNT, 'sh', ...command], { ...options, env });
  }

  return {
    nodenet,
    /** The token ends with the Node that it is bound to. After this, the next run gets a new one. */
    forgetToken: () => (issued = undefined),
    /** The report of one pass. */
    async check(args = [], options = {}) {
      const { stdout, stderr } = await nodenet(['check', '-o', 'json', ...args], options);
      if (!stdout) throw new Error(stderr);
      return JSON.parse(stdout);
    },
  };
}
