import { html } from "../../vendor/preact.js";
import { between, dateTime, duration, shortId, tokens, totalCost } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { usePages } from "../core/hooks.js";
import { go, href, route, runHref } from "../core/route.js";
import { waitWords } from "../run/waits.js";
import { Badge, Status, Table } from "../ui/basics.js";
import { Pager } from "../ui/lists.js";
import { Page } from "../ui/page.js";
import { Empty, Loaded } from "../ui/states.js";
import { RunFilters, runFilters } from "./run-filters.js";

/** A killed process writes no fact, so only asking again shows that a run has lost its owner. */
export const OWNER_CHECK_MS = 2000;

export const changesRuns = ({ kind }) => kind.startsWith("run_") || kind === "model_used";

/** The list as it was last seen, with its filters and its page, for a run to lead back to. */
export let lastList = "#/runs";

export function RunsPage() {
  const filters = runFilters();
  const runs = usePages(
    (beforeSeq) => kx.runs.list({ ...filters, usage: true, brief: true, byTime: true, beforeSeq }),
    [filters],
    {
      rows: "runs",
      cursor: "registeredSeq",
      on: changesRuns,
      everyMs: (data) =>
        (filters.status === "interrupted" || data?.runs.some((run) => run.status === "running")) &&
        OWNER_CHECK_MS,
    },
  );
  lastList = href(["runs"], route.value.query);
  const names = new Set(runs.data?.runs.map((run) => run.name));
  return html`
    <${Page} title="Runs" about="Everything that this store has recorded, newest first.">
      <${RunFilters} names=${[...names]} />
      <${Loaded} query=${runs}>
        ${(data) => data.runs.length
          ? html`<${RunTable} runs=${data.runs} />`
          : html`<${NoRuns} filtered=${Object.values(filters).some((it) => it !== undefined)} />`}
      <//>
      <${Pager} query=${runs} />
    <//>`;
}

function NoRuns({ filtered }) {
  if (filtered) {
    return html`
      <${Empty} icon="Search" title="No run matches">
        A session or a tag must match in full. <a href="#/runs">Clear the filters</a>
      <//>`;
  }
  return html`
    <${Empty} title="No runs yet">
      Start one from <a href="#/workflows">Workflows</a>, or with <code>kx demo</code>.
      It shows here as it happens.
    <//>`;
}

const COLUMNS = {
  Run: (run) => html`
    <div class="row tight">
      <a class="name clip" href=${runHref(run.instanceId)}>${run.name}</a>
      ${run.sourceRun && html`<${Badge} tone="reused">re-run<//>`}
      ${run.mode === "imported" && html`<${Badge}>imported<//>`}
      ${run.erased && html`<${Badge}>erased<//>`}
      ${run.tags.slice(0, 3).map((tag) => html`<${Badge}>${tag}<//>`)}
    </div>
    ${run.inputBrief && html`<small class="clip muted" title="Input">${run.inputBrief}</small>`}
    ${run.answerBrief && html`<small class="clip" title="Answer">→ ${run.answerBrief}</small>`}`,
  Status: (run) => html`
    <${Status} state=${run.status} />
    ${run.waitingFor && html`
      <small class="clip muted">for ${waitWords(run.waitingFor, run.waitingUntilUnixMs)}</small>`}`,
  Id: (run) => html`<span class="mono muted">${shortId(run.instanceId)}</span>`,
  Started: (run) => html`<span class="muted">${dateTime(run.registeredUnixMs)}</span>`,
  Duration: (run) => duration(between(run.registeredUnixMs, run.endedUnixMs)),
  Tokens: (run) => tokens(run.usage),
  Cost: (run) => totalCost(run.usage),
};

export function RunTable({ runs }) {
  return html`
    <${Table} label="Runs" rows=${runs} rowKey="instanceId" columns=${COLUMNS}
      figures=${["Duration", "Tokens", "Cost"]} onOpen=${(run) => go(runHref(run.instanceId))} />`;
}
