// Which runs to list. The filters live in the address, so that a search can be shared.

import { html, useState } from "../../vendor/preact.js";
import { amend, route } from "../core/route.js";
import { Button, Field, bind } from "../ui/basics.js";

const STATUSES = ["queued", "running", "interrupted", "paused", "finished", "failed", "cancelled"];
const TEXTS = { name: "Name", session: "Session", tag: "Tag" };
const RARE = ["since", "until", "failedStep", "reruns"];

/** The filters in the address, as `runs.list` takes them. */
export function runFilters() {
  const { query } = route.value;
  const text = (name) => query[name]?.trim() || undefined;
  // A time is typed in the browser's own zone, which the gateway does not know.
  const moment = (name) => new Date(query[name] ?? NaN).toJSON() ?? undefined;
  return {
    ...Object.fromEntries(
      ["contains", "status", "failedStep", ...Object.keys(TEXTS)].map((name) => [name, text(name)]),
    ),
    since: moment("since"),
    until: moment("until"),
    reruns: query.reruns === "false" ? false : undefined,
  };
}

/** `names` are offered as the name is typed. */
export function RunFilters({ names }) {
  const { query } = route.value;
  const [showsRare, setShowsRare] = useState(false);
  const set = (name, value) => amend({ [name]: value, pages: null }, ["runs"]);
  const bound = (name) => bind(query[name] ?? "", (value) => set(name, value));
  const usesRare = RARE.some((name) => query[name]);
  const hidesReruns = query.reruns === "false";
  return html`
    <div class="filters" role="search">
      <input type="search" class="wide" aria-label="Containing" maxlength="512"
        placeholder="Search arguments, results and errors" ...${bound("contains")} />
      <select aria-label="Status" ...${bound("status")}>
        <option value="">Any status</option>
        ${STATUSES.map((status) => html`<option>${status}</option>`)}
      </select>
      ${Object.entries(TEXTS).map(([name, label]) => html`
        <input type="search" aria-label=${label} placeholder=${label}
          list=${name === "name" ? "run-names" : null} ...${bound(name)} />`)}
      <datalist id="run-names">${names.map((name) => html`<option value=${name} />`)}</datalist>
      ${!showsRare && !usesRare && html`
        <${Button} kind="ghost" onClick=${() => setShowsRare(true)}>More filters<//>`}
    </div>
    ${(showsRare || usesRare) && html`
      <div class="filters" onFocusIn=${() => setShowsRare(true)}>
        <${Field} label="From"><input type="datetime-local" ...${bound("since")} /><//>
        <${Field} label="Until"><input type="datetime-local" ...${bound("until")} /><//>
        <${Field} label="Failed step"><input type="search" ...${bound("failedStep")} /><//>
        <${Button} aria-pressed=${hidesReruns}
          onClick=${() => set("reruns", hidesReruns ? null : "false")}>Hide re-runs<//>
      </div>`}`;
}
