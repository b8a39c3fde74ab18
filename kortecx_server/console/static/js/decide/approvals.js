// Steps that wait for a yes or for an answer.

import { html, useState } from "../../vendor/preact.js";
import { oneLine } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { ofKind, useAction } from "../core/hooks.js";
import { approver } from "../core/prefs.js";
import { Button, Field, bind } from "../ui/basics.js";
import { ANY, Input, firstDraft, valueOf } from "../ui/inputs.js";
import { Preview } from "../ui/value.js";
import { Card, RUN_STOPS } from "./desk.js";
import { EditsDialog } from "./edits.js";

const ANSWER = { name: "Answer", form: ANY };
/** What each kind of request is called: while it waits, on its buttons, and once it is decided. */
const WORDS = {
  approval: { badge: "needs approval", yes: "Approve", no: "Reject", did: "Approved" },
  question: { badge: "question", yes: "Answer", no: "Reject", did: "Answered" },
  divergence: {
    badge: "code differs from the record",
    yes: "Accept the difference",
    no: "Cancel the run",
    did: "Accepted",
    didNot: "Cancelled",
  },
};

const wordsFor = ({ question, divergence }) =>
  WORDS[divergence ? "divergence" : question ? "question" : "approval"];

export const APPROVALS = {
  async list(instanceId, limit) {
    const { approvals, hasMore } = await kx.approvals.list({ instanceId, limit });
    return { items: approvals, hasMore };
  },
  get: (approval) => kx.approvals.get(approval.approvalId),
  idOf: (approval) => approval.approvalId,
  changes: ofKind("approval_requested", "approval_decided", "skipped", ...RUN_STOPS),
  outcomeOf,
  Card: ApprovalCard,
};

function outcomeOf(approval) {
  const { status, by, comment, edits } = approval;
  const edited = edits ? ` with ${oneLine(edits.value)}` : "";
  const { did, didNot = "Rejected" } = wordsFor(approval);
  const decided = (tone, verb) => ({
    tone,
    badge: verb.toLowerCase(),
    text: `${verb}${by ? ` by ${by}` : ""}${edited}${comment ? `: ${comment}` : "."}`,
  });
  if (status === "pending") return null;
  if (status === "approved") return decided("good", did);
  if (status === "rejected") return decided("bad", didNot);
  if (status === "expired") return { tone: "bad", badge: status, text: "Nobody decided in time." };
  return { tone: "quiet", badge: status, text: "The run no longer waits for this." };
}

function ApprovalCard({ item: approval, outcome, onDecided }) {
  const { approvalId, question, divergence, prompt } = approval;
  const { badge, yes, no } = wordsFor(approval);
  const [comment, setComment] = useState("");
  const [answer, setAnswer] = useState(firstDraft(ANSWER));
  const [isEditing, setEditing] = useState(false);
  const canEdit = !question && !divergence && approval.arguments?.encoding === "json";
  const signed = { by: approver.value.trim() || undefined, comment };
  const reject = () => kx.approvals.reject(approvalId, signed);
  const approve = () =>
    kx.approvals.approve(approvalId, {
      ...signed,
      answer: question ? valueOf(ANSWER, answer) : undefined,
    });
  const approveWith = async (edits) =>
    onDecided(await kx.approvals.approve(approvalId, { ...signed, arguments: edits }));
  const action = useAction(async (decide) => onDecided(await decide()));
  const buttons = html`
    ${canEdit && html`
      <${Button} kind="ghost" icon="Pencil" label="Edit the arguments" writes
        onClick=${() => setEditing(true)} />`}
    <${Button} icon="X" writes onClick=${() => action.run(reject)}>${no}<//>
    <${Button} kind="primary" icon="Check" writes disabled=${question && !answer.text}
      onClick=${() => action.run(approve)}>${yes}<//>`;
  return html`
    <${Card} of=${approval} badge=${badge} outcome=${outcome}
      atMs=${approval.requestedUnixMs} action=${action} buttons=${buttons}>
      ${prompt && html`<p class="text">${prompt}</p>`}
      ${!question && !divergence && html`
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
    <//>
    ${isEditing && html`
      <${EditsDialog} approval=${approval} approve=${approveWith}
        onClose=${() => setEditing(false)} />`}`;
}
