export const style = `
:root { color-scheme: light dark; --page: #fff; --text: #1f2328; --dim: #59636e; --well: #f3f5f7; --line: #d1d9e0;
  --critical: #c0182a; --warning: #8a5a00; --unknown: #7640c4; --info: #0b62c4; --ok: #1a7336; }
@media (prefers-color-scheme: dark) {
  :root { --page: #0f1318; --text: #e3e8ee; --dim: #9aa5b1; --well: #1a2029; --line: #343d49;
    --critical: #ff7b7b; --warning: #e8b34b; --unknown: #c39bff; --info: #74b4ff; --ok: #5fd07e; }
}
body { max-width: 62rem; margin: 0 auto; padding: 1.5rem 1rem; background: var(--page); color: var(--text);
  font: 1rem/1.5 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; margin: 0; }
h2 { font-size: 1.1rem; margin: 0; }
h3 { font-size: .8rem; margin: 1rem 0 .25rem; color: var(--dim); text-transform: uppercase; letter-spacing: .05em; }
p, ul, ol { margin: .25rem 0; }
a { color: var(--info); }
code, pre { font: .875rem/1.45 ui-monospace, monospace; }
pre { margin: .25rem 0; padding: .5rem .75rem; background: var(--well); border-radius: 4px; white-space: pre-wrap; }
pre.commands { user-select: all; cursor: copy; }
section { margin: 1.25rem 0; padding: 1rem; border: 1px solid var(--line); border-left: 4px solid var(--level, var(--line)); border-radius: 6px; }
summary { margin-top: 1rem; cursor: pointer; color: var(--dim); }
td { padding: .15rem 1rem .15rem 0; vertical-align: top; }
td:not(:last-child) { white-space: nowrap; }
.lines { white-space: pre-line; }
#flows td:nth-child(2) { white-space: normal; width: 55%; }
.effect { margin-left: 1.25rem; }
.path, .timeline { list-style: none; padding-left: .5rem; }
.path li, .timeline li { position: relative; padding: 0 0 .35rem 1rem; border-left: 2px solid var(--line); }
.path li::before, .timeline li::before { content: '●'; position: absolute; left: -1px; transform: translateX(-50%); color: var(--dim); }
.path li:last-child { border-color: transparent; font-weight: 700; }
.path li:last-child::before { content: '✕'; color: var(--level); }
@media (max-width: 36rem) { tr { display: block; margin-bottom: .5rem; } td { display: inline-block; padding-block: 0; } td:not(:last-child) { white-space: normal; } }
.dim { color: var(--dim); font-size: .875rem; }
.badge { color: var(--level, var(--dim)); text-transform: uppercase; font-weight: 700; }
.critical, .fail, .fails { --level: var(--critical); }
.warning { --level: var(--warning); }
.unknown, .error { --level: var(--unknown); }
.info { --level: var(--info); }
.ok, .pass, .proven { --level: var(--ok); }
`;
