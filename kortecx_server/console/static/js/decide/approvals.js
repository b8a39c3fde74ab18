// Steps that wait for a yes or for an answer.

import { html, useState } from "../../vendor/preact.js";
import { kx } from "../core/gateway.js";
import { ofKind, useAction } from "../core/hooks.js";
import { approver } from "../core/prefs.js";
import { Button, Field, bind } from "../ui/basics.js";
import { ANY, Input, firstDraft, valueOf } from "../ui/inputs.js";
import { Preview } from "../ui/value.js";
import { Card } from "./desk.js";

const ANSWER = { name: "Answer", form: ANY };

export const APPROVALS = {
  async list(instanceId, limit) {
    const { approvals, hasMore } = await kx.approvals.list({ instanceId, limit });
    return { items: approvals, hasMore };
  },
  get: (approval) => kx.approvals.get(approval.approvalId),
  idOf: (approval) => approval.approvalId,
  changes: ofKind("approval_requested", "approval_decided", "run_paused", "run_ended", "erased"),
  outcomeOf,
  Card: ApprovalCard,
};

function outcomeOf({ status, question, by, comment }) {
  if (status === "pending") return null;
  const said = (verb) => `${verb}${by ? ` by ${by}` : ""}${comment ? `: ${comment}` : "."}`;
  if (status === "rejected") return { tone: "bad", badge: "rejected", text: said("Rejected") };
  if (status !== "approved") {
    return { tone: "quiet", badge: status, text: "Nobody decided while it could be decided." };
  }
  const verb = question ? "Answered" : "Approved";
  return { tone: "good", badge: verb.toLowerCase(), text: said(verb) };
}

function ApprovalCard({ item: approval, outcome, onDecided }) {
  const { approvalId, question, prompt } = approval;
  const [comment, setComment] = useState("");
  const [answer, setAnswer] = useState(firstDraft(ANSWER));
  const signed = { by: approver.value.trim() || undefined, comment };
  const reject = () => kx.approvals.reject(approvalId, signed);
  const approve = () =>
    kx.approvals.approve(approvalId, {
      ...signed,
      answer: question ? valueOf(ANSWER, answer) : undefined,
    });
  const action = useAction(async (decide) => onDecided(await decide()));
  const buttons = html`
    <${Button} icon="X" writes onClick=${() => action.run(reject)}>Reject<//>
    <${Button} kind="primary" icon="Check" writes disabled=${question && !answer.text}
      onClick=${() => action.run(approve)}>${question ? "Answer" : "Approve"}<//>`;
  return html`
    <${Card} of=${approval} badge=${question ? "question" : "needs approval"} outcome=${outcome}
      atMs=${approval.requestedUnixMs} action=${action} buttons=${buttons}>
      ${prompt && html`<p class="text">${prompt}</p>`}
      ${(approval.arguments || !question) && html`
        <div class="well">
          <${Preview} of=${approval.arguments} runId=${approval.instanceId} none="No arguments." />
        </div>`}
      ${question && html`<${Input} field=${ANSWER} draft=${answer} onEdit=${setAnswer} />`}
      <div class="signature">
        <${Field} label="Your name">
          <input ...${bind(approver.value, (name) => (approver.value = name))} />
        <//>
        <${Field} label="Comment" hint="optional"><input ...${bind(comment, setComment)} /><//>
      </div>
    <//>`;
}
