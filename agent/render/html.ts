import { printable } from '../terminal.ts';

/** Markup that needs no more escaping. */
export class Html {
  readonly markup: string;

  constructor(markup: string) {
    this.markup = markup;
  }
}

type Content = Html | string | false | undefined | Content[];

function markupOf(content: Content): string {
  if (content instanceof Html) return content.markup;
  if (Array.isArray(content)) return content.map(markupOf).join('');
  return (content || '').replace(/[^\n]+/g, printable).replace(/[&<>"']/g, (found) => `&#${found.charCodeAt(0)};`);
}

/** Escapes every value that is not itself made by this tag. */
export function markup(parts: TemplateStringsArray, ...values: Content[]): Html {
  return new Html(String.raw({ raw: parts }, ...values.map(markupOf)));
}
