// What the Host keeps of each kind of text file. All of it goes into snapshots, so it is only what checks use.

interface TextKind {
  /** Where such files are. One that a config names may be anywhere, so its reader names the kind. */
  paths: RegExp;
  /** Returns the part of a line that is kept. An empty line takes the place of the others, so line numbers stay true. */
  keep(line: string): string | undefined;
}

const matching =
  (pattern: RegExp) =>
  (line: string): string | undefined =>
    pattern.exec(line)?.[0];

/** Where a program takes a remark as part of the value, its mark stays, so that the value is as wrong as it was. */
const withoutRemark = (line: string): string => line.replace(/(#|\r(?!$)).*/s, '$1…');

const SYSCTL_KEY = /^\ufeff?[ \t]*-?[ \t\u00a0]*\/?(?:net|[a-z]*[*?[][^\s./=]*)[./][^=#;]*(?:=[ \t]*)?/;
const SYSCTL_VALUE = /^(?:[\d,\t -]*|0x[\da-f]+)$/i;
/** Such as tcp_fastopen_key and stable_secret. */
const SECRET_SYSCTL = /key|secret/;

function sysctlAssignment(line: string): string | undefined {
  const key = SYSCTL_KEY.exec(line)?.[0];
  if (key === undefined || SECRET_SYSCTL.test(key)) return undefined;
  const rest = line.slice(key.length);
  if (SYSCTL_VALUE.test(rest)) return line;
  const start = /^(?:[\d,-]+|[^\s#;]{0,8})[ \t]*[#;]?/.exec(rest)?.[0] ?? '';
  return start === rest ? line : `${key}${start}…`;
}

/** systemd also ends a line at a carriage return, and other programs do not. Each must see what it would have seen. */
const betweenReturns =
  (keep: TextKind['keep']) =>
  (line: string): string | undefined => {
    const parts = line.split('\r').map((part) => keep(part) ?? (part && '#'));
    return parts.some((part) => part.length > 1) ? parts.join('\r') : undefined;
  };

function resolverLine(line: string): string | undefined {
  const [keyword = '', ...words] = line.match(/\P{White_Space}+/gu) ?? [];
  // dnsmasq writes a port after a `#`.
  if (keyword === 'nameserver') return `${keyword} ${/^[^#;]*([#;]\d*)?/.exec(words[0] ?? '')?.[0] ?? ''}`;
  return ['search', 'options'].includes(keyword) ? [keyword, ...words].join(' ').replace(/ ?[#;].*/, '') : undefined;
}

function firewallServiceLine(line: string): string | undefined {
  const text = line.replace(/#.*/s, '').trim();
  const start = /^(ExecStart=\S+).* (-f\s+\S+)/.exec(text);
  if (start) return start.slice(1).join(' ');
  if (/^(ExecReload=.*flush\s+ruleset|FlushAllOnReload\s*=\s*\w+$|\*nat$)/.test(text)) return text;
  return /(?<=^|;\s*)flush\s+ruleset(\s+\w+)?\s*(;|$)/.exec(text)?.[0];
}

const kinds = {
  sysctl: { paths: /\/sysctl\.(d\/[^/]+|conf)$/, keep: betweenReturns(sysctlAssignment) },
  modules: {
    paths: /\/modules-load\.d\/[^/]+$|^\/etc\/modules$/,
    keep: betweenReturns(matching(/^[ \t]*((br|nf|nft|ip6?|xt)[-_]\w+|vxlan|wireguard)[ \t]*$/)),
  },
  builtInModules: { paths: /\/modules\.builtin$/, keep: matching(/^[\w/-]*\b(br|nf|nft|ip6?|xt)_\w+\.ko/) },
  resolver: { paths: /resolv\.conf$/, keep: resolverLine },
  flannelSubnet: {
    paths: /\/subnet\.env$/,
    keep: (line) =>
      /^FLANNEL_((IPV6_)?(NETWORK|SUBNET)|MTU|IPMASQ)(=|\r?$)/.test(line) ? withoutRemark(line) : undefined,
  },
  /** The unit, the settings and the rules of a service that may flush the firewall. */
  firewallService: {
    paths: /\/nftables\.(service|conf)$|\/firewalld\.conf$|^\/etc\/(iptables\/rules\.v4|sysconfig\/iptables)$/,
    keep: firewallServiceLine,
  },
} satisfies Record<string, TextKind>;

/** Files that hold one name or number. */
const ONE_VALUE = /^\/var\/lib\/calico\/(nodename|mtu)$|^\/sys\/(class\/net|module)\//;

export type FileKindName = keyof typeof kinds | 'oneValue';

/** Returns the function that cuts this file down. It throws for a file that is of no known kind. */
export function cutterFor(path: string, named?: FileKindName): (text: string) => string {
  if (named === 'oneValue' || (named === undefined && ONE_VALUE.test(path)))
    return (text) =>
      text.replace(/^(\s*[^\s#]{0,253}\s*)(.+)?$/s, (_, value: string, more) => (more ? `${value}…` : value));
  const kind: TextKind | undefined = named ? kinds[named] : Object.values(kinds).find(({ paths }) => paths.test(path));
  if (!kind) throw new Error(`nodenet does not read ${path}, because it does not know which parts may be secret`);
  return (text) =>
    text
      .split('\n')
      .map((line) => kind.keep(line) ?? '')
      .join('\n');
}
