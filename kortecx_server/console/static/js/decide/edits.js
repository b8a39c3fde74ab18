// Approving a step with other arguments than it asked for.

import { html, useState } from "../../vendor/preact.js";
import { kx } from "../core/gateway.js";
import { useAction, useQuery } from "../core/hooks.js";
import { loadStored } from "../core/stored.js";
import { FormDialog } from "../ui/dialog.js";
import { ANY, Inputs, editedValues } from "../ui/inputs.js";
import { Loaded } from "../ui/states.js";

async function fieldsOf({ instanceId, moteId, arguments: preview }) {
  const [values, forms] = await Promise.all([
    loadStored(preview, instanceId),
    kx.workflows.stepForms(instanceId, moteId),
  ]);
  const formOf = new Map(Object.entries(forms.arguments));
  return Object.entries(values).map(([name, value]) => ({
    name,
    value,
    form: formOf.get(name) ?? ANY,
  }));
}

/** `approve` is given the arguments that were changed. */
export function EditsDialog({ approval, approve, onClose }) {
  const [drafts, setDrafts] = useState(new Map());
  const fields = useQuery(() => fieldsOf(approval), []);
  const action = useAction(async () => {
    const edits = editedValues(fields.data ?? [], drafts);
    if (!Object.keys(edits).length) throw new Error("Nothing has been changed.");
    await approve(edits);
    onClose();
  });
  return html`
    <${FormDialog} title="Edit ${approval.stepName}" submit="Approve with these" action=${action}
      onClose=${onClose} about="The step gets these arguments. The record keeps both sets.">
      <${Loaded} query=${fields}>
        ${(data) => html`<${Inputs} fields=${data} drafts=${drafts} onEdit=${setDrafts} />`}
      <//>
    <//>`;
}
