import { BadInput } from '../probes/errors.ts';
import { checks } from '../probes/registry.ts';
import { didYouMean } from './nearest.ts';

const areaOf = (id: string): string => id.replace(/\..*/, '');
const names = [...new Set(checks.flatMap(({ id }) => [id, areaOf(id)]))];

/** A test for whether a check's id is among these ids and areas. */
export function selection(wanted: string[] | undefined): (id: string) => boolean {
  const unknown = wanted?.find((name) => !names.includes(name));
  if (unknown !== undefined) throw new BadInput(`${unknown} is not a check or an area${didYouMean(unknown, names)}`);
  return (id) => wanted === undefined || wanted.includes(id) || wanted.includes(areaOf(id));
}
