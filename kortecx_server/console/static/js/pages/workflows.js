import { html, useState } from "../../vendor/preact.js";
import { kx } from "../core/gateway.js";
import { useAction, useQuery } from "../core/hooks.js";
import { useKeys } from "../core/keys.js";
import { kept } from "../core/prefs.js";
import { go, href, runHref } from "../core/route.js";
import { Button, Field, Kind, Section, bind } from "../ui/basics.js";
import { FormDialog } from "../ui/dialog.js";
import { Inputs, editedValues, fieldsFor } from "../ui/inputs.js";
import { Page } from "../ui/page.js";
import { Empty, Loaded } from "../ui/states.js";
import { OWNER_CHECK_MS, RunTable, changesRuns } from "./runs.js";

const LAUNCHED_MAX = 20;

/** The ids of the runs started from this tab, newest first, with spaces between. */
const launched = kept("launched", "", "sessionStorage");
const launchedIds = () => launched.value.split(" ").filter(Boolean);

export function openLaunched(id) {
  launched.value = [...new Set([id, ...launchedIds()])].slice(0, LAUNCHED_MAX).join(" ");
  go(runHref(id));
}

export function WorkflowsPage() {
  const [starting, setStarting] = useState(null);
  const query = useQuery(async () => {
    const { workflows } = await kx.workflows.list();
    return workflows.filter((workflow) => !workflow.isAgent);
  }, []);
  return html`
    <${Page} title="Workflows" about="The code that this gateway can run.">
      <${Loaded} query=${query}>
        ${(workflows) => workflows.length
          ? html`
            <div class="cards">
              ${workflows.map((workflow) => html`
                <${Deployed} of=${workflow}>
                  <${Button} icon="Play" writes onClick=${() => setStarting(workflow)}>Run<//>
                <//>`)}
            </div>`
          : html`
            <${Empty} icon="Workflow" title="No workflow is deployed">
              Start the gateway with <code>--app FILE_OR_MODULE</code>.
            <//>`}
      <//>
      <${Section} title="Launched in this session"><${Launched} /><//>
      ${starting && html`
        <${StartDialog} workflow=${starting} onClose=${() => setStarting(null)} />`}
    <//>`;
}

export function Deployed({ of: { name, doc, isAgent, cron, zone }, children }) {
  return html`
    <article class="card deployed" aria-label=${name}>
      <header class="row tight">
        <${Kind} kind=${isAgent ? "agent" : "workflow"} /><h2 class="clip">${name}</h2>
      </header>
      <p class="muted grow">${doc.split("\n\n")[0]}</p>
      ${cron && html`<small class="muted">On the schedule <code>${cron}</code> ${zone}</small>`}
      <footer class="row">${children}<a href=${href(["runs"], { name })}>Its runs</a></footer>
    </article>`;
}

function StartDialog({ workflow, onClose }) {
  const [drafts, setDrafts] = useState(new Map());
  const [when, setWhen] = useState("");
  const fields = fieldsFor(workflow.parameters);
  const once = useKeys();
  const action = useAction(async () => {
    const { name } = workflow;
    const args = editedValues(fields, drafts);
    const at = when ? new Date(when).toJSON() : undefined;
    const run = await once(["start", name, args, at], (key) =>
      kx.runs.start(name, args, { key, at }),
    );
    openLaunched(run.instanceId);
  });
  return html`
    <${FormDialog} title="Run ${workflow.name}" submit="Start" action=${action} onClose=${onClose}>
      <${Inputs} fields=${fields} drafts=${drafts} onEdit=${setDrafts} />
      <details>
        <summary>Later</summary>
        <${Field} label="Not before"><input type="datetime-local" ...${bind(when, setWhen)} /><//>
      </details>
    <//>`;
}

function Launched() {
  const ids = launchedIds();
  const unlessPruned = (error) => (error.status === 404 ? [] : Promise.reject(error));
  const query = useQuery(
    async () => (await Promise.all(ids.map((id) => kx.runs.get(id).catch(unlessPruned)))).flat(),
    [ids],
    {
      on: (event) => changesRuns(event) && ids.includes(event.instanceId),
      everyMs: (runs) => runs?.some((run) => run.status === "running") && OWNER_CHECK_MS,
    },
  );
  return html`
    <${Loaded} query=${query}>
      ${(runs) => runs.length
        ? html`<${RunTable} runs=${runs} />`
        : html`<p class="muted">Runs that you start from this tab are listed here.</p>`}
    <//>`;
}
