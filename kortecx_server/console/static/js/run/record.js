// The run step by step, with every attempt and why it was made.

import { html } from "../../vendor/preact.js";
import { cost, duration, joined, plural, tokens, words } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { runHref } from "../core/route.js";
import { Badge, Section, Status } from "../ui/basics.js";
import { Paged } from "../ui/lists.js";
import { Empty, Loaded } from "../ui/states.js";

const LINES_MAX = 8;
const OPEN_STATES = { running: "running", paused: "waiting" };

export function RecordView({ runId, version }) {
  const query = useQuery(
    async () => {
      const record = await kx.runs.record(runId);
      const attempts = record.steps.flatMap(attemptsOf);
      return { record, attempts, loose: linesOf(record) };
    },
    [version],
    { keep: true },
  );
  return html`
    <${Loaded} query=${query}>
      ${({ record, attempts, loose }) => html`
        <div class="document">
          ${attempts.length
            ? html`
              <${Paged} items=${attempts} size=${40}>
                ${(page) => html`
                  <ol class="items record">
                    ${page.map((it) => html`<${Attempt} of=${it} record=${record} />`)}
                  </ol>`}
              <//>`
            : html`<${Empty} icon="List" title="No step has started" />`}
          ${loose.length > 0 && html`
            <${Section} title="Outside any step">
              <${Paged} items=${loose}>${(page) => html`<${Lines} of=${page} />`}<//>
            <//>`}
        </div>`}
    <//>`;
}

/** Each with the number of `calls` that its step name has, and `of` runs that its call has. */
function attemptsOf({ name, runs }) {
  const runsOfCall = new Map(runs.map(({ call, number }) => [call, number]));
  return runs.map((run) => ({ ...run, name, calls: runsOfCall.size, of: runsOfCall.get(run.call) }));
}

function linesOf({ kickbacks = [], modelCalls, tools, lines }) {
  return [
    ...kickbacks.map(({ sender, reason }) => ["sent back", joined(`by ${sender}`, reason)]),
    ...modelCalls.map((call) => [
      "model",
      joined(call.model, tokens(call), call.costUsd !== null && cost(call.costUsd)),
    ]),
    ...tools.map(({ name, count, failed, targets }) => [
      "tool",
      joined(name, plural(count, "call"), failed && `${failed} failed`, targets.join(", ")),
    ]),
    ...lines.map(({ kind, text }) => [words(kind), text]),
  ];
}

function Lines({ of: lines }) {
  return html`
    <dl class="facts">
      ${lines.map(([label, text]) => html`<div><dt>${label}</dt><dd>${text}</dd></div>`)}
    </dl>`;
}

function Attempt({ of: attempt, record }) {
  const { name, call, calls, number, of, outcome, latest, agent, inside, said } = attempt;
  const lines = linesOf(attempt);
  const link = runHref(record.instanceId, { tab: "trace", step: attempt.moteId });
  return html`
    <li>
      <div class="row tight wrap">
        <a class="name clip" href=${link}>${name}</a>
        ${calls > 1 && html`<${Badge}>call ${call} of ${calls}<//>`}
        ${of > 1 && html`<${Badge}>run ${number} of ${of}<//>`}
        <span class="muted clip grow">${joined(agent, inside && `inside ${inside}`)}</span>
        <span class="muted">${duration(attempt.durationMs)}</span>
        <${Status} state=${outcome ?? ((latest && OPEN_STATES[record.status]) || "interrupted")} />
      </div>
      ${said && html`<div class="text">${said}</div>`}
      ${lines.length > 0 && html`<${Lines} of=${lines.slice(0, LINES_MAX)} />`}
      ${lines.length > LINES_MAX && html`
        <a href=${link}>${plural(lines.length - LINES_MAX, "more line")}</a>`}
    </li>`;
}
