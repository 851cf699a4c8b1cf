import t from 'tap';
import { redact } from '../../probes/host/redact.ts';

t.test('hides whatever may be a secret', async (t) => {
  const texts = [
    'proxyconnect tcp: dial http://admin:SECRET@proxy.test:3128: refused',
    'bad proxy admin:SE%40CRET@proxy.test',
    'parse "https://admin:a@SECRET@proxy.test"',
    'Get "https://bucket.test/layer?X-Signature=SECRET&x=1": timeout',
    'Authorization: Bearer SECRET was refused',
    'header "Basic SECRETSECRET"',
    'ETCD_PASSWORD=SECRET',
    'ETCD_PASSWORD="two SECRET words"',
    'password: SECRET',
    'apiKey = SECRET',
    'flanneld --etcd-password SECRET --ip-masq',
    '--token=SECRET',
    'token eyJhbGciOi.SECRET.abc is expired',
    'error: {"name":"x","ipam":{"a":1},"b":"SECRET"} is wrong',
    String.raw`StdinData: "{\"policy\":{\"x\":\"SECRET\"}}" ERRORED`,
    'cut off {"name":"x","b":"SECRET',
    'key:\n-----BEGIN PRIVATE KEY-----\nSECRET\n-----END PRIVATE KEY-----',
    'invalid environment variable "DB=a SECRET"',
    'the key is aGVsbG8x0SECRETaGVsbG8xaGVsbG8=',
    'pass\x1b[0mword=SECRET',
  ];
  for (const text of texts) t.notMatch(redact(text), /SE.*CRET/, text);
  t.equal(redact('StdinData:[123 34 99 110 105 86 101 114 115 105]} failed'), 'StdinData:[…]} failed');
  t.equal(redact('joined with abcdef.0123456789abcdef'), 'joined with [hidden]');
});

t.test('leaves the cause whole', async (t) => {
  const texts = [
    'error getting ClusterInformation: Get "https://[10.96.0.1]:443/apis/crd.projectcalico.org/v1/clusterinformations/default": Service Unavailable',
    'incompatible CNI versions; config is "1.1.0", plugin supports ["0.1.0" "0.2.0" "0.3.0" "0.3.1" "0.4.0" "1.0.0"]',
    'user group "107" is specified without user',
    '"command failed" err="failed complete: too many open files"',
    'failed to read token: open /var/run/secrets/kubernetes.io/serviceaccount/token: no such file or directory',
    'secret "db" not found',
  ];
  for (const text of texts) t.equal(redact(text), text);
});

t.test('gives one short line, which ends as the text does', async (t) => {
  const line = redact(`first\r\n\x07${'wrapper: '.repeat(200)}the cause`);
  t.match(line, /^first wrapper: .* the cause$/);
  t.ok(line.length < 720);
});
