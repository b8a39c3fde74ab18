import { html } from "../../vendor/preact.js";
import { kx } from "../core/gateway.js";
import { usePages } from "../core/hooks.js";
import { approvalCards, changesApprovals } from "../run/decisions.js";
import { Pager } from "../ui/lists.js";
import { Page } from "../ui/page.js";
import { Empty, Loaded } from "../ui/states.js";

export function ApprovalsPage() {
  const query = usePages((beforeSeq) => kx.approvals.list({ limit: 20, beforeSeq }), [], {
    rows: "approvals",
    on: changesApprovals,
    everyMs: 15_000,
  });
  return html`
    <${Page} title="Approvals"
      about="Steps that wait for a person. A yes covers these exact arguments.">
      <${Loaded} query=${query}>
        ${({ approvals }) => approvals.length
          ? approvalCards(approvals)
          : html`<${Empty} icon="ShieldCheck" title="Nothing is waiting for approval" />`}
      <//>
      <${Pager} query=${query} />
    <//>`;
}
