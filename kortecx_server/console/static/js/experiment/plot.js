// A figure of each run before a change, against the same figure after it.

import { html } from "../../vendor/preact.js";
import { plural } from "../core/format.js";

const WIDTH = 300;
const HEIGHT = 230;
const AREA = { left: 62, right: 284, top: 14, bottom: 192 };
/** Points in one cell of a grid this fine become one larger dot, which bounds how many there are. */
const CELLS = 20;

/** `points` are `{ before, after, link }`, and `write` puts a figure into words. */
export function Plot({ title, points, write, isLowerBetter = false, children }) {
  return html`
    <figure class="card chart plot" aria-label=${title}>
      <figcaption><h2 class="clip">${title}</h2></figcaption>
      ${points.length
        ? html`<${Scatter} points=${points} write=${write} isLowerBetter=${isLowerBetter} />`
        : html`<p class="muted">No run has this figure both before and after.</p>`}
      ${children}
    </figure>`;
}

/** Both axes have one scale, so a run that did not change lies on the diagonal. */
function Scatter({ points, write, isLowerBetter }) {
  const figures = points.flatMap(({ before, after }) => [before, after]);
  const least = figures.reduce((a, b) => Math.min(a, b));
  const most = figures.reduce((a, b) => Math.max(a, b));
  const low = least < most ? least : Math.min(least, 0);
  const high = most > low ? most : low + 1;
  const share = (figure) => (figure - low) / (high - low);
  const x = (figure) => AREA.left + share(figure) * (AREA.right - AREA.left);
  const y = (figure) => AREA.bottom - share(figure) * (AREA.bottom - AREA.top);
  const toneOf = ({ before, after }) =>
    before === after ? "quiet" : after < before === isLowerBetter ? "good" : "bad";
  const cellOf = (figure) => Math.round(share(figure) * CELLS);
  const dots = Map.groupBy(points, (it) => [cellOf(it.before), cellOf(it.after), toneOf(it)].join());
  return html`
    <svg viewBox="0 0 ${WIDTH} ${HEIGHT}">
      <path d="M${AREA.left},${AREA.top}V${AREA.bottom}H${AREA.right}" />
      <path class="unchanged" d="M${AREA.left},${AREA.bottom}L${AREA.right},${AREA.top}" />
      <g text-anchor="end">
        <text x=${AREA.left - 14} y=${AREA.top + 4}>${write(high)}</text>
        <text x=${AREA.left - 14} y=${(AREA.top + AREA.bottom) / 2}>after</text>
        <text x=${AREA.left - 14} y=${AREA.bottom + 4}>${write(low)}</text>
        <text x=${AREA.right + 6} y=${HEIGHT - 12}>${write(high)}</text>
      </g>
      <g text-anchor="middle">
        <text x=${AREA.left} y=${HEIGHT - 12}>${write(low)}</text>
        <text x=${(AREA.left + AREA.right) / 2} y=${HEIGHT - 12}>before</text>
      </g>
      ${[...dots.values()].map((runs) => {
        const [{ before, after, link }] = runs;
        const label = `${plural(runs.length, "run")}: ${write(before)} → ${write(after)}`;
        return html`
          <a href=${link} class=${toneOf(runs[0])} aria-label=${label}>
            <circle cx=${x(before)} cy=${y(after)} r=${Math.min(3 + Math.sqrt(runs.length), 12)}>
              <title>${label}</title>
            </circle>
          </a>`;
      })}
    </svg>`;
}
