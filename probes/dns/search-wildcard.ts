import { defineCheck, skip } from '../check.ts';
import { Absent } from '../errors.ts';
import { defineFact } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { clusterResolvers } from '../flows/probed/dns.ts';
import { originsFor } from '../flows/probed/origins.ts';
import { kubeletResolvConf } from '../node/resolv-conf.ts';

/** It has the shape of an outside name, and nobody has reason to create it. */
const NO_SUCH_NAME = 'nodenet-probe.invalid';
const MOST_DOMAINS = 6;
const DOMAIN = /^(?=.{1,200}$)([\w-]{1,63}\.)*[\w-]{1,63}$/;

/** What the cluster DNS says of a name that does not exist, under each search domain that pods inherit. */
const searchAnswers = defineFact(async (host, facts) => {
  const [{ path, search }, { servers, domain: own }] = await Promise.all([
    facts.get(kubeletResolvConf),
    facts.get(clusterResolvers),
  ]);
  const domains = [...new Set(search.map((it) => it.replace(/\.$/, '')))].filter(
    (it) => DOMAIN.test(it) && !`.${it}`.endsWith(`.${own}`),
  );
  const [address] = servers;
  if (address === undefined || domains.length === 0) throw new Absent('pods inherit no search domain from this node');
  const [from] = await originsFor(facts, address);
  const answers = domains.slice(0, MOST_DOMAINS).map(async (domain) => {
    const name = `${NO_SUCH_NAME}.${domain}.`;
    return { path, domain, name, address, ...(await host.askDns({ address, port: 53, netns: from?.netns }, name)) };
  });
  return Promise.all(answers);
});

export const searchWildcard = defineCheck({
  id: 'dns.search-wildcard',
  title: 'No search domain that pods inherit answers for every name',
  about:
    "Pods inherit the search domains of the kubelet's resolv.conf, and with `ndots:5` they try an outside name under " +
    'each before they try it as it is. If one has a wildcard record, every outside name resolves to that address. The ' +
    'agent asks the cluster DNS for a name that does not exist under each domain.',
  quietOn: [
    'An ordinary search domain, under which the name does not exist',
    '`search .`',
    'An answer with no address',
  ],
  symptoms: ['x509: certificate is valid for …, not …', 'every name resolves to the same address'],
  async run(facts) {
    const answers = await facts.get(searchAnswers);
    if (answers.every(({ result }) => result === 'timeout' || result === 'unreachable'))
      return skip('the cluster DNS gave no answer for any search domain');
    return answers
      .filter(({ result, records = 0 }) => result === 'answered' && records > 0)
      .map(({ path, domain, name, address }): Problem => ({
        subject: `search ${domain}`,
        severity: 'warning',
        summary: `Every name under the search domain ${domain} resolves, so pods get a wrong address for outside names`,
        impact: [
          `in a pod, example.com resolves as example.com.${domain}, so calls reach the wrong server or fail its certificate`,
        ],
        evidence: [
          { source: path, text: `search ${domain}` },
          { source: `${name} at ${address}`, text: 'has an address, though the name was made up' },
        ],
        remedy: {
          text: `Remove the wildcard record of ${domain}, or give the kubelet a resolv.conf without that domain (resolvConf). After the second, recreate this node's pods, which keep the old file.`,
        },
      }));
  },
});
