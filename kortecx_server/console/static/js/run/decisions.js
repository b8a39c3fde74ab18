// What waits for a person: approvals, questions and effects in doubt.

import { html, useState } from "../../vendor/preact.js";
import { dateTime, shortId } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { ofKind, useAction, useQuery } from "../core/hooks.js";
import { approver } from "../core/prefs.js";
import { runHref } from "../core/route.js";
import { typed } from "../ui/arguments.js";
import { Badge, Button, Field, bind } from "../ui/basics.js";
import { Problem } from "../ui/states.js";
import { Preview } from "../ui/value.js";

export const changesApprovals = ofKind("approval_requested", "approval_decided", "run_ended");
export const changesEffects = ofKind("failed", "effect_settled", "run_paused", "run_ended");

/** The second half of a double click would land on the card that has moved up into this place. */
const once = (action, choice) => (event) => event.detail > 1 || action.run(choice);

/** Oldest first, so that a new card never pushes another's buttons from under the pointer. */
export const approvalCards = (approvals) =>
  approvals.toReversed().map((it) => html`<${ApprovalCard} key=${it.approvalId} approval=${it} />`);

export const effectCards = (effects) =>
  effects.toReversed().map((it) => html`<${EffectCard} key=${it.seq} effect=${it} />`);

/** Everything that one run is waiting for. */
export function Decisions({ runId }) {
  const options = { instanceId: runId, limit: 10 };
  const { data, error } = useQuery(
    () => Promise.all([kx.approvals.list(options), kx.effects.list(options)]),
    [runId],
    {
      on: (event) =>
        event.instanceId === runId && (changesApprovals(event) || changesEffects(event)),
    },
  );
  const [{ approvals = [] } = {}, { effects = [] } = {}] = data ?? [];
  return html`<${Problem} error=${error} />${approvalCards(approvals)}${effectCards(effects)}`;
}

function Card({ of: item, badge, atMs, children }) {
  const link = runHref(item.instanceId, { step: item.moteId });
  return html`
    <article class="card decision stack" aria-label=${item.stepName}>
      <header>
        <div class="row">
          <h2 class="clip">${item.stepName}</h2><${Badge} tone="warn">${badge}<//>
        </div>
        <div class="clip muted">
          <a href=${link}>${item.runName} ${shortId(item.instanceId)}</a> · ${dateTime(atMs)}
        </div>
      </header>
      ${children}
    </article>`;
}

function ApprovalCard({ approval }) {
  const { approvalId, question, prompt } = approval;
  const [comment, setComment] = useState("");
  const [answer, setAnswer] = useState("");
  const decide = useAction(async (approved) => {
    const options = { by: approver.value.trim() || undefined, comment };
    if (!approved) return kx.approvals.reject(approvalId, options);
    return kx.approvals.approve(approvalId, {
      ...options,
      answer: question ? typed(answer) : undefined,
    });
  });
  return html`
    <${Card} of=${approval} badge=${question ? "question" : "needs approval"}
      atMs=${approval.requestedUnixMs}>
      ${prompt && html`<p class="text">${prompt}</p>`}
      <div class="well">
        <${Preview} of=${approval.arguments} runId=${approval.instanceId} none="No arguments." />
      </div>
      ${question && html`
        <${Field} label="Answer" hint="text or JSON"><input ...${bind(answer, setAnswer)} /><//>`}
      <${Problem} error=${decide.error} />
      <footer>
        <${Field} label="Your name">
          <input ...${bind(approver.value, (name) => (approver.value = name))} />
        <//>
        <${Field} label="Comment" hint="optional"><input ...${bind(comment, setComment)} /><//>
        <div class="row">
          <${Button} icon="X" writes disabled=${decide.busy} onClick=${once(decide, false)}>
            Reject
          <//>
          <${Button} kind="primary" icon="Check" writes
            disabled=${decide.busy || (question && !answer)}
            onClick=${once(decide, true)}>${question ? "Answer" : "Approve"}<//>
        </div>
      </footer>
    <//>`;
}

function EffectCard({ effect }) {
  const [result, setResult] = useState("");
  const settle = useAction((happened) =>
    kx.effects.settle(effect.instanceId, effect.moteId, {
      happened,
      result: happened && result ? typed(result) : undefined,
    }),
  );
  return html`
    <${Card} of=${effect} badge="in doubt" atMs=${effect.stagedUnixMs}>
      <p class="muted">
        This may or may not have happened. Check the other system, then say which. If it did not,
        it fires again.
      </p>
      ${effect.error && html`<p class="text bad">${effect.error}</p>`}
      <div class="well">
        <${Preview} of=${effect.arguments} runId=${effect.instanceId} none="No arguments." />
      </div>
      <${Problem} error=${settle.error} />
      <footer>
        <${Field} label="Its result" hint="if it happened; text or JSON">
          <input ...${bind(result, setResult)} />
        <//>
        <div class="row">
          <${Button} writes disabled=${settle.busy} onClick=${once(settle, false)}>
            It did not happen
          <//>
          <${Button} writes disabled=${settle.busy} onClick=${once(settle, true)}>
            It happened
          <//>
        </div>
      </footer>
    <//>`;
}
