// Why a run is paused, and the ways on from there.

import { html, useState } from "../../vendor/preact.js";
import { words } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { useAction } from "../core/hooks.js";
import { Field, bind } from "../ui/basics.js";
import { FormDialog } from "../ui/dialog.js";
import { Notice } from "../ui/states.js";
import { endsByItself, waitWords } from "./waits.js";

const PAUSES = new Map([
  ["approval", "Waiting for approval."],
  ["question", "Waiting for an answer."],
  ["in_doubt", "An effect is in doubt."],
]);

/** Whether a run paused for a person who has since decided. */
export const isDecided = (pause) =>
  ["approval", "question"].includes(pause?.reason) && !pause.approvalId;

/** `children` say who has the run's connections, where it needs some. */
export function PauseNotice({ pause, actions, children }) {
  const { reason, stepName, detail, needsConnections } = pause;
  const known = isDecided(pause) ? "Decided, and waiting to be resumed." : PAUSES.get(reason);
  const waits = endsByItself(reason) && `Waiting for ${waitWords(reason)}.`;
  let about = known && stepName ? `The step is ${stepName}.` : detail;
  if (reason === "diverged" && pause.approvalId) {
    about = "Accept the difference, or restore the code and resume.";
  }
  return html`
    <${Notice} tone="warn" icon="Pause" actions=${actions}>
      <strong>${known || waits || `Paused: ${words(reason)}.`}</strong>${" "}
      ${about}
      ${needsConnections && html`
        <div>Its connections are never stored, so it cannot go on by itself. ${children}</div>`}
    <//>`;
}

/** The error never quotes the text, which holds credentials. */
export function parseConnections(text) {
  if (!text.trim()) return undefined;
  try {
    const connections = JSON.parse(text);
    if (Object.getPrototypeOf(connections) === Object.prototype) return connections;
  } catch {
    // Reported below, like JSON of the wrong kind.
  }
  throw new Error('Connections must be a JSON object, such as {"crm": {"token": "…"}}.');
}

export function ConnectionsDialog({ run, onClose }) {
  const [text, setText] = useState("");
  const action = useAction(async () => {
    await kx.runs.resume(run.instanceId, { connections: parseConnections(text), timeoutS: 1 });
    onClose();
  });
  return html`
    <${FormDialog} title="Resume ${run.name}" submit="Resume" action=${action} onClose=${onClose}
      about="This run was given connections. Give them again: they are not stored.">
      <${Field} label="Connections (JSON)">
        <textarea class="mono" rows="3" required spellcheck=${false} autocomplete="off"
          ...${bind(text, setText)} />
      <//>
    <//>`;
}
