// A message, and the agent's answer as it takes shape.

import { html, useRef, useState } from "../../vendor/preact.js";
import { duration, errorText, joined, oneLine, plural, tokens } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { runHref } from "../core/route.js";
import { Decisions } from "../decide/decisions.js";
import { PauseNotice } from "../run/pause.js";
import { Rating } from "../run/rating.js";
import { Remarks } from "../run/remarks.js";
import { StreamedText, textOf } from "../run/streamed.js";
import { Button, Icon, look } from "../ui/basics.js";
import { Paged } from "../ui/lists.js";
import { Loaded, Notice } from "../ui/states.js";
import { Preview, Stored, Value } from "../ui/value.js";

const UNDER_WAY = new Map([
  ["queued", "Waiting for a worker"],
  ["running", "Working"],
  ["interrupted", "Interrupted, and waiting for a worker"],
]);

/** What waits for a person comes first, where nothing that the run adds can move it. */
export function Turn({ turn, onTrace, onRetry }) {
  const { message, state, transport, runId, tools, narration, draft, answer, error } = turn;
  const working = state === "working";
  const hasPaused = useRef(false);
  hasPaused.current ||= Boolean(answer?.pause);
  let progress = state === "answered" && UNDER_WAY.get(answer.status);
  if (working) progress = transport === "http" ? "Waiting for the answer over HTTP" : "Working";
  const retry = state === "broken" && !runId && onRetry && html`
    <${Button} writes onClick=${onRetry}>Try again<//>`;
  return html`
    <article class="turn" data-state=${state}>
      <div class="asked text">${message}</div>
      ${hasPaused.current && html`<${Decisions} runId=${runId} />`}
      ${tools.map((tool) => html`
        <${ToolCall} key=${tool.moteId} tool=${tool} runId=${runId} />`)}
      ${working && narration.size > 0 && html`<p class="narration text">${textOf(narration)}</p>`}
      ${state !== "answered" && draft.size > 0 && html`
        <div class="answer"><${Value} value=${textOf(draft)} isAnswer /></div>`}
      ${state === "answered" && answer.status === "running" && html`
        <${StreamedText} runId=${runId} />`}
      ${progress && html`<p class="row tight muted"><${Icon} name="LoaderCircle" />${progress}</p>`}
      ${state === "stopped" && html`
        <${Notice} icon="Square" actions=${runId && html`<a href=${runHref(runId)}>Open run</a>`}>
          Stopped.
        <//>`}
      ${error && html`<${Notice} tone="bad" actions=${retry}>${error.message}<//>`}
      ${state === "answered" && !progress && html`<${Answer} answer=${answer} onTrace=${onTrace} />`}
    </article>`;
}

function ToolCall({ tool, runId }) {
  const { state } = tool;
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
    ${status === "finished" && html`
      <div class="answer"><${Stored} value=${answer.answer} isAnswer /></div>`}
    ${status === "cancelled" && html`<${Notice} icon="Ban">The run was cancelled.<//>`}
    ${error && html`<${Notice} tone="bad">${errorText(error.errorType, error.message)}<//>`}
    ${pause && html`
      <${PauseNotice} pause=${pause}>
        This page sends them again after a decision, if it is still open. Otherwise,${" "}
        <a href=${runHref(instanceId)}>resume the run</a>.
      <//>`}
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
