// Re-running as if one step had returned something else.

import { html, useState } from "../../vendor/preact.js";
import { kx } from "../core/gateway.js";
import { useAction, useQuery } from "../core/hooks.js";
import { useKeys } from "../core/keys.js";
import { loadStored } from "../core/stored.js";
import { openLaunched } from "../pages/workflows.js";
import { FormDialog } from "../ui/dialog.js";
import { Input, firstDraft, valueOf } from "../ui/inputs.js";
import { Loaded } from "../ui/states.js";

async function fieldOf({ instanceId, span, output }) {
  const [forms, value] = await Promise.all([
    kx.workflows.stepForms(instanceId, span.moteId),
    output ? loadStored(output, instanceId) : undefined,
  ]);
  return { name: "Result", form: forms.result, value };
}

/** `detail` is the step's, as `runs.span` gives it. */
export function ForkDialog({ detail, onClose }) {
  const { instanceId, span } = detail;
  const query = useQuery(() => fieldOf(detail), []);
  const [draft, setDraft] = useState(null);
  const once = useKeys();
  const action = useAction(async () => {
    if (!draft) throw new Error("Nothing has been changed.");
    const results = { [span.moteId]: valueOf(query.data, draft) };
    const fork = await once(["fork", instanceId, results], (key) =>
      kx.runs.rerun(instanceId, {}, { results, key, wait: false }),
    );
    openLaunched(fork.instanceId);
  });
  return html`
    <${FormDialog} title="Edit the result of ${span.name}" submit="Fork" action=${action}
      onClose=${onClose}
      about="This starts a new run, as if the step had returned this. Any new effect asks first.">
      <${Loaded} query=${query}>
        ${(field) => html`
          <${Input} field=${field} draft=${draft ?? firstDraft(field)} onEdit=${setDraft} />`}
      <//>
    <//>`;
}
