// What one change did to many runs: the totals, a plot for each score, and a row for each run.

import { html } from "../../vendor/preact.js";
import { UNKNOWN, cost, count, shortId } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { amend, route, runHref } from "../core/route.js";
import { changesRuns } from "../pages/runs.js";
import { Badge, Button, Pairs, Section, Status, Table } from "../ui/basics.js";
import { Paged } from "../ui/lists.js";
import { Page } from "../ui/page.js";
import { Loaded, Notice } from "../ui/states.js";
import { Stored } from "../ui/value.js";
import { Plot } from "./plot.js";

const RUNNING_CHECK_MS = 3000;
const decimal = new Intl.NumberFormat("en", {
  maximumSignificantDigits: 3,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});

const score = (value) => (value == null ? UNKNOWN : decimal.format(Number(value)));
const signed = (value) => `${value > 0 ? "+" : ""}${score(value)}`;
const fromTo = (before, after, write) => `${write(before)} → ${write(after)}`;

/** A run that the change did not reach has no re-run, and so no diff. */
const linkOf = ({ sourceId, runId }) =>
  runId && runId !== sourceId ? runHref(runId, { tab: "diff", with: sourceId }) : runHref(sourceId);

export function ReportPage({ id }) {
  const query = useQuery(() => kx.experiments.get(id), [id], {
    on: changesRuns,
    everyMs: (report) => report?.status === "running" && RUNNING_CHECK_MS,
  });
  return html`<${Loaded} query=${query}>${(report) => html`<${Report} report=${report} />`}<//>`;
}

function Report({ report }) {
  const { name, status, stoppedBecause, changes, total, done, changed, failed } = report;
  const atLeast = (usd) => `${usd != null && report.callsWithoutCost ? "≥ " : ""}${cost(usd)}`;
  const totals = {
    "Answers changed": `${count(changed)} of ${count(done)}`,
    Failed: failed > 0 && count(failed),
    "Cost before": atLeast(report.costBeforeUsd),
    "Cost after": atLeast(report.costAfterUsd),
    Spent: atLeast(report.spentUsd),
    "Saved by reuse": cost(report.savedUsd),
  };
  return html`
    <${Page} title=${name} about="${count(done)} of ${count(total)} runs tried."
      actions=${html`<${Status} state=${status} />`}>
      ${stoppedBecause && html`<${Notice} tone="warn">Stopped: ${stoppedBecause}<//>`}
      <${Section} title="The change">
        ${Object.keys(changes ?? {}).length
          ? html`<div class="well"><${Stored} value=${changes} /></div>`
          : html`<p class="muted">The same arguments, with the code as it was when this ran.</p>`}
      <//>
      <${Pairs} kind="tiles" of=${totals} />
      <div class="cards">
        ${report.scores.map((summary) => html`
          <${Plot} title=${summary.name} write=${score}
            points=${pointsOf(report, (row) => [row.before[summary.name], row.after[summary.name]])}>
            <${ScoreSummary} of=${summary} />
          <//>`)}
        <${Plot} title="Cost of each run" write=${cost} isLowerBetter
          points=${pointsOf(report, (row) => [row.costBeforeUsd, row.costAfterUsd])} />
      </div>
      <${Rows} report=${report} />
    <//>`;
}

/** A point for each row that has both of the figures that `pair` picks. */
function pointsOf({ results }, pair) {
  return results.flatMap((row) => {
    const [before, after] = pair(row).map((figure) => Number(figure ?? NaN));
    return Number.isFinite(before) && Number.isFinite(after)
      ? [{ before, after, link: linkOf(row) }]
      : [];
  });
}

function ScoreSummary({ of: { before, after, difference, low, high, better, worse } }) {
  const interval = low != null && ` (95%: ${signed(low)} to ${signed(high)})`;
  const facts = {
    Mean: fromTo(before, after, score),
    Change: `${signed(difference)}${interval || ""}`,
    Runs: `${count(better)} better, ${count(worse)} worse`,
  };
  return html`<${Pairs} of=${facts} />`;
}

function Rows({ report: { results, scores } }) {
  const onlyChanged = route.value.query.rows === "changed";
  const shown = onlyChanged ? results.filter((row) => row.changed || row.error) : results;
  const figures = {
    ...Object.fromEntries(
      scores.map(({ name }) => [
        `Score: ${name}`,
        (row) => fromTo(row.before[name], row.after[name], score),
      ]),
    ),
    Cost: (row) => fromTo(row.costBeforeUsd, row.costAfterUsd, cost),
    Spent: (row) => cost(row.spentUsd),
  };
  const columns = {
    Run: (row) => html`<a class="mono" href=${linkOf(row)}>${shortId(row.sourceId)}</a>`,
    Outcome: (row) => html`
      ${row.status === "finished"
        ? html`
          <${Badge} tone=${row.changed ? "warn" : "quiet"}>${row.changed ? "changed" : "same"}<//>`
        : html`<${Status} state=${row.status} />`}
      ${row.error && html`<span class="wraps text bad">${row.error}</span>`}`,
    ...figures,
  };
  const filter = html`
    <${Button} aria-pressed=${onlyChanged}
      onClick=${() => amend({ rows: onlyChanged ? null : "changed" })}>Changed or failed only<//>`;
  return html`
    <${Section} title="Runs" actions=${filter}>
      <${Paged} items=${shown}>
        ${(rows) => html`
          <${Table} label="Runs" rows=${rows} rowKey="sourceId" columns=${columns}
            figures=${Object.keys(figures)} />`}
      <//>
    <//>`;
}
