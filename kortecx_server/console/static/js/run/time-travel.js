// The step graph at any moment. Each moment is the gateway's own fold: nothing is simulated here.

import { html, useMemo, useRef } from "../../vendor/preact.js";
import { count, joined, plural, shortId } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { amend } from "../core/route.js";
import { Decisions } from "../decide/decisions.js";
import { Pairs, Section, Status } from "../ui/basics.js";
import { Empty, Loaded } from "../ui/states.js";
import { Stored } from "../ui/value.js";
import { Graph } from "./graph.js";
import { OwnFacts, Projections } from "./own-facts.js";
import { Output } from "./receipt.js";
import { TimeSlider } from "./slider.js";
import { SpanPanel } from "./span.js";
import { StreamedText } from "./streamed.js";

const DRAWN_STEPS_MAX = 120;
const TICKED_FACTS_MAX = 3000;

export function TimeTravel({ run, version, at, step, onSelect, canFork }) {
  const past = at !== null && at < run.lastSeq ? Math.max(at, run.registeredSeq) : null;
  const project = (atSeq) => kx.runs.projection(run.instanceId, { atSeq, last: DRAWN_STEPS_MAX });
  const head = useQuery(project, [version], { keep: true });
  const then = useQuery(() => past && project(past), [past], { keep: true });
  const events = useEvents(run);
  if (!head.data) return html`<${Loaded} query=${head} />`;
  if (past && then.data === undefined) return html`<${Loaded} query=${then} />`;

  const shown = (past && then.data) || head.data;
  const isPast = shown !== head.data;
  const isWhole = head.data.moteCount <= DRAWN_STEPS_MAX;
  const has = ({ motes }) => motes.some(({ moteId }) => moteId === step);
  const touched = events?.findLast(({ seq, moteId }) => moteId && seq <= shown.currentSeq);
  const note =
    shown.motes.length < shown.moteCount &&
    `The last ${shown.motes.length} of ${plural(shown.moteCount, "step")}. Trace lists them all.`;

  function inspector() {
    if (!step) {
      return html`
        <${Moment} run=${run} version=${version} shown=${shown} isPast=${isPast}
          events=${events ?? []} />`;
    }
    if (has(head.data) && !has(shown) && !note) {
      return html`
        <${Empty} icon="CircleDashed" title="Not started yet">Move the slider on to see it.<//>`;
    }
    return html`
      <${SpanPanel} runId=${run.instanceId} moteId=${step} version=${version} canFork=${canFork}
        atSeq=${isPast ? shown.currentSeq : null} onClose=${() => onSelect(null)} />`;
  }

  // In a long run, the selected step may not exist at the new moment, and nothing here can tell.
  const seek = (seq) => amend(isWhole ? { at: seq } : { at: seq, step: null });
  return html`
    <div class="split">
      <div class="stage">
        <${TimeSlider} run=${run} events=${events} seq=${past} status=${shown.status}
          onSeek=${seek} />
        <${Graph} all=${isWhole ? head.data.motes : shown.motes} now=${shown.motes} note=${note}
          kickbacks=${shown.kickbacks} hasKickbacks=${head.data.kickbacks.length > 0}
          focus=${isPast ? touched?.moteId : null} selected=${step} onSelect=${onSelect} />
      </div>
      <aside class="inspector">${inspector()}</aside>
    </div>`;
}

/** The run's events, read once and then only added to; none if there are too many to tick. */
function useEvents({ instanceId, lastSeq, factCount, erased }) {
  // What was read before an erasure holds what it erased.
  const known = useMemo(() => ({ events: [] }), [erased]);
  async function load() {
    if (factCount > TICKED_FACTS_MAX) return null;
    for (let more = true; more;) {
      const page = await kx.events.list({ instanceId, since: known.events.at(-1)?.seq });
      known.events = [...known.events, ...page.events];
      more = page.hasMore;
    }
    return known.events;
  }
  return useQuery(load, [lastSeq], { keep: true }).data;
}

/** The run as a whole, beside the graph while no step is selected. */
function Moment({ run, version, shown, isPast, events }) {
  const { motes, moteCount, status, currentSeq, digest } = shown;
  const hasWaited = useRef(false);
  hasWaited.current ||= ["paused", "interrupted"].includes(status);
  const active = motes.filter(({ state }) => ["running", "waiting", "in_doubt"].includes(state));
  const reused = motes.filter((mote) => mote.reusedFrom).length;
  const committed = motes.filter(({ state }) => state === "committed").length;
  const facts = {
    Status: html`<${Status} state=${status} />`,
    "Current step": active
      .slice(-3)
      .map(({ name }) => name)
      .join(", "),
    Steps:
      motes.length === moteCount
        ? joined(`${committed} of ${moteCount} committed`, reused && `${reused} reused`)
        : count(moteCount),
    Digest: html`<span class="mono" title=${digest}>${shortId(digest)}</span>`,
    Key: run.key,
    Tags: run.tags.join(", "),
  };
  return html`
    <div class="panel-body stack">
      ${!isPast && hasWaited.current && html`<${Decisions} runId=${run.instanceId} />`}
      <${Section} title=${isPast ? `At seq ${currentSeq}` : "Now"}><${Pairs} of=${facts} /><//>
      ${Object.keys(run.args ?? {}).length > 0 && html`
        <${Section} title="Arguments"><${Stored} value=${run.args} /><//>`}
      ${!isPast && status === "running" && events.length > 0 && html`
        <${StreamedText} runId=${run.instanceId} />`}
      ${shown.resultRef && html`<${Output} runId=${run.instanceId} version=${version} />`}
      <${Projections} runId=${run.instanceId} atSeq=${currentSeq} version=${version} />
      <${OwnFacts} events=${events} atSeq=${currentSeq} />
    </div>`;
}
