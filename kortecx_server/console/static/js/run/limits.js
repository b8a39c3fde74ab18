import { html, useState } from "../../vendor/preact.js";
import { kx } from "../core/gateway.js";
import { useAction } from "../core/hooks.js";
import { Field, bind } from "../ui/basics.js";
import { FormDialog } from "../ui/dialog.js";

const LIMITS = [
  { key: "tokens", label: "Tokens", step: 1 },
  { key: "costUsd", label: "Cost in USD", step: "any" },
  { key: "kickbacks", label: "Kickbacks", step: 1 },
];

export function LimitsDialog({ run, onClose }) {
  const [edits, setEdits] = useState({});
  const action = useAction(async () => {
    const given = Object.entries(edits).filter(([, text]) => text !== "");
    const limits = Object.fromEntries(given.map(([key, text]) => [key, Number(text)]));
    await kx.runs.resume(run.instanceId, { limits, timeoutS: 1 });
    onClose();
  });
  const bound = (key) =>
    bind(edits[key] ?? run.limits[key] ?? "", (text) => setEdits({ ...edits, [key]: text }));
  return html`
    <${FormDialog} title="Raise the limits of ${run.name}" submit="Resume" action=${action}
      onClose=${onClose}
      about="Each limit counts from the start of the run. One left empty stays as it is.">
      ${LIMITS.map(({ key, label, step }) => html`
        <${Field} label=${label}>
          <input type="number" min="0" step=${step} ...${bound(key)} />
        <//>`)}
    <//>`;
}
