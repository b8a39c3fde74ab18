import { html, useState } from "../../vendor/preact.js";
import {
  between,
  count,
  dateTime,
  duration,
  errorText,
  shortId,
  tokens,
  totalCost,
} from "../core/format.js";
import { kx } from "../core/gateway.js";
import { useAction } from "../core/hooks.js";
import { href, runHref } from "../core/route.js";
import { lastList } from "../pages/runs.js";
import { Badge, Button, CopyId, Pairs, Status } from "../ui/basics.js";
import { FormDialog } from "../ui/dialog.js";
import { Notice, Problem } from "../ui/states.js";
import { save } from "../ui/value.js";
import { LimitsDialog } from "./limits.js";
import { ConnectionsDialog, PauseNotice, isDecided } from "./pause.js";
import { RerunDialog } from "./rerun.js";
import { MessageDialog, Waits, endsByItself } from "./waits.js";

const ENDED = ["finished", "failed", "cancelled"];
const DIALOGS = {
  cancel: CancelDialog,
  connections: ConnectionsDialog,
  limits: LimitsDialog,
  message: MessageDialog,
  rerun: RerunDialog,
};

export function RunHeader({ run, refresh }) {
  const [dialog, setDialog] = useState(null);
  const id = run.instanceId;
  const download = useAction(async () => save(await kx.runs.export(id), `${id}.kx.jsonl`));
  const link = (id, to) => id && html`<a class="mono" href=${to} title=${id}>${shortId(id)}</a>`;
  const stats = {
    Id: html`<${CopyId} id=${id} />`,
    Started: dateTime(run.registeredUnixMs),
    Duration: duration(between(run.registeredUnixMs, run.endedUnixMs)),
    Steps: count(run.stepCount),
    Tokens: tokens(run.usage),
    Cost: totalCost(run.usage),
    "Re-run of": link(run.sourceRun, runHref(run.sourceRun)),
    "Called by": link(run.parentRun, runHref(run.parentRun)),
    Session: link(run.session, href(["runs"], { session: run.session })),
  };
  return html`
    <header class="run-head">
      <div class="row wrap">
        <a class="crumb" href=${lastList}>Runs</a>
        <h1 class="clip">${run.name}</h1>
        <${Status} state=${run.status} />
        ${run.erased && html`<${Badge}>erased<//>`}
        <span class="grow" />
        <${Button} kind="ghost" icon="RefreshCw" label="Refresh" onClick=${refresh} />
        <${Button} kind="ghost" icon="Download" label="Export" onClick=${download.run} />
        ${!ENDED.includes(run.status) && run.mode !== "imported" && html`
          <${Button} icon="Ban" writes disabled=${run.cancelRequested}
            onClick=${() => setDialog("cancel")}>
            ${run.cancelRequested ? "Cancelling" : "Cancel run"}
          <//>`}
        ${run.mode === "durable" && !run.erased && html`
          <${Button} icon="RotateCcw" writes onClick=${() => setDialog("rerun")}>Re-run<//>`}
      </div>
      <${Pairs} kind="stats" of=${stats} />
      <${Problem} error=${download.error} />
      <${Standing} run=${run} onOpen=${setDialog} />
      <${Waits} run=${run} onSend=${() => setDialog("message")} />
      ${dialog && html`<${DIALOGS[dialog]} run=${run} onClose=${() => setDialog(null)} />`}
    </header>`;
}

/** Why the run is not simply running or finished. */
function Standing({ run: { instanceId, status, mode, erased, error, pause }, onOpen }) {
  const resume = useAction(() => kx.runs.resume(instanceId, { timeoutS: 1 }));
  const retry = useAction(() => kx.runs.retry(instanceId, { timeoutS: 1 }));
  const retryButton = mode === "durable" && !erased && html`
    <${Button} icon="Play" writes disabled=${retry.busy} onClick=${retry.run}
      title="Go on from where it failed, under the same id">Retry<//>`;
  const needsConnections = pause?.needsConnections;
  const canGoOn = !pause || isDecided(pause) || needsConnections || pause.reason === "diverged";
  const button = mode === "durable" && html`
    ${canGoOn && html`
      <${Button} icon="Play" writes disabled=${resume.busy}
        onClick=${needsConnections ? () => onOpen("connections") : resume.run}>Resume<//>`}
    ${pause?.reason === "limit" && html`
      <${Button} icon="Play" writes onClick=${() => onOpen("limits")}>Raise limits<//>`}`;
  return html`
    ${error && html`
      <${Notice} tone="bad" actions=${retryButton}>
        <strong>Failed${error.stepName && ` in ${error.stepName}`}.</strong>${" "}
        ${errorText(error.errorType, error.message?.slice(0, 2000))}
      <//>`}
    ${pause && (needsConnections || !endsByItself(pause.reason)) && html`
      <${PauseNotice} pause=${pause} actions=${button}>Resume it with them once it is decided.<//>`}
    ${status === "interrupted" && html`
      <${Notice} tone="warn" icon="Unplug" actions=${button}>
        <strong>No end recorded.</strong> No process is working on this run.
      <//>`}
    <${Problem} error=${resume.error ?? retry.error} />`;
}

function CancelDialog({ run, onClose }) {
  const action = useAction(() => kx.runs.cancel(run.instanceId).then(onClose));
  return html`
    <${FormDialog} title="Cancel ${run.name}?" submit="Cancel run" action=${action}
      onClose=${onClose}
      about="It stops at its next step. A cancelled run cannot be resumed." />`;
}
