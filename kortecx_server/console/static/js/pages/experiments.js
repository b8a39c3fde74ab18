import { html } from "../../vendor/preact.js";
import { count, dateTime, shortId } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { usePages } from "../core/hooks.js";
import { go, href } from "../core/route.js";
import { ReportPage } from "../experiment/report.js";
import { Status, Table } from "../ui/basics.js";
import { Pager } from "../ui/lists.js";
import { Page } from "../ui/page.js";
import { Empty, Loaded } from "../ui/states.js";
import { changesRuns } from "./runs.js";

const addressOf = (experiment) => href(["experiments", experiment.experimentId]);

const COLUMNS = {
  Experiment: (it) => html`<a class="name clip" href=${addressOf(it)}>${it.name}</a>`,
  Status: (it) => html`<${Status} state=${it.status} />`,
  Id: (it) => html`<span class="mono muted">${shortId(it.experimentId)}</span>`,
  Started: (it) => html`<span class="muted">${dateTime(it.registeredUnixMs)}</span>`,
  Runs: (it) => `${count(it.done)} of ${count(it.total)}`,
};

/** With an `id`, that experiment's report. */
export function ExperimentsPage({ id }) {
  return id ? html`<${ReportPage} id=${id} />` : html`<${ExperimentList} />`;
}

function ExperimentList() {
  const query = usePages((beforeSeq) => kx.experiments.list({ beforeSeq }), [], {
    rows: "experiments",
    cursor: "registeredSeq",
    on: changesRuns,
  });
  return html`
    <${Page} title="Experiments" about="One change, tried on many recorded runs.">
      <${Loaded} query=${query}>
        ${({ experiments }) => experiments.length
          ? html`
            <${Table} label="Experiments" rows=${experiments} rowKey="experimentId"
              columns=${COLUMNS} figures=${["Runs"]} onOpen=${(it) => go(addressOf(it))} />`
          : html`
            <${Empty} icon="FlaskConical" title="No experiments yet">
              Start one with <code>kx experiment</code> or <code>store.experiment</code>.
            <//>`}
      <//>
      <${Pager} query=${query} />
    <//>`;
}
