// Effects that may or may not have happened.

import { html, useState } from "../../vendor/preact.js";
import { kx } from "../core/gateway.js";
import { ofKind, useAction, useQuery } from "../core/hooks.js";
import { Button } from "../ui/basics.js";
import { ANY, Input, firstDraft, valueOf } from "../ui/inputs.js";
import { Preview } from "../ui/value.js";
import { Card, RUN_STOPS } from "./desk.js";

export const EFFECTS = {
  async list(instanceId, limit) {
    const { effects, hasMore } = await kx.effects.list({ instanceId, limit });
    return { items: effects, hasMore };
  },
  get: (effect) => kx.effects.get(effect.instanceId, effect.moteId),
  // Each firing is a doubt of its own.
  idOf: (effect) => `${effect.instanceId} ${effect.seq}`,
  changes: ofKind("failed", "effect_settled", ...RUN_STOPS),
  outcomeOf,
  Card: EffectCard,
};

function outcomeOf({ state, seq }, shown) {
  if (seq !== shown.seq || ["not_applied", "will_refire"].includes(state)) {
    return { tone: "quiet", badge: "settled", text: "It was left to fire again." };
  }
  return state === "committed" ? { tone: "good", badge: "settled", text: "It happened." } : null;
}

function EffectCard({ item: effect, outcome, onDecided }) {
  const { instanceId, moteId, seq: stagedSeq } = effect;
  const forms = useQuery(() => kx.workflows.stepForms(instanceId, moteId), []);
  const field = { name: "Its result", form: forms.data?.result ?? ANY };
  const [draft, setDraft] = useState(firstDraft(field));
  const action = useAction(async (happened) => {
    // With no type to go by, an empty box means that the effect returns nothing.
    const hasResult = happened && (field.form.kind !== "any" || draft.text !== "");
    const result = hasResult ? valueOf(field, draft) : undefined;
    onDecided(await kx.effects.settle(instanceId, moteId, { happened, result, stagedSeq }));
  });
  const buttons = html`
    <${Button} writes onClick=${() => action.run(false)}>It did not happen<//>
    <${Button} writes disabled=${!forms.data && !forms.error} onClick=${() => action.run(true)}>
      It happened
    <//>`;
  return html`
    <${Card} of=${effect} badge="in doubt" atMs=${effect.stagedUnixMs} outcome=${outcome}
      action=${action} buttons=${buttons}>
      <p class="muted">
        This may or may not have happened. Check the other system, then say which. If it did not,
        it fires again.
      </p>
      ${effect.error && html`<p class="text bad">${effect.error}</p>`}
      <div class="well">
        <${Preview} of=${effect.arguments} runId=${instanceId} none="No arguments." />
      </div>
      ${effect.edits && html`
        <div class="well">
          <strong>It fired with these edits:</strong>
          <${Preview} of=${effect.edits} runId=${instanceId} />
        </div>`}
      <${Input} field=${field} hint="if it happened" draft=${draft} onEdit=${setDraft} />
    <//>`;
}
