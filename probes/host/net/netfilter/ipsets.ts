import { ToolError } from '../../io/tool.ts';
import { runIn, type Scope } from '../run.ts';
import { LARGE_IPSET, MAX_LISTED_ENTRIES, tooLargeToList } from './listing.ts';

/** A set with more entries than this is asked and never listed. */
const MANY_ENTRIES = 5000;

/** `ipset test` answers for these as the kernel would for a packet. */
const TESTABLE = /^hash:(ip|net)(,(ip|net|port))*$/;

export async function saveIpsets(scope: Scope, ...name: string[]): Promise<Map<string, string>> {
  try {
    const text = (await runIn(scope, 'ipset', ['save', ...name])).stdout.toString();
    // No check uses a comment, and one may hold a line break.
    const sets = text
      .replace(/ comment "[^"]*"/g, '')
      .split(/(?<=\n)(?=create )/)
      .filter(Boolean);
    return new Map(sets.map((set) => [set.split(' ', 2)[1] ?? '', set]));
  } catch (error) {
    if (error instanceof ToolError && error.stderr.includes('does not exist')) return new Map();
    throw error;
  }
}

/** Each set by name. An empty or a large one has its text here, one past the limit has an error, and any other must be saved. */
export async function surveyIpsets(scope: Scope): Promise<Map<string, string | Error | undefined>> {
  const heads = (await runIn(scope, 'ipset', ['list', '-terse'])).stdout.toString().split(/^(?=Name: )/m);
  return new Map(
    heads.filter(Boolean).map((head): [string, string | Error | undefined] => {
      const field = (label: string): string | undefined => new RegExp(`^${label}: (.*)`, 'm').exec(head)?.[1];
      const [name, type = '', count] = [field('Name'), field('Type'), Number(field('Number of entries'))];
      if (name === undefined) throw new Error('ipset printed something other than a list of sets');
      const creation = `create ${name} ${type} ${field('Header') ?? ''}\n`;
      if (count > MANY_ENTRIES && TESTABLE.test(type)) return [name, creation + LARGE_IPSET];
      if (count > MAX_LISTED_ENTRIES && type.startsWith('hash:')) return [name, tooLargeToList(`the ipset ${name}`)];
      return [name, count === 0 ? creation : undefined];
    }),
  );
}

export async function ipsetHolds(scope: Scope, name: string, entry: string): Promise<boolean> {
  try {
    await runIn(scope, 'ipset', ['test', name, entry]);
    return true;
  } catch (error) {
    if (error instanceof ToolError && error.stderr.includes(' is NOT in set ')) return false;
    throw error;
  }
}
