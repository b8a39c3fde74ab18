// What stands in a view's place while it is loading, empty or broken.

import { html } from "../../vendor/preact.js";
import { Button, Icon } from "./basics.js";

export function Empty({ icon = "Inbox", title, children }) {
  return html`
    <div class="empty">
      <span class="empty-icon"><${Icon} name=${icon} /></span>
      <strong>${title}</strong>
      ${children && html`<p>${children}</p>`}
    </div>`;
}

export function Loading() {
  return html`
    <div class="empty loading" role="status"><${Icon} name="LoaderCircle" />Loading</div>`;
}

export function Notice({ tone = "quiet", icon = "TriangleAlert", actions, children }) {
  return html`
    <div class="notice ${tone}" role=${tone === "bad" ? "alert" : "status"}>
      <${Icon} name=${icon} />
      <div class="notice-text">${children}</div>
      ${actions}
    </div>`;
}

export function Problem({ error }) {
  return error && html`<${Notice} tone="bad">${error.message}<//>`;
}

/** Calls its child with the query's data once there is some. */
export function Loaded({ query, children }) {
  if (query.data) return children(query.data);
  if (!query.error) return html`<${Loading} />`;
  return html`
    <div class="empty" role="alert">
      <span class="empty-icon bad"><${Icon} name="TriangleAlert" /></span>
      <strong>This could not be loaded</strong>
      <p>${query.error.message}</p>
      <${Button} icon="RefreshCw" onClick=${query.refresh}>Try again<//>
    </div>`;
}
