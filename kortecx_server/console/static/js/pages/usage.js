import { html } from "../../vendor/preact.js";
import { cost, count, duration } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { ofKind, useAction, useQuery } from "../core/hooks.js";
import { Button, Pairs, Section, Table } from "../ui/basics.js";
import { Paged } from "../ui/lists.js";
import { Page } from "../ui/page.js";
import { Empty, Loaded, Notice, Problem } from "../ui/states.js";

const CHARTED_MAX = 8;
const RECENT_CALLS = 1000;

const nameOf = (row) => row.modelId ?? "unknown model";
const atLeast = (gaps, figure, write) => `${gaps && figure != null ? "≥ " : ""}${write(figure)}`;

function sum(figures) {
  const known = figures.filter((figure) => figure != null);
  return known.length ? known.reduce((a, b) => a + b) : null;
}

/** Exact totals by model, each with the percentiles of its recent calls. */
async function loadUsage() {
  const { rows, complete } = await kx.telemetry.summary();
  const recent = await kx.telemetry.list({ limit: RECENT_CALLS });
  const models = rows.map((row) => {
    const waits = recent.rows
      .filter((call) => !call.toolId && call.modelId === row.modelId && call.wallClockMs != null)
      .map((call) => call.wallClockMs)
      .sort((a, b) => a - b);
    const percentile = (share) => waits[Math.ceil(share * waits.length) - 1];
    return { ...row, p50: percentile(0.5), p95: percentile(0.95) };
  });
  return { models, complete };
}

const COLUMNS = {
  Model: (row) => html`<span class="name clip">${nameOf(row)}</span>`,
  Provider: (row) => html`<span class="clip">${row.providers.join(", ") || "–"}</span>`,
  Calls: (row) => count(row.count),
  "Tokens in": (row) => atLeast(row.unknownUsageCount, row.totalInputTokens, count),
  Cached: (row) => count(row.totalCachedTokens),
  "Tokens out": (row) => atLeast(row.unknownUsageCount, row.totalOutputTokens, count),
  Time: (row) => duration(row.totalWallClockMs),
  Cost: (row) => atLeast(row.unknownCostCount, row.totalCostUsd, cost),
};

export function UsagePage() {
  const query = useQuery(loadUsage, [], { on: ofKind("model_used") });
  const rebuild = useAction(() => kx.telemetry.rebuild().then(query.refresh));
  const button = html`
    <${Button} writes disabled=${rebuild.busy} onClick=${rebuild.run}>Rebuild<//>`;
  return html`
    <${Page} title="Usage" about="Tokens, cost and latency by model, over all runs.">
      ${query.data?.complete === false && html`
        <${Notice} tone="warn" actions=${button}>
          The telemetry index lacks earlier calls. Rebuilding fills it from the journal.
        <//>`}
      <${Problem} error=${rebuild.error} />
      <${Loaded} query=${query}>
        ${({ models }) => models.length
          ? html`<${Usage} models=${models} />`
          : html`
            <${Empty} icon="ChartColumn" title="No model calls yet">
              A step reports one with <code>kortecx.current().usage(...)</code>.
            <//>`}
      <//>
    <//>`;
}

function Usage({ models }) {
  const total = (field) => sum(models.map((row) => row[field]));
  const totals = {
    "Model calls": count(total("count")),
    "Tokens in": atLeast(total("unknownUsageCount"), total("totalInputTokens"), count),
    "Tokens out": atLeast(total("unknownUsageCount"), total("totalOutputTokens"), count),
    Cost: atLeast(total("unknownCostCount"), total("totalCostUsd"), cost),
  };
  return html`
    <${Pairs} kind="tiles" of=${totals} />
    <div class="cards">
      <${Bars} title="Tokens" models=${models} series=${["in", "cached", "out"]}
        parts=${(it) => [
          it.totalInputTokens - it.totalCachedTokens,
          it.totalCachedTokens,
          it.totalOutputTokens,
        ]}
        figure=${(it) => count(sum([it.totalInputTokens, it.totalOutputTokens]))} />
      <${Bars} title="Cost" models=${models} parts=${(it) => [it.totalCostUsd]}
        figure=${COLUMNS.Cost} />
      <${Bars} title="Latency of recent calls" models=${models} series=${["p50", "p95"]}
        parts=${(it) => [it.p50, it.p95 - it.p50]}
        figure=${(it) => `${duration(it.p50)} · ${duration(it.p95)}`} />
    </div>
    <${Section} title="By model">
      <${Paged} items=${models}>
        ${(rows) => html`
          <${Table} label="By model" rows=${rows} columns=${COLUMNS}
            figures=${Object.keys(COLUMNS).slice(2)} />`}
      <//>
    <//>`;
}

/** The longest stacked bars among the models. `parts` gives the length of each of the `series`. */
function Bars({ title, models, series = [], parts, figure }) {
  const bars = models
    .map((model) => ({ model, lengths: parts(model).map((part) => Math.max(part || 0, 0)) }))
    .sort((a, b) => sum(b.lengths) - sum(a.lengths))
    .slice(0, CHARTED_MAX);
  const longest = sum(bars[0].lengths) || 1;
  return html`
    <figure class="card chart" aria-label=${title}>
      <figcaption class="row">
        <h2 class="grow">${title}</h2>
        ${series.map((name, index) => html`
          <small><i class="dot series-${index}" />${name}</small>`)}
      </figcaption>
      ${bars.map(({ model, lengths }) => html`
        <div class="bar-row">
          <span class="clip">${nameOf(model)}</span>
          <span class="figure muted">${figure(model)}</span>
          <div class="bar">
            ${lengths.map((length, index) => html`
              <i class="series-${index}" style=${{ width: `${(100 * length) / longest}%` }} />`)}
          </div>
        </div>`)}
      ${models.length > bars.length && html`
        <small>${count(models.length - bars.length)} more in the table below.</small>`}
    </figure>`;
}
