// The span tree as a waterfall.

import { html, useMemo, useState } from "../../vendor/preact.js";
import { count, duration, plural, tokens, totalCost } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { Badge, CopyId, Icon, Kind, Pairs, bind, look } from "../ui/basics.js";
import { Windowed } from "../ui/lists.js";
import { Empty, Loaded } from "../ui/states.js";
import { SpanPanel } from "./span.js";

const INDENTS_MAX = 12;
const VERDICTS = { committed: "OK", failed: "ERR" };

/** `heading` adds the trace's id and totals, for where no run's header stands above it. */
export function TraceView({ runId, version, step, onSelect, canFork, heading }) {
  const query = useQuery(() => kx.runs.trace(runId), [version], { keep: true });
  return html`
    <${Loaded} query=${query}>
      ${(trace) => {
        const selected = step ?? trace.spans[0]?.moteId;
        const totals = {
          Trace: html`<${CopyId} id=${runId} />`,
          Duration: duration(trace.durationMs),
          Tokens: tokens(trace.usage),
          Cost: totalCost(trace.usage),
        };
        return html`
          ${heading && html`
            <header class="trace-head row">
              <${Pairs} kind="stats" of=${totals} />${heading}
            </header>`}
          ${selected
            ? html`
              <div class="split">
                <${Waterfall} trace=${trace} selected=${selected} onSelect=${onSelect} />
                <aside class="inspector">
                  <${SpanPanel} runId=${runId} moteId=${selected} version=${version}
                    canFork=${canFork} />
                </aside>
              </div>`
            : html`<${Empty} icon="ListTree" title="This run has no spans" />`}`;
      }}
    <//>`;
}

/** The spans that no folded span hides, each with whether it has any beneath it. */
function rowsOf(spans, folded) {
  const rows = [];
  let hiddenBelow = Infinity;
  spans.forEach((span, index) => {
    if (span.depth > hiddenBelow) return;
    const isOpen = spans[index + 1]?.depth > span.depth ? !folded.has(span.moteId) : undefined;
    hiddenBelow = isOpen === false ? span.depth : Infinity;
    rows.push({ span, isOpen });
  });
  return rows;
}

/** The spans that have every word of `search`, and the spans that those are inside. */
function matching(spans, search) {
  const wanted = search.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = spans.filter(({ name, kind, agent, model, state, errors }) => {
    const text = [name, kind, agent, model, look(state).label, errors && "error"].join(" ");
    return wanted.every((word) => text.toLowerCase().includes(word));
  });
  const parents = new Map(spans.map((span) => [span.moteId, span.parentId]));
  const kept = new Set();
  for (const { moteId } of matches) {
    for (let id = moteId; id && !kept.has(id); id = parents.get(id)) kept.add(id);
  }
  return { matches, spans: spans.filter((span) => kept.has(span.moteId)) };
}

/** The stretch of time that the bars share. A span that is running reaches to the present. */
function extentOf({ spans, status, startedUnixMs }) {
  let start = startedUnixMs ?? Infinity;
  let end = status === "running" ? Date.now() : 0;
  for (const { startedUnixMs, durationMs = 0 } of spans) {
    if (!startedUnixMs) continue;
    start = Math.min(start, startedUnixMs);
    end = Math.max(end, startedUnixMs + durationMs);
  }
  return { start, length: Math.max(end - start, 1) };
}

function Waterfall({ trace, selected, onSelect }) {
  const [folded, setFolded] = useState(new Set());
  const [search, setSearch] = useState("");
  const found = useMemo(() => search && matching(trace.spans, search), [trace, search]);
  const rows = useMemo(() => rowsOf((found || trace).spans, folded), [trace, found, folded]);
  const extent = useMemo(() => extentOf(trace), [trace]);
  const index = useMemo(
    () => rows.findIndex(({ span }) => span.moteId === selected),
    [rows, selected],
  );
  function fold(id, shut) {
    const next = new Set(folded);
    next[shut ? "add" : "delete"](id);
    setFolded(next);
  }
  function find(text) {
    setSearch(text);
    setFolded(new Set()); // or a match could be hidden
  }
  function selectNextMatch(event) {
    if (event.key !== "Enter" || !found?.matches?.length) return;
    const next = found.matches.findIndex(({ moteId }) => moteId === selected) + 1;
    onSelect(found.matches[next % found.matches.length].moteId);
  }
  function onKeyDown(event) {
    const targets = { ArrowUp: index - 1, ArrowDown: index + 1, Home: 0, End: rows.length - 1 };
    const target = rows[targets[event.key]];
    if (target) onSelect(target.span.moteId);
    else if (event.key === "ArrowLeft") fold(selected, true);
    else if (event.key === "ArrowRight") fold(selected, false);
    else return;
    event.preventDefault();
  }
  return html`
    <div class="waterfall">
      <div class="span-row head">
        <span class="row">
          <input type="search" aria-label="Search the spans" placeholder="Search the spans"
            onKeyDown=${selectNextMatch} ...${bind(search, find)} />
          <output>
            ${found && `${count(found.matches.length)} of `}${plural(trace.spans.length, "span")}
          </output>
        </span>
        <span class="axis"><span>0</span><span>${duration(extent.length)}</span></span>
        <span />
      </div>
      <${Windowed} key=${search} items=${rows} rowPx=${34} reveal=${index} role="tree"
        aria-label="Spans" tabindex="0" aria-activedescendant="span-${selected}" onKeyDown=${onKeyDown}>
        ${({ span, isOpen }) => html`
          <${SpanRow} key=${span.moteId} span=${span} extent=${extent} isOpen=${isOpen}
            isSelected=${span.moteId === selected} onSelect=${() => onSelect(span.moteId)}
            onFold=${() => fold(span.moteId, isOpen)} />`}
      <//>
    </div>`;
}

function SpanRow({ span, extent, isOpen, isSelected, onSelect, onFold }) {
  const { tone, label } = look(span.state);
  const offset = span.startedUnixMs - extent.start;
  const length = span.durationMs ?? (span.state === "running" ? extent.length - offset : 0);
  const share = (ms) => `${(100 * ms) / extent.length}%`;
  const chips = [
    span.reused && ["reused", "reused"],
    span.edited && ["edited", "reused"],
    span.errors && [plural(span.errors, "error"), "bad"],
    span.guardrails && [plural(span.guardrails, "guardrail"), "warn"],
    span.toolCalls && [plural(span.toolCalls, "tool call")],
    span.events && [plural(span.events, "event")],
    span.hasOutput && ["output"],
  ].filter(Boolean);
  return html`
    <div class="span-row" id="span-${span.moteId}" role="treeitem" aria-level=${span.depth + 1}
      aria-selected=${isSelected} aria-expanded=${isOpen} onClick=${onSelect}>
      <span class="row tight"
        style=${{ paddingLeft: `${16 * Math.min(span.depth, INDENTS_MAX)}px` }}>
        <span class="fold" onClick=${onFold}>
          ${isOpen !== undefined && html`
            <${Icon} name=${isOpen ? "ChevronDown" : "ChevronRight"} />`}
        </span>
        <${Badge} tone=${tone}>${VERDICTS[span.state] ?? label}<//>
        <${Kind} kind=${span.kind} />
        <strong class="clip" title=${span.name}>${span.name}</strong>
        <span class="chips">
          ${chips.map(([text, tone]) => html`<small class="chip ${tone}">${text}</small>`)}
        </span>
      </span>
      <span class="lane">
        ${span.startedUnixMs && html`
          <i class=${span.reused ? "reused" : span.state === "committed" ? "plain" : tone}
            style=${{ left: share(offset), width: share(length) }} />`}
      </span>
      <small class="figure muted">${duration(span.durationMs)}</small>
    </div>`;
}
