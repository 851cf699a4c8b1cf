import type { Family } from '../address.ts';
import type { Link } from '../host/net/links.ts';
import type { Route, RoutingRule } from '../host/net/routing.ts';
import type { VirtualServers } from './ipvs.ts';
import type { Queues } from './queue.ts';
import type { Table } from './rule.ts';
import type { IpSet } from './statement.ts';

/** The rules, links, routes and sysctls of one network namespace. Each part is read once, when it is first needed. */
export interface Model {
  /** Returns the tables of every store, except dormant ones. An inet table is in both families. */
  tables(family: Family): Promise<Table[]>;
  ipset(name: string): Promise<IpSet | undefined>;
  links(): Promise<Link[]>;
  routes(family: Family): Promise<Route[]>;
  routingRules(family: Family): Promise<RoutingRule[]>;
  /** `undefined` when the kernel does not offer it, or an older snapshot does not hold it. */
  sysctl(path: string): Promise<string | undefined>;
  /** `undefined` when an older snapshot does not hold them. */
  queues?(): Promise<Queues | undefined>;
  /** `undefined` where IPVS serves no Service, or an older snapshot does not hold enough to trace it. */
  virtualServers?(): Promise<VirtualServers | undefined>;
  /** The bridge's port behind which an address lies. */
  portOf?(address: string): string | undefined;
  /** It comes from a file of rules, and has no links, routes or sysctls. */
  rulesOnly?: boolean;
  /** A model that reads the node afresh. */
  again(): Promise<Model>;
}
