import { html } from "../../vendor/preact.js";
import { dateTime, errorText, shortId, words } from "../core/format.js";
import { kx } from "../core/gateway.js";
import { ofKind, usePages } from "../core/hooks.js";
import { go, runHref } from "../core/route.js";
import { Cards, ClearButton, useDesk } from "../decide/desk.js";
import { EFFECTS } from "../decide/effects.js";
import { Badge, Section, Table } from "../ui/basics.js";
import { Pager } from "../ui/lists.js";
import { Page } from "../ui/page.js";
import { Empty, Loaded } from "../ui/states.js";

const momentOf = (alert) => runHref(alert.instanceId, { at: alert.seq, step: alert.moteId });

const COLUMNS = {
  Run: (alert) => html`
    <div class="row tight">
      <a class="name clip" href=${momentOf(alert)}>${alert.name}</a>
      <span class="mono muted">${shortId(alert.instanceId)}</span>
    </div>`,
  Step: (alert) => html`<span class="clip">${alert.stepName ?? "–"}</span>`,
  Reason: (alert) => html`<${Badge} tone="bad">${words(alert.reasonClass)}<//>`,
  Error: (alert) => html`<span class="wraps">${errorText(alert.errorType, alert.error)}</span>`,
  When: (alert) => html`<span class="muted">${dateTime(alert.atUnixMs)}</span>`,
  Seq: (alert) => alert.seq,
};

export function AlertsPage() {
  const effects = useDesk(EFFECTS);
  const alerts = usePages((beforeSeq) => kx.alerts.list({ beforeSeq }), [], {
    rows: "alerts",
    on: ofKind("run_ended", "run_retried", "erased"),
  });
  return html`
    <${Page} title="Alerts" about="Runs that gave up, each linked to the moment it broke.">
      <${Section} title="Effects in doubt" actions=${html`<${ClearButton} of=${effects} />`}>
        <${Cards} of=${effects} />
        ${effects.isClear && html`
          <p class="muted">None: every effect's outcome is known.</p>`}
      <//>
      <${Section} title="Failed runs">
        <${Loaded} query=${alerts}>
          ${(data) => data.alerts.length
            ? html`
              <${Table} label="Alerts" rows=${data.alerts} rowKey="seq" columns=${COLUMNS}
                figures=${["Seq"]} onOpen=${(alert) => go(momentOf(alert))} />`
            : html`<${Empty} icon="Check" title="No run has failed" />`}
        <//>
        <${Pager} query=${alerts} />
      <//>
    <//>`;
}
