// The cards that a person decides on. A card never moves and never goes by itself, or a click that
// was meant for one would land on another: it stays and shows its outcome, and new ones join at
// the end.

import { html, useRef, useState } from "../../vendor/preact.js";
import { dateTime, shortId } from "../core/format.js";
import { useQuery } from "../core/hooks.js";
import { runHref } from "../core/route.js";
import { Badge, Button } from "../ui/basics.js";
import { Notice, Problem } from "../ui/states.js";

const OPEN_CARDS = 20;
const CLOSED_CARDS_MAX = 80;
const PAGE_MAX = 1000;
/** The kinds of fact after which anything that a run waited for may have changed. */
export const RUN_STOPS = ["run_paused", "run_ended", "erased"];
const GONE = { tone: "quiet", badge: "gone", text: "Its run is no longer in the store." };

/**
 * The cards of one `kind` of thing that waits, in one run or in all. A card is `{ id, item,
 * outcome }`, and a kind is `{ list, get, idOf, outcomeOf, changes, Card }`.
 */
export function useDesk(kind, runId) {
  const cards = useRef(new Map()).current;
  const [room, setRoom] = useState(OPEN_CARDS);
  const [, redraw] = useState();

  /** An outcome is final: a list that was read before it must not open the card again. */
  function close(card, outcome) {
    card.outcome ??= outcome;
    redraw({});
  }

  async function findOutcome(card) {
    try {
      close(card, kind.outcomeOf(await kind.get(card.item), card.item));
    } catch (error) {
      if (error.status !== 404) throw error;
      close(card, GONE);
    }
  }

  async function load() {
    const { items, hasMore } = await kind.list(runId, Math.min(room + 1, PAGE_MAX));
    const listed = new Map(items.map((item) => [kind.idOf(item), item]));
    const open = () => [...cards.values()].filter((card) => !card.outcome);
    for (const card of open()) card.item = listed.get(card.id) ?? card.item;
    await Promise.all(open().map((card) => listed.has(card.id) || findOutcome(card)));
    const free = Math.max(Math.min(room - open().length, room + CLOSED_CARDS_MAX - cards.size), 0);
    const arrived = [...listed].filter(([id]) => !cards.has(id));
    for (const [id, item] of arrived.slice(0, free).reverse()) cards.set(id, { id, item });
    return { hasMore: hasMore || arrived.length > free };
  }

  const query = useQuery(load, [room], {
    on: (event) => (!runId || event.instanceId === runId) && kind.changes(event),
    everyMs: !runId && 15_000,
    keep: true,
  });
  const all = [...cards.values()];
  return {
    kind,
    query,
    cards: all,
    isClear: query.data?.hasMore === false && all.every((card) => card.outcome),
    decided: (card, item) => close(card, kind.outcomeOf(item, card.item)),
    showMore: () => setRoom(room + OPEN_CARDS),
    clearClosed() {
      for (const card of all) if (card.outcome) cards.delete(card.id);
      redraw({});
      query.refresh();
    },
  };
}

export function Cards({ of: { kind, query, cards, decided, showMore } }) {
  const more = html`<${Button} onClick=${showMore}>Show more<//>`;
  return html`
    ${cards.map((card) => html`
      <${kind.Card} key=${card.id} item=${card.item} outcome=${card.outcome}
        onDecided=${(item) => decided(card, item)} />`)}
    ${query.data?.hasMore && html`
      <${Notice} tone="warn" icon="Inbox" actions=${more}>More are waiting.<//>`}
    <${Problem} error=${query.error} />`;
}

export function ClearButton({ of: { cards, clearClosed } }) {
  return html`
    <${Button} disabled=${!cards.some((card) => card.outcome)} onClick=${clearClosed}>
      Clear decided
    <//>`;
}

/** It keeps its size when it gets its `outcome`, which is `{ tone, badge, text }`. */
export function Card({ of: item, badge, atMs, outcome, action, buttons, children }) {
  const link = runHref(item.instanceId, { step: item.moteId });
  return html`
    <article class="card decision stack" aria-label=${item.stepName} data-decided=${!!outcome}>
      <header>
        <div class="row">
          <h2 class="clip">${item.stepName}</h2>
          <${Badge} tone=${outcome?.tone ?? "warn"}>${outcome?.badge ?? badge}<//>
        </div>
        <div class="clip muted">
          <a href=${link}>${item.runName} ${shortId(item.instanceId)}</a> · ${dateTime(atMs)}
        </div>
        ${item.expiresUnixMs && html`
          <div class="muted">Expires ${dateTime(item.expiresUnixMs)}</div>`}
      </header>
      <fieldset class="stack" disabled=${!!outcome || action.busy}>
        ${children}
        <footer>
          <p class="outcome ${outcome?.tone}" role="status">${outcome?.text}</p>
          <div class="row">${buttons}</div>
        </footer>
      </fieldset>
      <${Problem} error=${action.error} />
    </article>`;
}
