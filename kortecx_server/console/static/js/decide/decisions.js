import { html } from "../../vendor/preact.js";
import { APPROVALS } from "./approvals.js";
import { Cards, useDesk } from "./desk.js";
import { EFFECTS } from "./effects.js";

/** Approvals and effects on one desk, so that a new one of either joins at the end. */
const EITHER = {
  async list(runId, limit) {
    const pages = await Promise.all([APPROVALS, EFFECTS].map((kind) => kind.list(runId, limit)));
    return {
      items: pages.flatMap((page) => page.items).sort((a, b) => b.seq - a.seq),
      hasMore: pages.some((page) => page.hasMore),
    };
  },
  get: (item) => kindOf(item).get(item),
  idOf: (item) => kindOf(item).idOf(item),
  changes: (event) => APPROVALS.changes(event) || EFFECTS.changes(event),
  outcomeOf: (item, shown) => kindOf(shown).outcomeOf(item, shown),
  Card: (props) => html`<${kindOf(props.item).Card} ...${props} />`,
};

const kindOf = (item) => (item.approvalId ? APPROVALS : EFFECTS);

/** Everything that one run waits for a person to decide, and what was decided while it showed. */
export function Decisions({ runId }) {
  return html`<${Cards} of=${useDesk(EITHER, runId)} />`;
}
