// The text that a run's steps are writing, whichever process has the run.

import { html, useEffect, useState } from "../../vendor/preact.js";
import { kx } from "../core/gateway.js";
import { Value } from "../ui/value.js";

const RETRY_MS = 2000;
const PAUSE_MS = 200;

/** `pieces` maps each step to its text. A retry begins at offset 0, and so replaces what failed. */
export function withPiece(pieces, { moteId, offset, text }) {
  return new Map(pieces).set(moteId, (offset ? (pieces.get(moteId) ?? "") : "") + text);
}

export const textOf = (pieces) => [...pieces.values()].join("");

/** The text so far, and then the rest as it comes. */
export function StreamedText({ runId }) {
  const [pieces, setPieces] = useState(new Map());
  useEffect(() => {
    const following = new AbortController();
    follow(runId, setPieces, following.signal);
    return () => following.abort();
  }, [runId]);
  if (!pieces.size) return null;
  return html`<div class="answer"><${Value} value=${textOf(pieces)} isAnswer /></div>`;
}

async function follow(runId, onPieces, signal) {
  const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
  let pieces = new Map();
  let since;
  while (!signal.aborted) {
    // A hidden tab keeps no connection. The page itself announces a gateway that has gone.
    const page = !document.hidden && (await kx.runs.follow(runId, { since, signal }).catch(() => {}));
    if (page) {
      const tokens = page.items.map(({ delta }) => delta).filter((it) => it?.kind === "token");
      pieces = tokens.reduce(withPiece, pieces);
      since = page.cursor;
      onPieces(pieces);
    }
    await pause(page && !page.done ? PAUSE_MS : RETRY_MS);
  }
}
