// What the host itself has appended to a run, and folded from it, as that stood at one moment.

import { html, useState } from "../../vendor/preact.js";
import { time } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { Section, bind } from "../ui/basics.js";
import { Loaded } from "../ui/states.js";
import { Stored, Value } from "../ui/value.js";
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

/** One of the app's projections over this run. None is folded until it is chosen. */
export function Projections({ runId, atSeq, version }) {
  const [name, setName] = useState("");
  const known = useQuery(() => kx.projections.list(), []).data?.projections ?? [];
  const query = useQuery(
    () => name && kx.projections.get(name, { instanceId: runId, atSeq }),
    [name, atSeq, version],
    { keep: true },
  );
  if (!known.length) return null;
  const choice = html`
    <select aria-label="Projection" ...${bind(name, setName)}>
      <option value="">None</option>
      ${known.map((it) => html`<option title=${it.description}>${it.name}</option>`)}
    </select>`;
  return html`
    <${Section} title="Folded state" actions=${choice}>
      ${name && html`
        <${Loaded} query=${query}>${({ state }) => html`<${Stored} value=${state} />`}<//>`}
    <//>`;
}
