// Random faults in a node's rules and tables, in iptables and in native nftables alike.
import { quote } from 'shlex';

const BASE_CHAINS = {
  filter: ['INPUT', 'FORWARD', 'OUTPUT'],
  mangle: ['PREROUTING', 'INPUT', 'FORWARD', 'OUTPUT', 'POSTROUTING'],
  raw: ['PREROUTING', 'OUTPUT'],
};
const PORTS = [53, 80, 443, 6443, 8080, 8472, 9999, 10250];

function iptablesRules({ iptables }) {
  let table;
  const counts = new Map();
  return iptables.split('\n').flatMap((line) => {
    if (line.startsWith('*')) table = line.slice(1);
    const [, chain, text] = /^-A (\S+) (.*)/.exec(line) ?? [];
    if (!chain) return [];
    counts.set(`${table} ${chain}`, (counts.get(`${table} ${chain}`) ?? 0) + 1);
    return [{ table, chain, text, position: counts.get(`${table} ${chain}`) }];
  });
}

/** The rules and the elements of the IPv4 table, each with the chain, set or map that holds it. */
function nftItems({ nft }) {
  const [, body = ''] = /^table ip kube-proxy \{(.*?)^\}/ms.exec(nft) ?? [];
  return [...body.matchAll(/^\t(chain|set|map) (\S+) \{.*?\n(.*?)^\t\}/gms)].flatMap(([, kind, chain, lines]) => {
    if (kind === 'chain')
      return [...lines.matchAll(/^\t\t(.*) # handle \d+$/gm)].map(([, text], index) => ({
        chain,
        text,
        position: index + 1,
      }));
    const [, elements = ''] = /elements = \{(.*?)\}/s.exec(lines) ?? [];
    return elements
      .split(',')
      .filter(Boolean)
      .map((it) => ({ chain, element: it.split(/ : | comment /)[0].trim(), text: it }));
  });
}

/** A finding names a rule by its chain, by the chain that it leads to, or as the masquerade rule. */
function namesOf({ chain, text }) {
  const onward = /(?:-j|jump|goto) (\S+-\S+)/.exec(text)?.[1];
  return [[chain], ...(onward ? [[onward]] : []), ...(/masq/i.test(text) ? [[/masquerade/i]] : [])];
}

/** The same match in both languages. */
function randomMatch(dice, { state, addresses, ranges }) {
  const [target, link, protocol, port] = [[...addresses, ...ranges], state.links, ['tcp', 'udp'], PORTS].map(dice.pick);
  const ctState = dice.pick(['new', 'established', 'invalid']);
  return dice.pick([
    ['', ''],
    [`-s ${target}`, `ip saddr ${target}`],
    [`-d ${target}`, `ip daddr ${target}`],
    [`-i ${link.name}`, `iifname "${link.name}"`],
    [`-o ${link.name}`, `oifname "${link.name}"`],
    [`-p ${protocol}`, `meta l4proto ${protocol}`],
    [`-p ${protocol} --dport ${port}`, `${protocol} dport ${port}`],
    [`-p ${protocol} --sport ${port}`, `${protocol} sport ${port}`],
    [`-m conntrack --ctstate ${ctState}`, `ct state ${ctState}`],
    ['-m length --length 1000:65535', 'meta length >= 1000'],
  ]);
}

/** Adds one to some number of the rule, outside its comment and the names of chains. */
function withOtherNumber(dice, text) {
  const plain = text.replace(/"[^"]*"/g, (comment) => '"'.repeat(comment.length));
  const numbers = [...plain.matchAll(/(?<=[ .:])\d+(?=[ .:]|\/\d|$)/g)];
  if (numbers.length === 0) return undefined;
  const { 0: number, index } = dice.pick(numbers);
  return `${text.slice(0, index)}${Number(number) + 1}${text.slice(index + number.length)}`;
}

function changeIptables(dice, rule) {
  const { table, chain, text, position } = rule;
  const retargeted = text.replace(
    /-j .*/,
    `-j ${dice.pick(['ACCEPT', 'RETURN', ...(table === 'nat' ? [] : ['DROP'])])}`,
  );
  const changed = dice.pick([undefined, withOtherNumber(dice, text), retargeted]);
  const how = changed ? `-R ${chain} ${position} ${changed}` : `-D ${chain} ${text}`;
  return { run: `iptables -t ${table} ${how}`, names: namesOf(rule) };
}

function changeNft(dice, item) {
  const { chain, text, position, element } = item;
  const names = namesOf(item);
  if (element) return { run: `nft ${quote(`delete element ip kube-proxy ${chain} { ${element} }`)}`, names };
  // Handles change when the table is put back.
  const handle = `$(nft -a list chain ip kube-proxy ${chain} | grep -oP '^\\t\\t.* # handle \\K\\d+' | sed -n ${position}p)`;
  const changed = dice.pick([undefined, withOtherNumber(dice, text)]);
  return {
    run: `nft ${changed ? 'replace' : 'delete'} rule ip kube-proxy ${chain} handle ${handle} ${changed ? quote(changed) : ''}`,
    names,
  };
}

function addIptables(dice, target) {
  const table = dice.pick(['filter', 'filter', 'mangle', 'raw']);
  const chain = dice.pick(BASE_CHAINS[table]);
  const verdicts = {
    filter: ['DROP', 'REJECT', 'ACCEPT'],
    mangle: ['DROP', 'MARK --set-mark 0x4000'],
    raw: ['DROP', 'NOTRACK'],
  };
  const verdict = dice.pick(verdicts[table]);
  const run = `iptables -t ${table} ${dice.pick(['-I', '-A'])} ${chain} ${randomMatch(dice, target)[0]} -j ${verdict}`;
  return { run, names: [[chain, new RegExp(verdict.split(' ')[0], 'i')]] };
}

function nftTable(dice, body) {
  const hook = dice.pick(['prerouting', 'input', 'forward', 'output', 'postrouting']);
  const chain = `chain own { type filter hook ${hook} priority ${dice.pick([-300, -10, 10, 200])}; ${body}; }`;
  return {
    run: `nft ${quote(`table ${dice.pick(['ip', 'inet'])} added { ${chain}; }`)}`,
    names: [[/added\/own|added own/]],
  };
}

export function firewallRule(dice, target) {
  const existing = [
    ...iptablesRules(target.state).map((rule) => () => changeIptables(dice, rule)),
    ...nftItems(target.state).map((item) => () => changeNft(dice, item)),
  ];
  return dice.weighted([
    [3, () => dice.pick(existing)()],
    [2, () => addIptables(dice, target)],
    [1, () => nftTable(dice, `${randomMatch(dice, target)[1]} ${dice.pick(['drop', 'reject'])}`)],
  ]);
}

export function firewallTable(dice, { state }) {
  const [rules, items] = [iptablesRules(state), nftItems(state)];
  const { table, chain } = dice.pick(rules);
  const ofTable = [
    [new RegExp(`\\b${table}\\b`)],
    [/kube-proxy/, /table|rules/],
    ...rules.filter((it) => it.table === table).flatMap(namesOf),
  ];
  const ofChain = (all, name) => all.filter((it) => it.chain === name).flatMap(namesOf);
  const base = dice.pick(BASE_CHAINS.filter);
  const native = () => {
    const { chain, element } = dice.pick(items);
    const names = [[/kube-proxy/, /table|rule/]];
    return [
      { run: `nft ${dice.pick(['flush', 'delete'])} table ip kube-proxy`, names },
      { run: "nft 'add table ip kube-proxy { flags dormant; }'", names: [[/dormant/]] },
      ...(element ? [] : [{ run: `nft flush chain ip kube-proxy ${chain}`, names: ofChain(items, chain) }]),
    ];
  };
  return dice.pick([
    { run: dice.pick([`iptables -t ${table} -F`, `nft delete table ip ${table}`]), names: ofTable },
    { run: `iptables -t ${table} -F ${chain}`, names: ofChain(rules, chain) },
    { run: `iptables -P ${base} DROP`, names: [[base, /policy/i]] },
    nftTable(dice, `policy ${dice.pick(['drop', 'accept'])}`),
    ...(items.length > 0 ? native() : []),
  ]);
}
