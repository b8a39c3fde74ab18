import { html, useLayoutEffect } from "../../vendor/preact.js";
import { kx } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { amend, go, route, runHref } from "../core/route.js";
import { OWNER_CHECK_MS } from "../pages/runs.js";
import { useTitle } from "../ui/page.js";
import { Loaded } from "../ui/states.js";
import { Tabs } from "../ui/tabs.js";
import { DiffView } from "./diff.js";
import { RunHeader } from "./header.js";
import { ReceiptView } from "./receipt.js";
import { RecordView } from "./record.js";
import { TimeTravel } from "./time-travel.js";
import { TraceView } from "./trace.js";

const TABS = { graph: "Graph", trace: "Trace", record: "Record", receipt: "Receipt", diff: "Diff" };

export function RunPage({ id }) {
  const query = useQuery(() => kx.runs.get(id), [id], {
    on: (event) => event.instanceId === id,
    everyMs: (run) => run?.status === "running" && OWNER_CHECK_MS,
  });
  const fullId = query.data?.instanceId ?? id;
  // `latest` and the start of an id would name another run tomorrow.
  useLayoutEffect(() => {
    if (fullId !== id) amend({}, ["runs", fullId, route.value.path[2]]);
  }, [fullId]);
  return html`
    <${Loaded} query=${fullId === id ? query : {}}>
      ${(run) => html`<${Run} run=${run} refresh=${query.refresh} />`}
    <//>`;
}

function Run({ run, refresh }) {
  useTitle(run.name);
  const { path, query } = route.value;
  const tab = Object.hasOwn(TABS, path[2]) ? path[2] : "graph";
  const runId = run.instanceId;
  // Views read the run again when this changes, so they need not listen for themselves.
  const version = `${run.lastSeq} ${run.status}`;
  const canFork = run.mode === "durable" && !run.erased && run.status !== "running";
  const selection = { step: query.step, onSelect: (step) => amend({ step }), canFork };
  const at = /^\d{1,15}$/.test(query.at) ? Number(query.at) : null;
  const views = {
    graph: () => html`<${TimeTravel} run=${run} version=${version} at=${at} ...${selection} />`,
    trace: () => html`<${TraceView} runId=${runId} version=${version} ...${selection} />`,
    record: () => html`<${RecordView} runId=${runId} version=${version} />`,
    receipt: () => html`<${ReceiptView} runId=${runId} version=${version} />`,
    diff: () =>
      html`<${DiffView} run=${run} version=${version} otherId=${query.with ?? run.sourceRun} />`,
  };
  return html`
    <div class="run">
      <${RunHeader} run=${run} refresh=${refresh} />
      <${Tabs} label="Views of the run" tabs=${TABS} current=${tab}
        onSelect=${(tab) => go(runHref(runId, { ...query, tab }))} />
      <div class="run-view" role="tabpanel" aria-label=${TABS[tab]}>${views[tab]()}</div>
    </div>`;
}
