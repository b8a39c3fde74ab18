// Two runs side by side: the other on the left, this one on the right.

import { html, useState } from "../../vendor/preact.js";
import {
  cost,
  count,
  dateTime,
  duration,
  joined,
  plural,
  shortId,
  tokens,
  totalCost,
} from "../core/format.js";
import { kx } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { amend, runHref } from "../core/route.js";
import { Badge, Button, Pairs, Section, Status, bind, stateOf } from "../ui/basics.js";
import { Paged } from "../ui/lists.js";
import { Empty, Loaded, Notice } from "../ui/states.js";

const CHANGE_TONES = { same: "quiet", changed: "warn", added: "good", removed: "bad" };

export function DiffView({ run, version, otherId }) {
  const peers = useQuery(() => kx.runs.list({ name: run.name }), []).data?.runs ?? [];
  const query = useQuery(
    () => otherId && kx.runs.diff(otherId, run.instanceId),
    [otherId, version],
    { keep: true },
  );
  const others = peers.filter(
    ({ name, instanceId }) => name === run.name && ![run.instanceId, otherId].includes(instanceId),
  );
  const chosen = otherId && joined(shortId(otherId), otherId === run.sourceRun && "the source run");
  return html`
    <div class="document wide">
      <label class="row">
        Compare with
        <select ...${bind(otherId ?? "", (id) => amend({ with: id }))}>
          <option value=${otherId ?? ""}>${chosen ?? "Choose a run"}</option>
          ${others.map((it) => html`
            <option key=${it.instanceId} value=${it.instanceId}>
              ${joined(shortId(it.instanceId), dateTime(it.registeredUnixMs), it.status)}
            </option>`)}
        </select>
      </label>
      ${otherId
        ? html`<${Loaded} query=${query}>${(diff) => html`<${Diff} diff=${diff} />`}<//>`
        : html`
          <${Empty} icon="RotateCcw" title="Nothing to compare yet">
            Choose another run, or re-run this one with a change.
          <//>`}
    </div>`;
}

function Diff({ diff }) {
  const { a, b, delta, same, steps, firstDifference, argsDiff, resultDiff, truncated } = diff;
  const signed = (value, write) =>
    value ? `${value < 0 ? "−" : "+"}${write(Math.abs(value))}` : null;
  const changes = {
    Duration: signed(delta.durationMs, duration),
    Tokens: joined(
      signed(delta.inputTokens, (n) => `${count(n)} in`),
      signed(delta.outputTokens, (n) => `${count(n)} out`),
    ),
    Cost: signed(delta.costUsd, cost),
  };
  return html`
    <div class="sides runs"><${Side} run=${a} /><${Side} run=${b} changes=${changes} /></div>
    ${same && html`
      <${Notice} icon="Check">These runs have the same arguments, steps and result.<//>`}
    ${firstDifference !== null && html`
      <p>The runs first part at <strong>${labelOf(steps[firstDifference])}</strong>.</p>`}
    ${truncated && html`<${Notice}>Only the first 200 changed steps have their text compared.<//>`}
    ${argsDiff && html`<${Section} title="Arguments"><${TextDiff} text=${argsDiff} /><//>`}
    <${Steps} key=${a.instanceId} steps=${steps} parted=${firstDifference} />
    ${resultDiff && html`<${Section} title="Result"><${TextDiff} text=${resultDiff} /><//>`}`;
}

const labelOf = ({ name, occurrence }) => (occurrence > 1 ? `${name}#${occurrence}` : name);

/** It opens where the runs part, with the last step that they share above that. */
function Steps({ steps, parted }) {
  const [showsAll, setShowsAll] = useState(false);
  const hidden = showsAll ? 0 : Math.max((parted ?? 0) - 1, 0);
  const earlier = hidden > 0 && html`
    <${Button} kind="ghost" onClick=${() => setShowsAll(true)}>
      Show ${plural(hidden, "earlier step")}, the same in both
    <//>`;
  return html`
    <${Section} title="Steps" actions=${earlier}>
      <${Paged} key=${hidden} items=${steps.slice(hidden)} size=${20}>
        ${(page) => html`
          <ol class="items">${page.map((step) => html`<${StepDiff} step=${step} />`)}</ol>`}
      <//>
    <//>`;
}

function Side({ run, changes = {} }) {
  const figures = {
    Duration: duration(run.durationMs),
    Tokens: tokens(run.freshUsage),
    Cost: totalCost(run.freshUsage),
  };
  for (const [name, change] of Object.entries(changes)) {
    if (change) figures[name] = html`${figures[name]} <span class="muted">(${change})</span>`;
  }
  // Runs are compared by what they would cost with nothing reused.
  if (run.usage.calls !== run.freshUsage.calls) {
    figures.Spent = `${run.usage.calls ? totalCost(run.usage) : "nothing"}, as steps were reused`;
  }
  return html`
    <div class="card stack">
      <div class="row">
        <a class="name clip" href=${runHref(run.instanceId)}>${run.name}</a>
        <span class="mono muted grow">${shortId(run.instanceId)}</span>
        <${Status} state=${run.status} />
      </div>
      <${Pairs} of=${figures} />
    </div>`;
}

function StepDiff({ step: { name, occurrence, change, a, b, inputDiff, outputDiff } }) {
  const side = (it, badge) => html`
    <div class="row tight wrap">
      ${it && html`
        <strong class="clip">${name}</strong>
        ${occurrence > 1 && html`<span class="muted">#${occurrence}</span>`}
        <${Status} state=${stateOf(it)} />`}
      <span class="grow" />${badge}
    </div>`;
  return html`
    <li data-change=${change}>
      <div class="sides">
        ${side(a)}${side(b, html`<${Badge} tone=${CHANGE_TONES[change]}>${change}<//>`)}
      </div>
      ${inputDiff && html`<small class="muted">Input</small><${TextDiff} text=${inputDiff} />`}
      ${outputDiff && html`<small class="muted">Output</small><${TextDiff} text=${outputDiff} />`}
    </li>`;
}

/** A unified diff as pairs of blocks: what both have, or what went beside what came. */
function blocksOf(text) {
  const blocks = [];
  for (const line of text.split("\n")) {
    const changed = line[0] === "-" || line[0] === "+";
    if (blocks.at(-1)?.changed !== changed) blocks.push({ changed, left: [], right: [] });
    const body = line === "@@" ? "⋯" : line.replace(/^[-+ ]/, "");
    if (line[0] !== "+") blocks.at(-1).left.push(body);
    if (line[0] !== "-") blocks.at(-1).right.push(body);
  }
  return blocks;
}

function TextDiff({ text }) {
  const cell = (Tag, lines) =>
    lines.length ? html`<${Tag}>${lines.join("\n")}<//>` : html`<div />`;
  return html`
    <${Paged} items=${blocksOf(text)} size=${20}>
      ${(page) => html`
        <div class="text-diff mono">
          ${page.map(({ changed, left, right }) => [
            cell(changed ? "del" : "div", left),
            cell(changed ? "ins" : "div", right),
          ])}
        </div>`}
    <//>`;
}
