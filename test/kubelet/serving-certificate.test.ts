import { existsSync } from 'node:fs';
import t from 'tap';
import { readGauge } from '../../probes/inspect.ts';
import { kubelet } from '../../probes/kubelet/index.ts';
import { servingCertificate } from '../../probes/kubelet/serving-certificate.ts';
import { kubeletFiles, scratch, stagedFacts, writeTree } from '../lab/host.ts';
import { namespace, needsRoot } from '../lab/namespace.ts';
import { runRemedy } from '../sysctl/remedies.ts';
import { configWith, judgeCases, judgeNode } from '../sysctl/verdict.ts';
import { answering, DAY, inDays, selfSigned } from './certificates.ts';

const [day, year, decade] = await Promise.all([1, 365, 3650].map((days) => selfSigned(t, days)));
const OWN = '/var/lib/kubelet/pki/kubelet.crt';
const ROTATED = '/var/lib/kubelet/pki/kubelet-server-current.pem';
const at = (days, files, host = {}) => ({ files, host: { ...inDays(days), ...host } });
const served = (days) => answering({ certificate: { notBefore: Date.now(), notAfter: Date.now() + days * DAY } });

t.test('judges the certificate in use', (t) =>
  judgeCases(t, servingCertificate, [
    ['expired', at(366, { [OWN]: year.cert }), 'warning'],
    ['two weeks left', at(351, { [OWN]: year.cert }), 'warning'],
    ['not valid yet', at(-1, { [OWN]: year.cert }), 'warning'],
    ['renewed on disk, and the old one still served', at(2, { [OWN]: year.cert }, served(1)), 'warning'],
    [
      'an explicit file',
      at(2, { ...configWith('tlsCertFile: /tls.crt'), '/tls.crt': day.cert, [OWN]: year.cert }),
      'warning',
    ],
    ['CRLF and a heading', at(2, { [OWN]: `# mine\r\n${day.cert.replaceAll('\n', '\r\n')}` }), 'warning'],
    ['self-signed and valid', at(100, { [OWN]: year.cert }), 'pass'],
    ['short-lived, with a fifth of its life left', at(0.8, { [OWN]: day.cert }), 'pass'],
    ['half a year left of ten', at(3470, { [OWN]: decade.cert }), 'pass'],
    ['an old file, and a valid one served', at(2, { [OWN]: day.cert }, served(365)), 'pass'],
    [
      'an old kubelet.crt beside the rotated one',
      at(2, { ...configWith('serverTLSBootstrap: true'), [OWN]: day.cert, [ROTATED]: year.key + year.cert }),
      'pass',
    ],
    ['a renewal that is pending', at(2, { ...configWith('serverTLSBootstrap: true'), [ROTATED]: day.cert }), 'skipped'],
    ['none yet', at(0, {}), 'skipped'],
    ['a damaged file', at(0, { [OWN]: 'x' }), `error: ${OWN} holds no certificate`],
  ]),
);

t.test('blames the clock for one that is not valid yet', async (t) => {
  t.match((await judgeNode(t, servingCertificate, at(-1, { [OWN]: year.cert }))).problems[0].remedy, { text: /clock/ });
});

t.test("leaves in place a kubelet.crt that the cluster's authority signed", async (t) => {
  const host = answering({ certificate: { issuer: 'CN=10.152.183.1', notBefore: 0, notAfter: DAY } });
  const [{ remedy }] = (await judgeNode(t, servingCertificate, { host })).problems;
  t.match(remedy, { text: 'same issuer', commands: undefined });
});

t.test('the remedy sets the old pair aside and restarts the kubelet', { skip: needsRoot() }, async (t) => {
  const files = { [OWN]: day.cert, [OWN.replace('crt', 'key')]: day.key };
  const [{ remedy }] = (await judgeNode(t, servingCertificate, at(2, files))).problems;
  const [space, root] = [await namespace(t), writeTree(scratch(t), files)];
  const present = () => Object.keys(files).map((path) => existsSync(root + path));
  t.same(await runRemedy(space, root, remedy.commands), ['systemctl restart kubelet']);
  t.same(present(), [false, false]);
  await runRemedy(space, root, remedy.undo);
  t.same(present(), [true, true]);
});

t.test('has gauges for the connect time and the expiry', async (t) => {
  const host = answering({ connectSeconds: 0.25, certificate: { notAfter: 7000 } });
  const facts = stagedFacts(t, { files: kubeletFiles, host });
  const results = await Promise.all(kubelet.gauges.map((gauge) => readGauge(gauge, facts)));
  t.same(
    results.map(({ readings }) => readings),
    [[{ value: 0.25 }], [{ labels: { kind: 'serving' }, value: 7 }]],
  );
});
