import { readFileSync } from 'node:fs';
import t from 'tap';
import { writeTree } from '../lab/host.ts';
import { startFirewalld, startUfw } from '../lab/node-firewalls.ts';
import {
  allOk,
  expectConnections,
  expectMended,
  expectQuiet,
  firewallLab,
  linesOf,
  onKernel,
  withRules,
} from './scenario.ts';

const persisting = (lab, reload) => (problems) => lab.run(...linesOf(problems, 'persist'), ...reload);
const firewalldReload = ['firewall-cmd --reload'];

async function expectMendedWithoutReload(t, lab, connections) {
  await expectConnections(t, lab, connections, 'the commands mend it at once, and open no more');
  t.notMatch(await lab.run('firewall-cmd --get-policies'), /nodenet/, 'with no reload');
}

await t.test('real firewalld', onKernel('firewalld', 'dbus-daemon'), async (t) => {
  // Its reload wipes iptables, which the real kube-proxy would fill again and the staged one does not.
  const lab = await firewallLab(t, { network: 'vxlan', proxy: 'nftables' });
  await startFirewalld(lab);
  await lab.run(...firewalldReload);
  await expectConnections(t, lab, { api: 'ok' }, 'a Service works, as firewalld accepts what was translated');
  const broken = { toPeerPod: 'EHOSTUNREACH', fromPeerPod: 'timeout', dns: 'timeout', kubelet: 'EHOSTUNREACH' };
  const closed = { peerToKubelet: 'EHOSTUNREACH', podToKubelet: 'EHOSTUNREACH', podToOutside: 'EHOSTUNREACH' };
  const problems = await expectMended(t, lab, {
    broken,
    closed,
    async meanwhile(problems) {
      await expectMendedWithoutReload(t, lab, { ...allOk(broken), ...closed });
      await persisting(lab, firewalldReload)(problems);
    },
  });
  t.match(problems, {
    length: 2,
    0: {
      summary: /filter_FWD_public, from firewalld \(zone public\), stops pods/,
      remedy: { commands: { 4: /source address="10.244.0.0\/16" destination address="10.244.0.0\/16" accept/ } },
    },
    1: {
      summary: /filter_IN_public, from firewalld \(zone public\), stops the pod network's tunnel/,
      remedy: {
        commands: [
          /source address="10.77.0.1" port port="10250" protocol="tcp" accept/,
          /"10.77.0.12" port port="8472" protocol="udp"/,
        ],
      },
    },
  });
  t.notMatch(
    await lab.run('cat /etc/firewalld/zones/public.xml; ls /etc/firewalld/policies'),
    /10250|nodenet-\w+\.xml$/m,
    'undo also undoes what was made permanent',
  );

  await lab.run(
    'firewall-cmd --permanent --add-port=10250/tcp --add-port=8472/udp',
    'firewall-cmd --permanent --zone=trusted --add-source=10.244.0.0/16',
    ...firewalldReload,
  );
  await expectQuiet(t, lab, 'configured as the guides say, it raises nothing');

  await t.test("a rich rule of the operator's, in another zone", async (t) => {
    await lab.run(
      'firewall-cmd --zone=internal --add-source=10.77.0.1',
      `firewall-cmd --zone=internal --add-rich-rule='rule family="ipv4" source address="10.77.0.0/24" drop'`,
    );
    t.match(await expectMended(t, lab, { broken: { kubelet: 'timeout' } }), [
      { summary: /zone internal/, remedy: { commands: [/priority="-32768"/] } },
    ]);
  });

  await t.test('a table that only firewalld may edit is reloaded', async (t) => {
    await lab.run(
      'firewall-cmd --permanent --zone=trusted --remove-source=10.244.0.0/16',
      'firewall-cmd --permanent --zone=block --add-source=10.244.0.0/15',
      'firewall-cmd --permanent --zone=block --remove-forward',
      ...firewalldReload,
    );
    // An nft that fails stands in for the flag `owner`, which this firewalld is too old to set.
    const owned = { ...lab, run: (...lines) => lab.run('nft() { return 1; }', ...lines) };
    t.match(
      await expectMended(t, owned, { broken: { toPeerPod: 'EHOSTUNREACH' }, closed: { podToKubelet: 'EHOSTUNREACH' } }),
      [{ summary: /zone block/, remedy: { commands: [/--new-policy/] } }],
    );
  });
});

await t.test('real firewalld with its iptables backend, on IPv6', onKernel('firewalld', 'dbus-daemon'), async (t) => {
  const lab = await firewallLab(t, { family: 'ipv6', proxy: 'nftables' });
  await startFirewalld(lab, { backend: 'iptables' });
  const broken = { toPeerPod: 'ECONNREFUSED', kubelet: 'ECONNREFUSED' };
  const closed = { peerToKubelet: 'ECONNREFUSED', podToKubelet: 'ECONNREFUSED', podToOutside: 'ECONNREFUSED' };
  const mended = { ...allOk(broken), ...closed };
  const problems = await expectMended(t, lab, { broken, meanwhile: () => expectMendedWithoutReload(t, lab, mended) });
  t.match(problems, [{ summary: /from firewalld \(zone public\)/ }, { summary: /from firewalld \(zone public\)/ }]);
  await lab.run(...linesOf(problems, 'commands'), ...linesOf(problems, 'persist'), ...firewalldReload);
  await expectConnections(t, lab, mended, 'the remedy outlives a reload');
  await lab.run(...linesOf(problems, 'undo'));
  await expectConnections(t, lab, broken, 'and undo still undoes it');
});

await t.test('real ufw', onKernel('ufw'), async (t) => {
  const lab = await firewallLab(t, { network: 'routed', proxy: 'iptables-legacy', apiOnNode: true });
  await startUfw(lab);
  await lab.run('ufw reload');
  const problems = await expectMended(t, lab, {
    broken: { api: 'timeout', dns: 'timeout', fromPeerPod: 'timeout', peerToApi: 'timeout' },
    closed: { podToKubelet: 'timeout', peerToKubelet: 'timeout', peerToPod: 'timeout' },
    meanwhile: persisting(lab, ['ufw reload']),
  });
  t.match(problems, {
    length: 2,
    0: {
      summary: 'The DROP policy of filter/INPUT, from ufw, stops pods from reaching the API server',
      remedy: {
        commands: ['ufw allow proto tcp from 10.244.0.0/16 to any port 6443', 'from 10.77.0.12 to any port 6443'],
      },
    },
    1: { remedy: { commands: ['ufw route allow from 10.244.0.0/16 to 10.244.0.0/16'] } },
  });

  await lab.run('ufw allow 6443/tcp', 'ufw default allow routed');
  await expectQuiet(t, lab, 'configured as the guides say, it raises nothing');

  await t.test('a deny rule', async (t) => {
    await lab.run('ufw prepend deny in on cali+');
    t.match(await expectMended(t, lab, { broken: { api: 'timeout' } }), [
      { remedy: { commands: [/^ufw prepend allow/] } },
    ]);
    await lab.run('ufw delete deny in on cali+');
  });

  await t.test('a rule in before.rules, which no command of ufw gets ahead of', async (t) => {
    await lab.run(
      "sed -i 's/^COMMIT/-I ufw-before-input -i cali+ -p tcp --syn -j DROP\\n&/' /etc/ufw/before.rules",
      'ufw reload',
    );
    t.match(await expectMended(t, lab, { broken: { api: 'timeout' }, meanwhile: persisting(lab, ['ufw reload']) }), [
      { summary: /from ufw/, remedy: { persist: [/before.rules$/] } },
    ]);
  });

  await lab.run('ufw disable');
  await expectQuiet(t, lab, 'the chains that `ufw disable` leaves raise nothing');
});

await t.test('saved rules and Docker', onKernel(), async (t) => {
  const lab = await firewallLab(t, { proxy: 'iptables-legacy' });
  // The remedies write to /etc, so the host root's is laid over the machine's, in this namespace only.
  writeTree(lab.root, { '/upper': null, '/work': null });
  await lab.run(`mount -t overlay overlay -o lowerdir=/etc,upperdir=${lab.root}/upper,workdir=${lab.root}/work /etc`);
  const install = (files) => {
    writeTree(lab.root, files);
    return Object.keys(files).map((path) => `install -D ${lab.root}${path} ${path}`);
  };

  const stock = `# sample configuration
*nat
:PREROUTING ACCEPT [0:0]
COMMIT
*filter
:INPUT ACCEPT [0:0]
:FORWARD ACCEPT [0:0]
-A INPUT -m state --state RELATED,ESTABLISHED -j ACCEPT
[3:180] -A INPUT   -p tcp --syn --dport 22 -j ACCEPT
-A INPUT -j REJECT
-A FORWARD -s 10.244.1.6 -p udp -j DROP
-A FORWARD -j REJECT --reject-with icmp-host-prohibited
COMMIT
`;
  const nftables =
    'table inet filter {\n  chain forward { type filter hook forward priority 0; policy drop; }\n  chain input {\n    type filter hook input priority 0;\n    tcp dport 10250 reject\n  }\n}\n';
  const files = {
    'an iptables file': {
      files: { '/etc/sysconfig/iptables': stock },
      load: ['iptables-nft-restore </etc/sysconfig/iptables'],
      broken: { api: 'EHOSTUNREACH', kubelet: 'ECONNREFUSED' },
      sources: ['/etc/sysconfig/iptables:12', '/etc/sysconfig/iptables:10'],
    },
    'a policy in an iptables file': {
      files: { '/etc/iptables/rules.v4': '*filter\n:INPUT ACCEPT\n:FORWARD DROP [0:0]\nCOMMIT\n' },
      load: ['iptables-nft-restore </etc/iptables/rules.v4'],
      broken: { api: 'timeout' },
      sources: ['/etc/iptables/rules.v4:3'],
    },
    'an included nftables file': {
      files: { '/etc/nftables.conf': 'include "/etc/nftables.d/*.nft"\n', '/etc/nftables.d/host.nft': nftables },
      load: ['nft flush ruleset inet', 'nft -f /etc/nftables.conf'],
      broken: { api: 'timeout', kubelet: 'ECONNREFUSED' },
      sources: ['/etc/nftables.d/host.nft:1', '/etc/nftables.d/host.nft:1'],
    },
  };
  for (const [name, { files: tree, load, broken, sources }] of Object.entries(files)) {
    await t.test(name, (t) =>
      withRules(lab, [...install(tree), ...load], async () => {
        const problems = await expectMended(t, lab, { broken, meanwhile: persisting(lab, load) });
        t.same(
          problems.map(({ evidence }) => evidence[1].source),
          sources,
          'is named with its line',
        );
        const [path] = Object.keys(tree);
        t.equal((await lab.run(`cat ${path}`)).trim(), tree[path].trim(), 'and undo puts it back');
        await lab.run(`: >${lab.root}${path}`);
      }),
    );
  }

  // These chains are staged, in the shape that firewalld 2 gives them with its iptables backend.
  const dispatch = [
    ...['INPUT_POLICIES', 'IN_allow-host-ipv6', 'IN_public', 'IN_public_allow'].map((chain) => `-N ${chain}`),
    '-A INPUT -p tcp --syn -j INPUT_POLICIES',
    '-A IN_public -j IN_public_allow',
    ...['IN_allow-host-ipv6', 'IN_public', 'REJECT'].map((target) => `-A INPUT_POLICIES -j ${target}`),
  ].map((it) => `iptables-nft ${it}`);
  await withRules(lab, dispatch, async () => {
    t.match(
      linesOf((await lab.inspect()).problems, 'commands'),
      [/--zone=public /],
      'a policy is not taken for a zone',
    );
  });

  // Docker's rules are staged, and so is systemd's running of the drop-in.
  const docker = [
    '-N DOCKER-USER',
    '-A DOCKER-USER -j RETURN',
    '-N DOCKER',
    '-A FORWARD -j DOCKER-USER',
    '-A FORWARD -o docker0 -j DOCKER',
    '-P FORWARD DROP',
  ].map((it) => `iptables-nft ${it}`);
  await t.test("Docker's policy", (t) =>
    withRules(lab, docker, async () => {
      async function meanwhile(problems) {
        await lab.run(
          ...linesOf(problems, 'persist'),
          'iptables-nft -F DOCKER-USER',
          'iptables-nft -A DOCKER-USER -j RETURN',
        );
        const file = linesOf(problems, 'undo').at(-1).replace('rm -f ', '');
        const hooks = readFileSync(`${lab.root}/upper${file.replace('/etc', '')}`, 'utf8').match(
          /(?<=^ExecStartPost=-).*/gm,
        );
        await lab.run(...hooks, ...hooks);
      }
      t.match(
        await expectMended(t, lab, {
          broken: { api: 'timeout', fromPeerPod: 'timeout' },
          closed: { peerToPod: 'timeout' },
          meanwhile,
        }),
        [{ summary: /policy of filter\/FORWARD, from Docker,/, remedy: { commands: [/-I DOCKER-USER 1/] } }],
      );
      await lab.run('iptables-nft -N cali-FORWARD', 'iptables-nft -A FORWARD -j cali-FORWARD');
      t.match(
        (await lab.inspect()).problems,
        [{ remedy: { commands: [/-A FORWARD/] } }],
        'the remedy stays behind NetworkPolicy',
      );
    }),
  );
});
