import { html, useEffect, useMemo, useRef, useState } from "../../vendor/preact.js";
import { between, duration, joined, plural } from "../core/format.js";
import { useSize } from "../core/hooks.js";
import { Button, Icon, Kind, classes, look, stateOf } from "../ui/basics.js";
import { Empty } from "../ui/states.js";
import { KickbackArrow, SWING_PX, kickbackCaption } from "./kickbacks.js";
import { layOut } from "./layout.js";

const MARGIN_PX = 24;
const TALL_ZOOM_MIN = 0.9;
const WIDE_ZOOM_MIN = 0.7;
const ZOOM_STEP = 1.25;

const px = (value) => `${value}px`;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Lays out `all` the steps, so that nothing moves as time does. Those not in `now` are ghosts. */
export function Graph({ all, now, kickbacks, hasKickbacks, focus, selected, onSelect, note }) {
  const canvas = useRef();
  const view = useSize(canvas);
  const [chosenZoom, setZoom] = useState(null);
  const shape = all.map((mote) => mote.moteId + mote.inside + mote.parents.length).join();
  const { height, boxes, edges, hiddenEdges, ...drawing } = useMemo(() => layOut(all), [shape]);
  const width = drawing.width + (hasKickbacks ? SWING_PX : 0);
  const byId = (motes) => new Map(motes.map((mote) => [mote.moteId, mote]));
  const [known, present] = [byId(all), byId(now)];
  const fitWidth = (view.width - 2 * MARGIN_PX) / width;
  const fit = Math.min(fitWidth, (view.height - 2 * MARGIN_PX) / height, 1);
  // Scrolling down is easy and scrolling sideways is not, so a wide graph shrinks further.
  const zoom = chosenZoom ?? Math.max(fit, clamp(fitWidth, WIDE_ZOOM_MIN, TALL_ZOOM_MIN));
  const unfinished = now.findLast(({ state }) => !["committed", "skipped", "abandoned"].includes(state));
  const frontier = note ? now.at(-1) : now.length ? unfinished : all[0];
  const followed = focus ?? selected ?? frontier?.moteId;
  function reveal(selector) {
    canvas.current.querySelector(selector)?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
  useEffect(() => reveal(".step > button"), [view.width > 0]);
  useEffect(() => reveal("[data-followed]"), [followed, shape, zoom, view.width > 0]);
  return html`
    <div class="graph">
      <div class="canvas" ref=${canvas} role="group" aria-label="Step graph"
        style=${{ padding: px(MARGIN_PX) }}>
        ${!all.length && html`<${Empty} icon="CircleDashed" title="No step has started" />`}
        <div class="drawing" hidden=${!all.length}
          style=${{ width: px(width), height: px(height), zoom }}>
          ${boxes.map((box) => html`
            <${Step} key=${box.id} box=${box}
              mote=${present.get(box.id) ?? { ...known.get(box.id), state: "future" }}
              isFocus=${box.id === focus} isFollowed=${box.id === followed}
              isSelected=${box.id === selected} kickback=${kickbackCaption(box.id, kickbacks)}
              onClick=${() => onSelect(box.id === selected ? null : box.id)} />`)}
          <svg width=${width} height=${height} aria-hidden="true">
            ${edges.map((edge) => html`
              <${Edge} key=${edge.from + edge.to} ...${edge} isFuture=${!present.has(edge.to)}
                isNear=${[edge.from, edge.to].includes(selected)} />`)}
            ${kickbacks.map((it) => html`<${KickbackArrow} key=${it.seq} of=${it} boxes=${boxes} />`)}
          </svg>
        </div>
      </div>
      <${Footer} zoom=${zoom} fit=${fit} onZoom=${setZoom}
        note=${joined(note, hiddenEdges && `${plural(hiddenEdges, "long edge")} not drawn`)} />
    </div>`;
}

function Footer({ zoom, fit, onZoom, note }) {
  const zoomTo = (zoom) => onZoom(clamp(zoom, 0.05, 2));
  return html`
    <footer class="row">
      <small class="legend"><i />data</small>
      <small class="legend control"><i />order</small>
      <small class="grow clip">${note}</small>
      <${Button} kind="ghost" icon="Minus" label="Zoom out"
        onClick=${() => zoomTo(zoom / ZOOM_STEP)} />
      <${Button} kind="ghost" icon="Plus" label="Zoom in"
        onClick=${() => zoomTo(zoom * ZOOM_STEP)} />
      <${Button} kind="ghost" icon="Maximize" label="Fit" onClick=${() => zoomTo(fit)} />
    </footer>`;
}

function Step({ box, mote, kickback, isFocus, isFollowed, isSelected, onClick }) {
  const state = stateOf(mote);
  const { icon, tone, label } = look(state);
  const took = state === "committed" ? between(mote.startedUnixMs, mote.endedUnixMs) : null;
  const caption = joined(
    took === null ? label : duration(took),
    state === "failed" && mote.errorType,
    state !== "future" && mote.attempt > 1 && `attempt ${mote.attempt}`,
    kickback ?? (state === "committed" && mote.agent),
  );
  const marks = classes(box.isGroup && "group", isFocus && "focus", isSelected && "selected");
  return html`
    <div class="step ${tone} ${marks}" data-state=${state}
      style=${{ left: px(box.x), top: px(box.y), width: px(box.width), height: px(box.height) }}>
      <button type="button" title=${mote.name} aria-label="${mote.name}, ${label}"
        aria-pressed=${isSelected} data-followed=${isFollowed || null} onClick=${onClick}>
        <${Kind} kind=${mote.kind} ndClass=${mote.ndClass} />
        <span class="grow">
          <strong class="clip">${mote.name}</strong><small class="clip">${caption}</small>
        </span>
        <${Icon} name=${icon} />
      </button>
    </div>`;
}

function Edge({ kind, points, isFuture, isNear }) {
  const { x, y } = points.at(-1);
  return html`
    <g class=${classes(isFuture && "future", isNear && "near")}>
      <path class=${kind} d=${curve(points)} />
      <path d="M${x - 3},${y - 5}l3,4l3,-4" />
    </g>`;
}

/** A path that leaves and reaches each point vertically. */
function curve([start, ...rest]) {
  let previous = start;
  const segments = rest.map((point) => {
    const middle = (previous.y + point.y) / 2;
    const segment = `C${previous.x},${middle} ${point.x},${middle} ${point.x},${point.y - 1}`;
    previous = point;
    return segment;
  });
  return `M${start.x},${start.y}${segments.join("")}`;
}
