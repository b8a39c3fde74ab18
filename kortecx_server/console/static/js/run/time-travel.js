// The step graph at any moment. Each moment is the gateway's own fold: nothing is simulated here.

import { html, useRef } from "../../vendor/preact.js";
import { count, plural, shortId } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { amend } from "../core/route.js";
import { Pairs, Section, Status } from "../ui/basics.js";
import { Empty, Loaded } from "../ui/states.js";
import { Value } from "../ui/value.js";
import { Decisions } from "./decisions.js";
import { Graph } from "./graph.js";
import { Output } from "./receipt.js";
import { TimeSlider } from "./slider.js";
import { SpanPanel } from "./span.js";

const DRAWN_STEPS_MAX = 120;
const TICKED_FACTS_MAX = 3000;

export function TimeTravel({ run, version, at, step, onSelect }) {
  const runId = run.instanceId;
  const past = at !== null && at < run.lastSeq ? Math.max(at, run.registeredSeq) : null;
  const project = (atSeq) => kx.runs.projection(runId, { atSeq, last: DRAWN_STEPS_MAX });
  const head = useQuery(project, [version], { keep: true });
  const then = useQuery(() => past && project(past), [past], { keep: true });
  const events = useEvents(run);
  const moment = past === null ? head.data : then.data;
  const query = { ...(then.error ? then : head), data: then.error ? null : head.data && (moment ?? head.data) };
  return html`
    <${Loaded} query=${query}>
      ${(shown) => {
        const whole = head.data.moteCount <= DRAWN_STEPS_MAX;
        const focus = past === null ? null : events?.findLast(({ seq }) => seq <= shown.currentSeq)?.moteId;
        const selected = shown.motes.find(({ moteId }) => moteId === step);
        const unborn = whole && !selected && head.data.motes.some(({ moteId }) => moteId === step);
        return html`
          <div class="split">
            <div class="stage">
              <${TimeSlider} run=${run} events=${events} seq=${past} status=${shown.status}
                onSeek=${(seq) => amend({ at: seq })} />
              <${Graph} all=${whole ? head.data.motes : shown.motes} now=${shown.motes} focus=${focus}
                selected=${step} onSelect=${onSelect}
                note=${!whole && `The last ${count(shown.motes.length)} of ${plural(shown.moteCount, "step")} at this moment. Trace lists them all.`} />
            </div>
            <aside class="inspector">
              ${!step && html`<${Moment} run=${run} version=${version} shown=${shown} isPast=${past !== null} />`}
              ${unborn && html`<${Empty} icon="CircleDashed" title="Not started yet">Move the slider on to see this step.<//>`}
              ${step && !unborn && html`
                <${SpanPanel} runId=${runId} moteId=${step} version=${version}
                  atSeq=${past && shown.currentSeq} onClose=${() => onSelect(null)} />`}
            </aside>
          </div>`;
      }}
    <//>`;
}

/** The run's events, read once and then only added to; none if there are too many to tick. */
function useEvents({ instanceId, lastSeq, factCount }) {
  const known = useRef([]);
  async function load() {
    if (factCount > TICKED_FACTS_MAX) return null;
    for (let more = true; more; ) {
      const page = await kx.events.list({ instanceId, since: known.current.at(-1)?.seq });
      [known.current, more] = [[...known.current, ...page.events], page.hasMore];
    }
    return known.current;
  }
  return useQuery(load, [lastSeq], { keep: true }).data;
}

/** The run as a whole, beside the graph while no step is selected. */
function Moment({ run, version, shown, isPast }) {
  const { motes, moteCount, status, currentSeq, digest } = shown;
  const active = motes.filter(({ state }) => ["running", "waiting", "in_doubt"].includes(state));
  const reused = motes.filter((mote) => mote.reusedFrom).length;
  const committed = motes.filter(({ state }) => state === "committed").length;
  const facts = {
    Status: html`<${Status} state=${status} />`,
    "Current step": active.slice(-3).map(({ name }) => name).join(", "),
    Steps: motes.length === moteCount
      ? `${count(committed)} of ${count(moteCount)} committed${reused ? `, ${count(reused)} reused` : ""}`
      : count(moteCount),
    Digest: html`<span class="mono" title=${digest}>${shortId(digest)}</span>`,
    Key: run.key,
    Tags: run.tags.join(", "),
  };
  return html`
    <div class="panel-body stack">
      ${!isPast && ["paused", "interrupted"].includes(status) && html`<${Decisions} runId=${run.instanceId} />`}
      <${Section} title=${isPast ? `At seq ${currentSeq}` : "Now"}><${Pairs} of=${facts} /><//>
      ${run.args !== null && html`<${Section} title="Arguments"><${Value} value=${run.args} /><//>`}
      ${shown.resultRef && html`<${Output} runId=${run.instanceId} version=${version} />`}
    </div>`;
}
