import { KxError } from "./errors.js";
import { EVENT_STREAM, requestFor } from "./http.js";
import { fromWire } from "./shapes.js";

const PASSING = ["unreachable", "busy", "storage"];
const PAUSES_MS = [100, 250, 500, 1000, 2000];

/**
 * Events without end. The first connection must succeed; later ones are retried from the cursor.
 *
 * @param {import("./http.js").Http} http
 * @param {string} id
 * @param {import("./http.js").Operation} operation
 * @param {Record<string, any> & import("../types/index.js").TailOptions} options
 */
export async function* tail(http, id, operation, { signal, onConnection, ...given }) {
  let everConnected = false;
  let connected = false;
  let failures = 0;
  let prunedThrough;
  while (!signal?.aborted) {
    try {
      const request = requestFor(id, operation, given);
      const response = await http.send(id, request, { accept: EVENT_STREAM }, signal);
      // `latest` must not move to another run between connections.
      given.instanceId = response.headers.get("kortecx-instance-id") ?? given.instanceId;
      for await (const frame of http.events(response, signal)) {
        if (!connected) onConnection?.(true);
        everConnected = connected = true;
        failures = 0;
        if (frame.id) given.since = frame.id;
        if (frame.data?.kind === "gap") {
          if (frame.data.data.pruned_through === prunedThrough) continue;
          prunedThrough = frame.data.data.pruned_through;
        }
        if (frame.data) yield fromWire(frame.data, operation.returns);
      }
    } catch (error) {
      if (signal?.aborted) return;
      if (!(everConnected && error instanceof KxError && PASSING.includes(error.code))) throw error;
    }
    if (connected) onConnection?.(false);
    connected = false;
    await pause(PAUSES_MS[Math.min(failures++, PAUSES_MS.length - 1)], signal);
  }
}

/**
 * @param {number} ms
 * @param {AbortSignal} [signal]
 */
function pause(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve(undefined);
    };
    const timer = setTimeout(wake, ms);
    signal?.addEventListener("abort", wake);
  });
}
