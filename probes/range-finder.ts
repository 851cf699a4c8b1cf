import { type Span, spanOf } from './address.ts';

/** Finds the first item whose range holds an address. A large cluster has thousands, so each is parsed once. */
export function rangeFinder<T>(items: T[], rangeOf: (item: T) => string): (address: string) => T | undefined {
  let spans: Span[] | undefined;
  return (address) => {
    spans ??= items.map((item) => spanOf(rangeOf(item)));
    const { family, first: value } = spanOf(address);
    return items[spans.findIndex((span) => span.family === family && span.first <= value && value <= span.last)];
  };
}
