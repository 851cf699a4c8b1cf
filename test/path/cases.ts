// What the tests of single cases share: a layout, real connections in it, and a check's result on one of its nodes.
import { runCheck } from '../../probes/inspect.ts';
import { needsRoot } from '../lab/namespace.ts';
import { dial, getsThrough, isAnswered } from './compare.ts';
import { PORT } from './layout.ts';

export const options = { skip: needsRoot('iptables-legacy', 'iptables-nft', 'nft'), timeout: 900_000 };

export const works = ({ space }, address, port = PORT) => getsThrough({ space, to: { address, port } });

export const fails = async ({ space }, address, port = PORT) =>
  !isAnswered(await dial({ space, to: { address, port } }, 700));

/** Runs a check on the first node. */
export const judge = async (t, check, layout, more) =>
  runCheck(check, (await layout.read(t, layout.nodes[0], more)).facts);

export const quiet = { problems: { length: 0 }, undecided: undefined };
