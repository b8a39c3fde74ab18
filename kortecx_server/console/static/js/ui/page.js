import { html, useEffect } from "../../vendor/preact.js";

export function useTitle(title) {
  useEffect(() => void (document.title = `${title} · kortecx`), [title]);
}

export function Page({ title, about, actions, children }) {
  useTitle(title);
  return html`
    <div class="page">
      <header class="page-head">
        <div class="grow"><h1>${title}</h1><p class="muted">${about}</p></div>
        ${actions}
      </header>
      ${children}
    </div>`;
}
