// Kernel modules: IP-in-IP, and br_netfilter while it is not loaded.
import { execa } from 'execa';
import { problemsOf } from './ipvs.ts';

const PATIENT = 30;

export async function testModules(t, lab) {
  const { node, peer, pod, ip } = lab;

  /** The connection fails, one finding names the cause, and its commands mend both. */
  async function expectMended(t, connection, expected) {
    t.equal(await lab.call(...connection), 'timeout');
    const problems = await problemsOf(lab);
    t.match(problems, { length: 1, 0: { ...expected, severity: 'critical' } });
    await node.sh(problems[0].remedy.commands.join('\n'));
    t.equal(await lab.call(...connection, PATIENT), 'ok');
    t.same(await problemsOf(lab), []);
  }

  await t.test('br_netfilter is not loaded', async (t) => {
    // `modprobe -r` would unload the bridge module too, and so delete every bridge.
    await execa('rmmod', ['br_netfilter']);
    await expectMended(t, [pod, ip.dnsService, 53], {
      id: 'sysctl.bridge-netfilter',
      remedy: { commands: ['modprobe br_netfilter'] },
    });
  });

  await t.test("a rule drops IP-in-IP, set up as Calico's BGP routes have it", async (t) => {
    const tunnel = (subnet, via) =>
      `ip link set tunl0 up; ip route replace ${subnet} via ${via} dev tunl0 proto bird onlink`;
    await Promise.all([node.sh(tunnel(ip.peerSubnet, ip.peer)), peer.sh(tunnel(ip.podSubnet, ip.node))]);
    await node.sh('ip address add 10.244.1.254/32 dev tunl0');
    const connection = [pod, ip.peerPod, 8080];
    t.equal(await lab.call(...connection, PATIENT), 'ok');
    t.same(await problemsOf(lab), []);
    await node.sh('iptables -I INPUT -p 4 -j DROP');
    await expectMended(t, connection, { id: 'firewall.blocked-flow', summary: /tunnel between nodes/ });
  });
}
