// A message, and the agent's answer as it takes shape.

import { html, useState } from "../../vendor/preact.js";
import { duration, errorText, joined, oneLine, plural, tokens } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { runHref } from "../core/route.js";
import { Decisions } from "../run/decisions.js";
import { PauseNotice } from "../run/header.js";
import { Rating } from "../run/rating.js";
import { Remarks } from "../run/remarks.js";
import { Button, Icon, look } from "../ui/basics.js";
import { Paged } from "../ui/lists.js";
import { Loaded, Notice, Problem } from "../ui/states.js";
import { Preview, Value } from "../ui/value.js";

export function Turn({ turn, onTrace }) {
  const { message, state, transport, runId, tools, narration, draft, answer, error } = turn;
  const working = state === "working";
  return html`
    <article class="turn" data-state=${state}>
      <div class="asked text">${message}</div>
      ${tools.map((tool) => html`
        <${ToolCall} key=${tool.moteId} tool=${tool} runId=${runId} working=${working} />`)}
      ${working && narration && html`<p class="narration text">${narration}</p>`}
      ${!answer && draft && html`<div class="answer text">${draft}</div>`}
      ${working && html`
        <p class="row tight muted">
          <${Icon} name="LoaderCircle" />
          ${transport === "http" ? "Waiting for the answer over HTTP" : "Working"}
        </p>`}
      ${state === "stopped" && html`
        <${Notice} icon="Square" actions=${runId && html`<a href=${runHref(runId)}>Open run</a>`}>
          Stopped.
        <//>`}
      <${Problem} error=${error} />
      ${answer && html`<${Answer} answer=${answer} onTrace=${onTrace} />`}
    </article>`;
}

function ToolCall({ tool, runId, working }) {
  const ended = tool.ok ? "committed" : "failed";
  const state = tool.ok === undefined ? (working ? "running" : "interrupted") : ended;
  const { icon, tone } = look(state);
  return html`
    <details class="tool-call ${tone}" data-state=${state}>
      <summary class="row tight">
        <${Icon} name=${icon} />
        <strong class="mono">${tool.name}</strong>
        <span class="muted clip">
          ${tool.error ?? oneLine((tool.result ?? tool.arguments)?.value ?? "")}
        </span>
      </summary>
      <div class="stack">
        <${Preview} of=${tool.arguments} runId=${runId} none="No arguments." />
        ${tool.result && html`
          <div class="well"><${Preview} of=${tool.result} runId=${runId} /></div>`}
        ${tool.error && html`<p class="text bad">${tool.error}</p>`}
      </div>
    </details>`;
}

function Answer({ answer, onTrace }) {
  const { instanceId, status, error, pause } = answer;
  const [showsSteps, setShowsSteps] = useState(false);
  const summary = joined(
    plural(answer.stepCount, "step"),
    duration(answer.durationMs),
    answer.usage.calls && tokens(answer.usage),
  );
  return html`
    ${status === "finished" && html`<div class="answer"><${Value} value=${answer.answer} /></div>`}
    ${status === "cancelled" && html`<${Notice} icon="Ban">The run was cancelled.<//>`}
    ${error && html`<${Notice} tone="bad">${errorText(error.errorType, error.message)}<//>`}
    ${pause && html`<${PauseNotice} pause=${pause} /><${Decisions} runId=${instanceId} />`}
    <${Rating} runId=${instanceId} messageId=${answer.messageId}>
      <${Button} kind="ghost" icon=${showsSteps ? "ChevronDown" : "ChevronRight"}
        aria-expanded=${showsSteps}
        onClick=${() => setShowsSteps(!showsSteps)}>${summary}<//>
      <${Button} kind="ghost" icon="ListTree" onClick=${onTrace}>View Trace<//>
    <//>
    ${showsSteps && html`<${Steps} runId=${instanceId} status=${status} />`}
    <${Remarks} of=${answer} />`;
}

function Steps({ runId, status }) {
  const row = (span) => html`
    <li class="row tight ${look(span.state).tone}"
      style=${{ paddingLeft: `${14 * Math.min(span.depth, 8)}px` }}>
      <${Icon} name=${look(span.state).icon} />
      <a class="name clip grow" href=${runHref(runId, { step: span.moteId })}>${span.name}</a>
      <small class="muted">
        ${joined(span.usage && tokens(span.usage), duration(span.durationMs))}
      </small>
    </li>`;
  return html`
    <${Loaded} query=${useQuery(() => kx.runs.trace(runId), [status])}>
      ${({ spans }) => html`
        <${Paged} items=${spans}>
          ${(page) => html`<ol class="well steps" aria-label="Steps">${page.map(row)}</ol>`}
        <//>`}
    <//>`;
}
