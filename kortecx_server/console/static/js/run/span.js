// One step in full.

import { html, useState } from "../../vendor/preact.js";
import {
  count,
  dateTime,
  duration,
  errorText,
  joined,
  shortId,
  time,
  tokens,
  totalCost,
} from "../core/format.js";
import { kx } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { runHref } from "../core/route.js";
import { Badge, Button, CopyId, Kind, Pairs, Section, Status, stateOf } from "../ui/basics.js";
import { Loaded, Notice } from "../ui/states.js";
import { Tabs } from "../ui/tabs.js";
import { Json, Preview, Value } from "../ui/value.js";
import { ForkDialog } from "./fork.js";
import { Checks, Guardrails, Items } from "./remarks.js";

const TABS = {
  overview: "Overview",
  input: "Input",
  output: "Output",
  tools: "Tool Calls",
  guardrails: "Guardrails",
  events: "Events",
  raw: "Raw",
};

const BODIES = {
  overview: (detail) => html`<${Overview} detail=${detail} />`,
  input: ({ input, instanceId }) => html`<${Preview} of=${input} runId=${instanceId} />`,
  output: ({ output, instanceId }) => html`<${Preview} of=${output} runId=${instanceId} />`,
  tools: ({ toolCalls, instanceId }) => html`
    <${Items} of=${toolCalls} none="No tool was called.">
      ${(call) => html`
        <div class="row tight">
          <${Badge} tone=${call.failed ? "bad" : "good"}>${call.failed ? "ERR" : "OK"}<//>
          <strong class="clip grow">${call.tool}</strong>
          <span class="muted">${duration(call.wallMs)}</span>
        </div>
        ${call.target && html`<div class="text mono">${call.target}</div>`}
        ${call.arguments && html`
          <${Section} title="Arguments">
            <${Preview} of=${call.arguments} runId=${instanceId} />
          <//>`}
        ${call.result && html`
          <${Section} title="Result"><${Preview} of=${call.result} runId=${instanceId} /><//>`}`}
    <//>`,
  guardrails: ({ guardrails }) => html`<${Guardrails} of=${guardrails} />`,
  events: ({ events }) => html`
    <${Items} of=${events} none="No event was recorded.">
      ${({ name, atUnixMs, attributes }) => html`
        <div class="row">
          <strong class="clip grow">${name}</strong><span class="muted">${time(atUnixMs)}</span>
        </div>
        ${attributes !== null && html`<${Value} value=${attributes} />`}`}
    <//>`,
  raw: ({ raw, rawRecords }) => html`
    <${Json} value=${raw} />
    ${rawRecords.length > 0 && html`
      <${Section} title="As imported"><${Json} value=${rawRecords.map((it) => it.value)} /><//>`}`,
};

export function SpanPanel({ runId, moteId, version, atSeq, canFork, onClose }) {
  const [isEditing, setEditing] = useState(false);
  const [tab, setTab] = useState("overview");
  const query = useQuery(() => kx.runs.span(runId, moteId, { atSeq }), [moteId, version, atSeq], {
    keep: true,
  });
  return html`
    <${Loaded} query=${query}>
      ${(detail) => {
        const { span, toolCalls, guardrails, events } = detail;
        const counts = {
          tools: toolCalls.length,
          guardrails: guardrails.length,
          events: events.length,
        };
        return html`
          <section class="span-panel" aria-label="Step" aria-busy=${query.stale}>
            <header class="row tight">
              <${Kind} kind=${span.kind} ndClass=${detail.ndClass} />
              <h2 class="clip">${span.name}</h2>
              <${Status} state=${stateOf(span)} />
              <span class="grow" />
              ${canFork && html`
                <${Button} kind="ghost" icon="Pencil" label="Edit the result and fork" writes
                  onClick=${() => setEditing(true)} />`}
              ${onClose && html`
                <${Button} kind="ghost" icon="X" label="Close step" onClick=${onClose} />`}
            </header>
            <${Tabs} label="Parts of the step" tabs=${TABS} counts=${counts} current=${tab}
              onSelect=${setTab} />
            <div class="panel-body stack" key=${span.moteId + tab} role="tabpanel" tabindex="0"
              aria-label=${TABS[tab]}>
              ${detail.truncated && html`
                <${Notice}>This step has more facts than are listed here.<//>`}
              ${BODIES[tab](detail)}
            </div>
          </section>
          ${isEditing && html`
            <${ForkDialog} key=${span.moteId} detail=${detail}
              onClose=${() => setEditing(false)} />`}`;
      }}
    <//>`;
}

function Overview({ detail }) {
  const { span, models, errors, checks, reusedFrom, output, instanceId } = detail;
  const distinct = (field) =>
    [...new Set(models.map((row) => row[field]))].filter(Boolean).join(", ");
  const facts = {
    Id: html`<${CopyId} id=${span.moteId} />`,
    Kind: joined(span.kind, detail.ndClass),
    Agent: span.agent,
    Model: distinct("model"),
    Provider: distinct("provider"),
    Started: dateTime(span.startedUnixMs),
    Latency: duration(span.durationMs),
    Tokens:
      span.usage &&
      joined(
        tokens(span.usage),
        span.usage.cachedTokens && `${count(span.usage.cachedTokens)} cached`,
      ),
    Cost: span.usage && totalCost(span.usage),
    Attempts: span.attempts,
    "Reused from":
      reusedFrom && html`<a class="mono" href=${runHref(reusedFrom)}>${shortId(reusedFrom)}</a>`,
    "Ran because": detail.why,
  };
  const said = {
    Summary: detail.summary,
    Thought: detail.thought,
    Action: detail.action,
    Observation: detail.observation,
  };
  return html`
    ${errors.slice(-5).map(({ attempt, errorType, message }) => html`
      <${Notice} tone="bad">
        <strong>Attempt ${attempt}.</strong> ${errorText(errorType, message)}
      <//>`)}
    <${Pairs} of=${facts} />
    ${Object.entries(said).map(([title, text]) => text && html`
      <${Section} title=${title}><${Value} value=${text} /><//>`)}
    ${checks.length > 0 && html`<${Section} title="Checks"><${Checks} of=${checks} /><//>`}
    ${output && html`
      <${Section} title="Result"><${Preview} of=${output} runId=${instanceId} /><//>`}`;
}
