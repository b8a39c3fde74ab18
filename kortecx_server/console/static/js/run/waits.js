// What a run waits for besides a person, and the message that may end its wait.

import { html, useState } from "../../vendor/preact.js";
import { dateTime, shortId, words } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { useAction } from "../core/hooks.js";
import { useKeys } from "../core/keys.js";
import { runHref } from "../core/route.js";
import { Button, Field, bind } from "../ui/basics.js";
import { FormDialog } from "../ui/dialog.js";
import { ANY, Input, firstDraft, valueOf } from "../ui/inputs.js";
import { Notice } from "../ui/states.js";

const LISTED_MAX = 3;
const BODY = { name: "Body", form: { ...ANY, optional: true }, value: null };
const WAITS = new Map([
  ["start", "its start time"],
  ["timer", "a timer"],
  ["message", "a message"],
  ["child", "a child run"],
  ["throttle", "a throttle"],
  ["session", "the session's earlier turn"],
]);
const DECISIONS = new Map([
  ["question", "an answer"],
  ["in_doubt", "an effect to be settled"],
  ["diverged", "a difference to be accepted"],
  ["limit", "a higher limit"],
]);

/** Whether a wait of this kind ends without anybody deciding anything. */
export const endsByItself = (kind) => WAITS.has(kind);

export function waitWords(kind, untilMs) {
  const what = WAITS.get(kind) ?? DECISIONS.get(kind) ?? words(kind);
  return untilMs ? `${what} until ${dateTime(untilMs)}` : what;
}

export function Waits({ run, onSend }) {
  const waits = run.waits.filter(({ kind }) => endsByItself(kind));
  if (!waits.length) return null;
  const send = waits.some(({ kind }) => kind === "message") && html`
    <${Button} icon="SendHorizontal" writes onClick=${onSend}>Send a message<//>`;
  return html`
    <${Notice} icon="Hourglass" actions=${send}>
      ${waits.slice(0, LISTED_MAX).map(({ kind, subject, untilUnixMs }) => html`
        <div>
          Waiting for ${waitWords(kind)}
          ${kind === "message" && html` on <strong>${subject}</strong>`}
          ${kind === "child" && html`, <a href=${runHref(subject)}>${shortId(subject)}</a>`}
          ${untilUnixMs && ` until ${dateTime(untilUnixMs)}`}.
        </div>`)}
      ${waits.length > LISTED_MAX && html`<div>And for ${waits.length - LISTED_MAX} more.</div>`}
    <//>`;
}

export function MessageDialog({ run: { instanceId, name, waits }, onClose }) {
  const topics = waits.filter(({ kind }) => kind === "message").map(({ subject }) => subject);
  const [topic, setTopic] = useState(topics[0] ?? "");
  const [draft, setDraft] = useState(firstDraft(BODY));
  const once = useKeys();
  const action = useAction(async () => {
    const body = valueOf(BODY, draft);
    await once(["send", instanceId, topic, body], (key) =>
      kx.runs.send(instanceId, topic, body, { key }),
    );
    onClose();
  });
  return html`
    <${FormDialog} title="Send a message to ${name}" submit="Send" action=${action}
      onClose=${onClose} about="It is kept until the run receives it.">
      <${Field} label="Topic"><input required list="topics" ...${bind(topic, setTopic)} /><//>
      <datalist id="topics">${topics.map((it) => html`<option value=${it} />`)}</datalist>
      <${Input} field=${BODY} draft=${draft} onEdit=${setDraft} />
    <//>`;
}
