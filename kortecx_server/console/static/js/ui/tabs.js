import { html } from "../../vendor/preact.js";

const MOVES = { ArrowLeft: -1, ArrowRight: 1 };

/** `tabs` maps each id to its title, and `counts` some of them to a number beside it. */
export function Tabs({ label, tabs, counts = {}, current, onSelect }) {
  const ids = Object.keys(tabs);
  function move(event) {
    if (!MOVES[event.key]) return;
    const next = (ids.indexOf(current) + MOVES[event.key] + ids.length) % ids.length;
    event.currentTarget.children[next].focus();
    onSelect(ids[next]);
  }
  return html`
    <div class="tabs" role="tablist" aria-label=${label} onKeyDown=${move}>
      ${ids.map((id) => html`
        <button type="button" role="tab" key=${id} aria-selected=${id === current}
          tabindex=${id === current ? 0 : -1} onClick=${() => onSelect(id)}>
          ${tabs[id]}${counts[id] > 0 && html`<span class="count">${counts[id]}</span>`}
        </button>`)}
    </div>`;
}
