// Real firewalld and ufw on a staged node. Their folders in /etc are those of the node's host root.
import { eventually } from './namespace.ts';

const shadow = (root, ...folders) =>
  folders
    .map(
      (folder) =>
        `mkdir -p ${root}${folder}; cp -a ${folder}/. ${root}${folder}; mount --bind ${root}${folder} ${folder}`,
    )
    .join('\n');

/** Runs shell lines as root on the node would. The tools are Python scripts, written for the system's own Python. */
export const asRoot = ({ node }, lines) =>
  node.sh(lines.join('\n'), { env: { PATH: '/usr/sbin:/usr/bin:/sbin:/bin' } });

/** `backend` is `nftables` or `iptables`. */
export async function startFirewalld(lab, { backend = 'nftables' } = {}) {
  await asRoot(lab, [
    shadow(lab.root, '/etc/firewalld'),
    `sed -i 's/^FirewallBackend=.*/FirewallBackend=${backend}/' /etc/firewalld/firewalld.conf`,
    'mount -t tmpfs tmpfs /run; mkdir /run/dbus; dbus-daemon --system --fork',
  ]);
  lab.node.start(['/usr/bin/python3', '/usr/sbin/firewalld', '--nofork', '--nopid', '--log-target', 'console']);
  await eventually('firewalld', () => asRoot(lab, ['firewall-cmd --state']));
}

export function startUfw(lab) {
  return asRoot(lab, [
    shadow(lab.root, '/etc/ufw', '/etc/default'),
    'mount -t tmpfs tmpfs /run',
    // Neither sysctls nor kernel modules are the test's to change.
    `sed -i -E 's/^(IPT_SYSCTL|IPT_MODULES)=.*/\\1=/' /etc/default/ufw`,
    'ufw --force enable',
  ]);
}
