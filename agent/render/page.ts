import { createHash } from 'node:crypto';
import type { Check } from '../../probes/check.ts';
import { blindChecks, byReason, flowTally, flowText, tally } from '../check-summary.ts';
import { changeLines, changeTitle, type NodeHistory } from '../history/entries.ts';
import type { Finding, Report } from '../report.ts';
import { Html, markup } from './html.ts';
import { style } from './style.ts';
import { isMereEffect, STALE, unconfirmedNote } from './text.ts';

export const contentSecurityPolicy = [
  "default-src 'none'",
  `style-src 'sha256-${createHash('sha256').update(style).digest('base64')}'`,
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
].join('; ');

function page(title: string, body: Html): string {
  return markup`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title} · nodenet</title>
<style>${new Html(style)}</style>
<main>${body}</main>
</html>
`.markup;
}

const badge = (level: string): Html => markup`<span class="badge ${level}">${level}</span>`;

// Links are relative, so that they also work through the API server's proxy.
const checkLink = (id: string): Html => markup`<a href="checks/${id}">${id}</a>`;

const list = (title: string, items: string[]): Html | false =>
  items.length > 0 && markup`<h3>${title}</h3><ul>${items.map((item) => markup`<li>${item}</li>`)}</ul>`;

// One click selects a whole block, so copying needs no script.
const commands = (title: string, lines: string[]): Html | false =>
  lines.length > 0 && markup`<h3>${title}</h3><pre class="commands">${lines.join('\n')}</pre>`;

function findingSection(finding: Finding, all: Finding[]): Html {
  const { remedy, silenced, path } = finding;
  const cause = all.find(({ id }) => id === finding.causedBy);
  const level = silenced ? 'silenced' : finding.severity;
  const steps = path?.map(
    ({ source, text }) => markup`<li><span class="dim">${source}</span> <code>${text}</code></li>`,
  );
  const title = markup`${badge(level)} ${finding.summary}`;
  const body = markup`<p class="dim">${checkLink(finding.check)} · since ${finding.since} · <code>${finding.subject}</code></p>
${silenced && markup`<p>Silenced${silenced.expires && ` until ${silenced.expires}`}: ${silenced.reason}</p>`}
${finding.lastConfirmed && markup`<p><strong>${unconfirmedNote(finding.lastConfirmed)}</strong></p>`}
${cause && markup`<p>Caused by: <a href="#${cause.id}">${cause.summary}</a></p>`}
${list('Impact', finding.impact)}
<h3>Fix</h3>
<p class="lines">${remedy.text}</p>
${commands('Run as root on the node', remedy.commands)}
${commands('To keep it', remedy.persist)}
${commands('To undo it', remedy.undo)}
<h3>Evidence</h3>
${finding.evidence.map(({ source, text }) => markup`<p class="dim">${source}</p><pre>${text}</pre>`)}
${steps && markup`<details open><summary>The packet's path</summary><ol class="path">${steps}</ol></details>`}`;
  return cause && isMereEffect(finding)
    ? markup`<details id="${finding.id}" class="effect ${level}"><summary>${title}</summary>${body}</details>`
    : markup`<section id="${finding.id}" class="${level}"><h2>${title}</h2>${body}</section>`;
}

function flowsSection({ flows = [] }: Report): Html | false {
  const rows = flows.map(
    (flow) =>
      markup`<tr><td>${badge(flow.status)}</td><td>${flowText(flow)}</td><td class="dim">${flow.reason}</td></tr>`,
  );
  return (
    flows.length > 0 &&
    markup`<details open id="flows"><summary>${flowTally(flows)}</summary><table>${rows}</table></details>`
  );
}

const TIMELINE_LENGTH = 50;

function timeline({ knownSince, notice, entries }: NodeHistory): Html {
  const rows = entries
    .slice(-TIMELINE_LENGTH)
    .reverse()
    .map((entry) => {
      const what =
        entry.kind === 'changed'
          ? markup`${changeTitle(entry)}<pre>${changeLines(entry).join('\n')}</pre>`
          : markup`${entry.kind === 'cleared' ? markup`<span class="badge ok">cleared</span>` : badge(entry.severity)} ${entry.summary}`;
      return markup`<li><span class="dim">${entry.at}</span> ${what}</li>`;
    });
  return markup`<details ${entries.length > 0 && 'open'} id="history"><summary>What happened since ${knownSince}, newest first</summary>
${notice && markup`<p class="dim">${notice}</p>`}<ol class="timeline">${rows}</ol><p class="dim"><a href="history">All of it, as JSON</a></p></details>`;
}

export function reportPage(report: Report, history?: NodeHistory): string {
  const { node, status, host, findings, notice } = report;
  const about = [
    `checked at ${report.checkedAt}`,
    host?.os,
    host?.kernel,
    host?.architecture,
    `nodenet ${report.agentVersion}`,
  ];
  const blind = byReason(blindChecks(report)).map(
    ([reason, ids]) => markup`<section class="unknown"><h2>${badge('unknown')} ${reason}</h2>
<p class="dim">Affects ${ids.map((id, index) => [index > 0 && ', ', checkLink(id)])}</p></section>`,
  );
  const rows = report.checks.map(
    (check) =>
      markup`<tr><td>${badge(check.status)}</td><td>${checkLink(check.id)}</td><td class="dim">${check.reason}</td></tr>`,
  );
  return page(
    `${node}: ${status}`,
    markup`<h1>${node} ${badge(status)}</h1>
<p class="dim">${about.filter(Boolean).join(' · ')} · <a href="findings">JSON</a> · <a href="metrics">metrics</a></p>
${report.stale && markup`<section class="unknown">${STALE}</section>`}
${notice && markup`<section>Note: ${notice}.</section>`}
${findings.map((finding) => findingSection(finding, findings))}
${blind}
${flowsSection(report)}
${history && timeline(history)}
<details ${findings.length === 0 && !report.flows && 'open'}><summary>${tally(report)}</summary><table>${rows}</table></details>`,
  );
}

export function checkPage({ id, title, about, quietOn, symptoms }: Check): string {
  return page(
    id,
    markup`<h1>${id}</h1><p class="dim"><a href="../">This node's report</a></p>
<section><h2>${title}</h2><p>${about}</p>${list('Errors that it explains', symptoms)}${list('It stays quiet on', quietOn)}</section>`,
  );
}
