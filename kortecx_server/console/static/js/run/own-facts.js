// What the host itself has appended to a run, as it stood at one moment.

import { html } from "../../vendor/preact.js";
import { time } from "../core/format.js";
import { Section } from "../ui/basics.js";
import { Value } from "../ui/value.js";
import { Items } from "./remarks.js";

export const isOwn = (event) => "fields" in event.data;

/** Newest first, so that the fact under the slider is at the top. */
export function OwnFacts({ events, atSeq }) {
  const own = events.filter((event) => isOwn(event) && event.seq <= atSeq).reverse();
  if (!own.length) return null;
  return html`
    <${Section} title="Own facts">
      <${Items} of=${own}>
        ${({ kind, seq, atUnixMs, data }) => html`
          <div class="row">
            <strong class="mono clip grow">${kind}</strong>
            <small class="muted">seq ${seq} · ${time(atUnixMs)}</small>
          </div>
          ${data.fields === null
            ? html`<p class="muted">Its fields were erased.</p>`
            : html`<${Value} value=${data.fields} />`}`}
      <//>
    <//>`;
}
