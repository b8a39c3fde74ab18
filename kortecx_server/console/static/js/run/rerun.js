import { html, useState } from "../../vendor/preact.js";
import { kx } from "../core/gateway.js";
import { useAction, useQuery } from "../core/hooks.js";
import { useKeys } from "../core/keys.js";
import { loadStored } from "../core/stored.js";
import { openLaunched } from "../pages/workflows.js";
import { Field, bind } from "../ui/basics.js";
import { FormDialog } from "../ui/dialog.js";
import { Inputs, editedValues, fieldsFor } from "../ui/inputs.js";
import { Loaded, Notice } from "../ui/states.js";

const EFFECTS = { ask: "Ask first", propose: "Only propose them", fire: "Fire them" };

/** The run's own arguments, then the parameters that it left out or that have been added since. */
async function fieldsOf({ instanceId, name, argsRef }) {
  const [{ workflows }, args] = await Promise.all([
    kx.workflows.list(),
    argsRef ? loadStored({ ref: argsRef, encoding: "json" }, instanceId) : {},
  ]);
  return fieldsFor(workflows.find((workflow) => workflow.name === name)?.parameters ?? [], args);
}

export function RerunDialog({ run, onClose }) {
  const [drafts, setDrafts] = useState(new Map());
  const [redo, setRedo] = useState("");
  const [effects, setEffects] = useState("ask");
  const [unchanged, setUnchanged] = useState(false);
  const fields = useQuery(() => fieldsOf(run), []);
  const once = useKeys();
  const action = useAction(async () => {
    const names = redo.split(",").map((name) => name.trim());
    const options = { redo: names.filter(Boolean), effects, wait: false };
    const changes = editedValues(fields.data ?? [], drafts);
    const { instanceId } = await once(["rerun", run.instanceId, changes, options], (key) =>
      kx.runs.rerun(run.instanceId, changes, { ...options, key }),
    );
    if (instanceId === run.instanceId) setUnchanged(true);
    else openLaunched(instanceId);
  });
  return html`
    <${FormDialog} title="Re-run ${run.name}" submit="Re-run" action=${action} onClose=${onClose}
      about="This starts a new run. Steps that your change does not reach are reused.">
      <${Loaded} query=${fields}>
        ${(data) => html`<${Inputs} fields=${data} drafts=${drafts} onEdit=${setDrafts} />`}
      <//>
      <details>
        <summary>More options</summary>
        <div class="stack">
          <${Field} label="Execute regardless" hint="step names, with commas between">
            <input ...${bind(redo, setRedo)} />
          <//>
          <${Field} label="New effects">
            <select ...${bind(effects, setEffects)}>
              ${Object.entries(EFFECTS).map(([id, title]) => html`
                <option value=${id}>${title}</option>`)}
            </select>
          <//>
        </div>
      </details>
      ${unchanged && html`
        <${Notice} icon="Recycle">Nothing differs, so this run's result stands.<//>`}
    <//>`;
}
