import { html, useState } from "../../vendor/preact.js";
import { health, kx } from "../core/gateway.js";
import { useAction, useQuery } from "../core/hooks.js";
import { Button, Icon, bind, submitting } from "../ui/basics.js";
import { Problem } from "../ui/states.js";

const LISTED_MAX = 200;
const RATINGS = [
  ["up", "ThumbsUp", "Good answer"],
  ["down", "ThumbsDown", "Bad answer"],
];

export function Rating({ runId, messageId, children }) {
  const query = useQuery(() => kx.feedback.list({ instanceId: runId, limit: LISTED_MAX }), [runId]);
  const rows = query.data?.rows.filter((row) => row.messageId === messageId) ?? [];
  const given = rows.find((row) => row.submittedBy === health.value.party);
  const others = rows.filter((row) => row !== given);
  const [draft, setDraft] = useState(null);
  const comment = draft ?? given?.comment ?? "";
  const submit = useAction(async (rating) => {
    await kx.feedback.submit(messageId, rating, { instanceId: runId, comment });
    query.refresh();
  });
  return html`
    <form class="rating row tight wrap" onSubmit=${submitting(() => submit.run(given.rating))}>
      ${children}
      <span class="row tight">
        ${RATINGS.map(([rating, icon, label]) => html`
          <${Button} kind="ghost" icon=${icon} label=${label} writes disabled=${submit.busy}
            aria-pressed=${given?.rating === rating} onClick=${() => submit.run(rating)} />`)}
      </span>
      ${given && html`
        <input class="grow" aria-label="Comment on the answer" placeholder="Add a comment"
          ...${bind(comment, setDraft)} />
        ${comment === given.comment
          ? html`<small class="muted clip">Rated by ${given.submittedBy}</small>`
          : html`<${Button} type="submit" writes>Save<//>`}`}
    </form>
    ${others.length > 0 && html`
      <ul class="ratings" aria-label="Other ratings">
        ${others.map(({ rating, submittedBy, comment }) => html`
          <li class="row tight">
            <${Icon} name=${rating === "up" ? "ThumbsUp" : "ThumbsDown"} />
            <span class="text"><strong>${submittedBy}</strong> ${comment}</span>
          </li>`)}
      </ul>`}
    <${Problem} error=${submit.error} />`;
}
