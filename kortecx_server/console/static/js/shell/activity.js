import { html, useState } from "../../vendor/preact.js";
import { duration, time } from "../core/format.js";
import { requests } from "../core/gateway.js";
import { Button, bind, classes } from "../ui/basics.js";
import { Windowed } from "../ui/lists.js";
import { activityOpen, toggle } from "./panels.js";

const typeOf = (request) => request.operation.split(".")[0];

export function ActivityPanel() {
  const [type, setType] = useState("");
  const [search, setSearch] = useState("");
  const [onlyErrors, setOnlyErrors] = useState(false);
  const types = new Set([...requests.value.map(typeOf), type].filter(Boolean));
  const shown = requests.value.filter((request) => {
    const { method, path, operation, status, error } = request;
    const text = [method, path, operation, status, error?.message].join(" ").toLowerCase();
    const wanted = (!type || typeOf(request) === type) && (!onlyErrors || error);
    return wanted && text.includes(search.toLowerCase());
  });
  return html`
    <section class="activity" aria-label="Activity">
      <header class="row">
        <h2>Activity</h2>
        <select aria-label="Type" ...${bind(type, setType)}>
          <option value="">All types</option>
          ${[...types].sort().map((name) => html`<option key=${name}>${name}</option>`)}
        </select>
        <input type="search" aria-label="Search" placeholder="Search"
          ...${bind(search, setSearch)} />
        <${Button} aria-pressed=${onlyErrors} onClick=${() => setOnlyErrors(!onlyErrors)}>
          Errors only
        <//>
        <span class="grow" />
        <${Button} kind="ghost" onClick=${() => (requests.value = [])}>Clear<//>
        <${Button} kind="ghost" icon="X" label="Close activity"
          onClick=${() => toggle(activityOpen)} />
      </header>
      ${!shown.length && html`<p class="muted">No requests to show.</p>`}
      <${Windowed} items=${shown} rowPx=${26} role="list" tabindex="0">${requestRow}<//>
    </section>`;
}

function requestRow({ id, atMs, method, status, operation, path, durationMs, error }) {
  return html`
    <div key=${id} role="listitem" class=${classes("request mono", error && "bad")}>
      <span>${time(atMs)}</span>
      <span>${method}</span>
      <span>${status ?? "–"}</span>
      <span class="clip">${operation}</span>
      <span class="clip" title=${[path, error?.message].join("\n")}>${error?.message ?? path}</span>
      <span class="figure">${duration(durationMs)}</span>
    </div>`;
}
