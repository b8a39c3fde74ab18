import { html } from "../../vendor/preact.js";
import { APPROVALS } from "../decide/approvals.js";
import { Cards, ClearButton, useDesk } from "../decide/desk.js";
import { Page } from "../ui/page.js";
import { Empty, Loading } from "../ui/states.js";

export function ApprovalsPage() {
  const desk = useDesk(APPROVALS);
  return html`
    <${Page} title="Approvals" actions=${html`<${ClearButton} of=${desk} />`}
      about="Steps that wait for a person. A yes covers these exact arguments.">
      <${Cards} of=${desk} />
      ${desk.isClear && html`<${Empty} icon="ShieldCheck" title="Nothing is waiting for approval" />`}
      ${!desk.query.data && !desk.query.error && html`<${Loading} />`}
    <//>`;
}
