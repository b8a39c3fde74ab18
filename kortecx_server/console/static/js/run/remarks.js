// What stands behind an answer. The receipt, a step's detail and the chat all show these.

import { html } from "../../vendor/preact.js";
import { count, duration, joined, totalCost, words } from "../core/format.js";
import { Badge, Section, Table, classes } from "../ui/basics.js";
import { Paged } from "../ui/lists.js";
import { Preview } from "../ui/value.js";

const LINK_TONES = new Map([
  ["success", "good"],
  ["error", "bad"],
]);

export function Items({ of: items, none, children }) {
  if (!items.length) return html`<p class="muted">${none}</p>`;
  return html`
    <${Paged} items=${items} size=${25}>
      ${(page) => html`
        <ul class="items">${page.map((item) => html`<li>${children(item)}</li>`)}</ul>`}
    <//>`;
}

function Line({ tone, badge, title, aside, text }) {
  return html`
    <div class="row tight">
      ${badge && html`<${Badge} tone=${tone}>${badge}<//>`}
      <strong class="clip">${title}</strong>
      <span class="muted clip">${aside}</span>
    </div>
    ${text && html`<div class="text muted">${text}</div>`}`;
}

export function Checks({ of: checks }) {
  return html`
    <${Items} of=${checks}>
      ${({ ok, verdict, stepName, detail }) => html`
        <${Line} tone=${ok ? "good" : "bad"} badge=${ok !== null && (ok ? "passed" : "failed")}
          title=${verdict} aside=${stepName} text=${detail} />`}
    <//>`;
}

export function Guardrails({ of: guardrails }) {
  return html`
    <${Items} of=${guardrails} none="No guardrail was recorded.">
      ${({ blocked, rule, direction, stepName, reason }) => html`
        <${Line} tone=${blocked ? "bad" : "good"} badge=${blocked ? "blocked" : "passed"}
          title=${rule}
          aside=${joined(direction, stepName)} text=${reason} />`}
    <//>`;
}

function Kickbacks({ of: kickbacks }) {
  return html`
    <${Items} of=${kickbacks}>
      ${({ sender, to, count, accepted, reason }) => html`
        <${Line} tone="warn" badge=${accepted ? `round ${count}` : "not accepted"}
          title="${sender} to ${to}" text=${reason} />`}
    <//>`;
}

function Sources({ of: sources }) {
  const link = (title, url) =>
    /^https?:\/\//i.test(url)
      ? html`<a href=${url} target="_blank" rel="noreferrer">${title}</a>`
      : title;
  return html`
    <${Items} of=${sources}>
      ${({ title, url, quote }) => html`<${Line} title=${link(title, url)} text=${quote} />`}
    <//>`;
}

function ProposedWrites({ of: writes, runId }) {
  return html`
    <${Items} of=${writes}>
      ${({ kind, operation, target, via, arguments: given }) => html`
        <${Line} tone="warn" badge=${kind} title=${operation}
          aside=${joined(target, via && `via ${via}`, "not executed")} />
        ${given && html`<div class="well"><${Preview} of=${given} runId=${runId} /></div>`}`}
    <//>`;
}

const SKIPPED = new Map([
  ["max_depth", "maximum depth"],
  ["cut_before", "the chain was cut before it"],
]);
const whySkipped = (reason) => SKIPPED.get(reason) ?? words(reason ?? "");

function Chain({ of: links }) {
  return html`
    <${Items} of=${links}>
      ${({ agent, depth, via, status, reason, durationMs, answer, error }) => html`
        <div class=${classes("link", status === "skipped" && "skipped")}
          style=${{ marginLeft: `${20 * Math.min(depth - 1, 8)}px` }}>
          <${Line} tone=${LINK_TONES.get(status)}
            badge=${status === "skipped" ? "did not run" : status}
            title=${agent} text=${error ?? answer}
            aside=${joined(
              depth > 1 && via && `after ${via}`,
              status === "skipped" ? whySkipped(reason) : duration(durationMs),
            )} />
        </div>`}
    <//>`;
}

const MODEL_COLUMNS = {
  Provider: (row) => html`<span class="clip">${row.provider ?? "–"}</span>`,
  Model: (row) => html`<span class="name clip">${row.model ?? "unknown"}</span>`,
  Role: (row) => html`<span class="clip">${row.role ?? "–"}</span>`,
  Calls: (row) => count(row.calls),
  In: (row) => count(row.inputTokens),
  Cached: (row) => count(row.cachedTokens),
  Out: (row) => count(row.outputTokens),
  Cost: totalCost,
};

function Models({ of: models }) {
  return html`
    <${Paged} items=${models}>
      ${(rows) => html`
        <${Table} label="By model" rows=${rows} columns=${MODEL_COLUMNS}
          figures=${Object.keys(MODEL_COLUMNS).slice(3)} />`}
    <//>`;
}

const SECTIONS = [
  ["sources", "Sources", Sources],
  ["sentBack", "Sent back", Kickbacks],
  ["checks", "Checks", Checks],
  ["guardrails", "Guardrails", Guardrails],
  ["proposedWrites", "Proposed writes", ProposedWrites],
  ["chainLinks", "Chain", Chain],
  ["models", "By model", Models],
];

/** A section for each list that a receipt, or an agent's answer, has anything in. */
export function Remarks({ of: answer }) {
  return SECTIONS.filter(([field]) => answer[field]?.length).map(
    ([field, title, List]) => html`
    <${Section} key=${field} title=${title}>
      <${List} of=${answer[field]} runId=${answer.instanceId} />
    <//>`,
  );
}
