import { html } from "../../vendor/preact.js";
import { kx } from "../core/gateway.js";
import { useQuery } from "../core/hooks.js";
import { Pairs, Section } from "../ui/basics.js";
import { Loaded, Notice } from "../ui/states.js";
import { Preview } from "../ui/value.js";
import { Rating } from "./rating.js";
import { Remarks } from "./remarks.js";

const useReceipt = (runId, version) =>
  useQuery(() => kx.runs.receipt(runId), [version], { keep: true });

export function ReceiptView({ runId, version }) {
  return html`
    <${Loaded} query=${useReceipt(runId, version)}>
      ${(receipt) => html`
        <div class="document">
          ${receipt.edited?.length > 0 && html`
            <${Notice} tone="reused" icon="Pencil">
              This is a fork, in which a person edited the result of ${receipt.edited.join(", ")}.
            <//>`}
          ${receipt.editsUnreached?.length > 0 && html`
            <${Notice} tone="warn">
              The run never came to ${receipt.editsUnreached.join(", ")}, so that edit is unused.
            <//>`}
          <${Section} title="Answer">
            <div class="card">
              <${Preview} of=${receipt.answer} runId=${runId} isAnswer
                none="This run has no answer." />
            </div>
            ${receipt.answer && html`<${Rating} runId=${runId} messageId=${receipt.messageId} />`}
          <//>
          <${Remarks} of=${receipt} />
          <${Pairs} of=${{ "Trace file": receipt.tracePath }} />
        </div>`}
    <//>`;
}

export function Output({ runId, version }) {
  return html`
    <${Section} title="Output">
      <${Loaded} query=${useReceipt(runId, version)}>
        ${({ answer }) => html`<${Preview} of=${answer} runId=${runId} isAnswer />`}
      <//>
    <//>`;
}
