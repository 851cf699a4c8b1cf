import { closest } from 'fastest-levenshtein';

/** The end of a message about a mistyped name. */
export function didYouMean(typed: string, valid: readonly string[]): string {
  return valid.length > 0 ? `; did you mean ${closest(typed, valid)}?` : '';
}
