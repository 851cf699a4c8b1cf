import t from 'tap';
import { networkPolicy } from '../../agent/why/schemas.ts';
import { denials } from '../../agent/why/policy.ts';

const party = (namespace, app, address) => ({
  address,
  pod: { namespace, name: app, labels: { app }, ports: [{ name: 'sql', port: 5432, protocol: 'tcp' }] },
  namespaceLabels: { team: namespace },
});
const traffic = {
  from: party('shop', 'web', '10.0.1.2'),
  to: party('data', 'db', '10.0.2.2'),
  port: 5432,
  protocol: 'tcp',
};

const policy = (namespace, spec) => networkPolicy.parse({ metadata: { name: 'p', namespace }, spec });
const ingress = (...rules) => policy('data', { podSelector: {}, policyTypes: ['Ingress'], ingress: rules });
const egress = (...rules) => policy('shop', { podSelector: {}, policyTypes: ['Egress'], egress: rules });
const labelled = (matchLabels) => ({ matchLabels });
const where = (operator, key, values) => ({ namespaceSelector: { matchExpressions: [{ key, operator, values }] } });

for (const [name, policies, sides] of [
  ['no policy', [], []],
  ['deny all, on both sides', [ingress(), egress()], ['egress', 'ingress']],
  ['a policy of another namespace', [policy('shop', { podSelector: {}, policyTypes: ['Ingress'] })], []],
  ['a policy for other pods', [policy('data', { podSelector: labelled({ app: 'x' }), policyTypes: ['Ingress'] })], []],
  ['an empty rule allows all', [ingress({})], []],
  ['policies add up', [ingress(), ingress({ ports: [{ port: 5432 }] })], []],
  [
    'a pod selector alone means its own namespace',
    [ingress({ from: [{ podSelector: labelled({ app: 'web' }) }] })],
    ['ingress'],
  ],
  ['an empty namespace selector means all', [ingress({ from: [{ namespaceSelector: {} }] })], []],
  [
    'both selectors of one peer must hold',
    [ingress({ from: [{ namespaceSelector: {}, podSelector: labelled({ app: 'x' }) }] })],
    ['ingress'],
  ],
  [
    'either of two peers is enough',
    [ingress({ from: [{ namespaceSelector: labelled({ team: 'shop' }) }, { podSelector: {} }] })],
    [],
  ],
  ['In', [ingress({ from: [where('In', 'team', ['shop'])] })], []],
  ['NotIn', [ingress({ from: [where('NotIn', 'team', ['shop'])] })], ['ingress']],
  ['NotIn, of a label that is not set', [ingress({ from: [where('NotIn', 'zone', ['a'])] })], []],
  ['Exists', [ingress({ from: [where('Exists', 'zone')] })], ['ingress']],
  ['DoesNotExist', [ingress({ from: [where('DoesNotExist', 'team')] })], ['ingress']],
  ['an address block', [egress({ to: [{ ipBlock: { cidr: '10.0.0.0/8' } }] })], []],
  ['its exception', [egress({ to: [{ ipBlock: { cidr: '10.0.0.0/8', except: ['10.0.2.0/24'] } }] })], ['egress']],
  ["the server's name for the port", [egress({ ports: [{ port: 'sql' }] })], []],
  ['another name', [egress({ ports: [{ port: 'http' }] })], ['egress']],
  ['a range of ports', [ingress({ ports: [{ port: 5000, endPort: 5432 }] })], []],
  ['another protocol', [ingress({ ports: [{ port: 5432, protocol: 'UDP' }] })], ['ingress']],
]) {
  t.same(
    denials(policies, traffic).map(({ side }) => side),
    sides,
    name,
  );
}
