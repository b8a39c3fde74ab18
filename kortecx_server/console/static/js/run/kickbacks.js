// Work that one step sent back to another, as the graph draws it.

import { html } from "../../vendor/preact.js";

/** The room to the right of the steps that the arrows swing through. */
export const SWING_PX = 96;

/** What a step's caption says of the kickbacks that it sent or answers. */
export function kickbackCaption(moteId, kickbacks) {
  const sent = kickbacks.findLast(({ senderId }) => senderId === moteId);
  if (sent) return `${sent.accepted ? "sent back" : "could not send back"} to ${sent.to}`;
  const answered = kickbacks.findLast(({ redoneId }) => redoneId === moteId);
  return answered && `again, for ${answered.sender}`;
}

/** An arrow from the sender back up to the step whose work it returned. */
export function KickbackArrow({ of: { senderId, returnedId, count, accepted }, boxes }) {
  const [from, to] = [senderId, returnedId].map((id) => {
    const box = boxes.find((each) => each.id === id);
    return box && { x: box.x + box.width, y: box.y + 22 };
  });
  if (!from || !to) return null;
  const turn = Math.max(from.x, to.x) + 34;
  return html`
    <g class="kickback">
      <path d="M${from.x},${from.y}C${turn},${from.y} ${turn},${to.y} ${to.x + 2},${to.y}" />
      <path d="M${to.x + 7},${to.y - 4}l-5,4l5,4" />
      <text x=${turn - 2} y=${(from.y + to.y) / 2 + 4}>
        ${accepted ? `kickback ${count}` : "refused"}
      </text>
    </g>`;
}
