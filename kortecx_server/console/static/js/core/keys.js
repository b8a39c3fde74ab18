// A request that starts something carries a key, so that sending it twice starts it once.

import { useRef } from "../../vendor/preact.js";

/** The keys of requests whose reply never came. They outlive the form that sent them. */
const unanswered = new Map();

export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * Returns `once(request, send)`, which calls `send(key)`. `request` is any data that says what is
 * asked. The same request gets the same key for as long as its form is open, and also in a later
 * form if the gateway may have done it without our hearing so.
 */
export function useKeys() {
  const sent = useRef(new Map()).current;
  return async (request, send) => {
    const asked = JSON.stringify(request);
    const key = sent.get(asked) ?? unanswered.get(asked) ?? randomId();
    sent.set(asked, key);
    unanswered.set(asked, key);
    const reply = await send(key);
    unanswered.delete(asked);
    return reply;
  };
}
