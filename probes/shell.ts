/** One word for a POSIX shell. */
export function quote(word: string | number): string {
  const text = String(word);
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}

/** A shell line with every value quoted, and a list as several words: sh`mv ${from} ${to}`. */
export function sh(parts: TemplateStringsArray, ...values: (string | number | readonly string[])[]): string {
  const words = values.map((value) => (typeof value === 'object' ? value.map(quote).join(' ') : quote(value)));
  return String.raw({ raw: parts }, ...words);
}
