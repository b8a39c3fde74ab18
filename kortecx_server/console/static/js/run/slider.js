import { html, useMemo, useState } from "../../vendor/preact.js";
import { between, duration, joined, words } from "../core/format.js";
import { useInterval } from "../core/hooks.js";
import { Button, Icon, Status } from "../ui/basics.js";
import { isOwn } from "./own-facts.js";

const TICKS_MAX = 160;
const PLAY_MS = 220;
const PLAY_FRAMES_MAX = 100;
const TONES = new Map([
  ["proposed", "busy"],
  ["committed", "good"],
  ["reused", "reused"],
  ["failed", "bad"],
  ["effect_staged", "warn"],
  ["approval_requested", "warn"],
  ["run_paused", "warn"],
  ["kicked_back", "kickback"],
]);

/**
 * Where the slider can rest. Other runs take seqs too, so the stops are this run's own facts; a
 * run with too many to list gets every seq from its first to its last.
 */
function stopsOf({ registeredSeq, lastSeq }, events) {
  if (!events?.length) {
    return {
      last: lastSeq - registeredSeq,
      seqAt: (index) => registeredSeq + index,
      indexOf: (seq) => seq - registeredSeq,
    };
  }
  return {
    last: events.length - 1,
    seqAt: (index) => events[index].seq,
    indexOf: (seq) => events.findLastIndex((event) => event.seq <= seq),
  };
}

/** A tick for each fact, or each few where they would touch. A failure or a kickback always shows. */
function ticksOf(events) {
  const stride = Math.ceil(events.length / TICKS_MAX);
  const toneOf = ({ kind, data }) =>
    data.status === "failed" ? "bad" : (TONES.get(kind) ?? "quiet");
  return Array.from({ length: Math.ceil(events.length / stride) }, (_, nth) => {
    const tones = events.slice(nth * stride, (nth + 1) * stride).map(toneOf);
    const tone = ["bad", "kickback"].find((it) => tones.includes(it)) ?? tones[0];
    return { index: nth * stride, tone };
  });
}

function inWords({ kind, name, data }) {
  if (isOwn({ data })) return kind;
  if (kind !== "kicked_back") return joined(name, words(kind));
  return `${data.sender} ${data.accepted ? "sent" : "could not send"} work back to ${data.to}`;
}

/** `seq` is null at the head, where the view follows the run as it grows. */
export function TimeSlider({ run, events, seq, status, onSeek }) {
  const [playing, setPlaying] = useState(false);
  const { last, seqAt, indexOf } = stopsOf(run, events);
  const ticks = useMemo(() => (events?.length ? ticksOf(events) : []), [events]);
  const index = seq === null ? last : indexOf(seq);
  const moveTo = (index) => onSeek(index >= last ? null : seqAt(Math.max(index, 0)));
  function seek(index) {
    setPlaying(false);
    moveTo(index);
  }
  function togglePlay() {
    if (!playing && index === last) moveTo(0);
    setPlaying(!playing);
  }
  useInterval(
    () => (index < last ? moveTo(index + Math.ceil(last / PLAY_FRAMES_MAX)) : setPlaying(false)),
    playing && PLAY_MS,
  );
  const event = events?.[index];
  const elapsed = between(run.registeredUnixMs, event?.atUnixMs);
  const where = `seq ${seq ?? run.lastSeq}`;
  const what = event && inWords(event);
  const share = (index) => `${last ? (100 * index) / last : 100}%`;
  return html`
    <div class="slider">
      <div class="row tight">
        <${Button} kind="primary" icon=${playing ? "Pause" : "Play"} onClick=${togglePlay}
          label=${playing ? "Pause" : "Play the run"} />
        <${Button} kind="ghost" icon="ChevronLeft" label="Previous fact" disabled=${!index}
          onClick=${() => seek(index - 1)} />
        <${Button} kind="ghost" icon="ChevronRight" label="Next fact" disabled=${index === last}
          onClick=${() => seek(index + 1)} />
        <output class="row tight grow">
          <strong class="mono">${where}</strong>
          <span class="clip">${what}</span>
          ${elapsed !== null && html`<span class="muted">+${duration(elapsed)}</span>`}
        </output>
        ${seq === null
          ? html`
            <span class="muted">
              ${status === "running" ? "Following live" : "Drag to go back in time"}
            </span>`
          : html`
            <${Status} state=${status} /><${Button} onClick=${() => seek(last)}>Back to now<//>`}
      </div>
      <div class="track" style=${{ "--at": share(index) }}>
        <div class="ticks">
          ${ticks.map((tick) => html`
            <i class="${tick.tone} ${tick.index > index ? "ahead" : ""}"
              style=${{ left: share(tick.index) }}>
              ${tick.tone === "kickback" && html`<${Icon} name="Undo2" />`}
            </i>`)}
        </div>
        <input type="range" aria-label="Time" aria-valuetext=${joined(where, what)} min="0"
          max=${last} value=${index} onInput=${(event) => seek(event.target.valueAsNumber)} />
      </div>
    </div>`;
}
