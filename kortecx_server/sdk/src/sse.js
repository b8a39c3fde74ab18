/** The gateway sends something every 10 seconds, so this much silence is a dead connection. */
const SILENCE_MS = 35_000;

/**
 * The server-sent events in a body, until it ends or falls silent. `EventSource` cannot be used:
 * it sends no token and no POST.
 *
 * @param {Response} response
 * @returns {AsyncGenerator<{ event?: string, id?: string, data?: string }, void>}
 */
export async function* serverEvents(response) {
  const reader = /** @type {ReadableStream} */ (response.body).getReader();
  const hangUp = () => reader.cancel().catch(() => {});
  const decoder = new TextDecoder();
  /** @type {Record<string, string>} */
  let fields = {};
  let unfinished = "";
  try {
    while (true) {
      const timer = setTimeout(hangUp, SILENCE_MS);
      const { done, value } = await reader.read().finally(() => clearTimeout(timer));
      if (done) return;
      const lines = decoder.decode(value, { stream: true }).split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      for (const line of lines) {
        const colon = line.indexOf(":");
        if (colon > 0) {
          fields[line.slice(0, colon)] = line.slice(colon + 1).trim();
        } else if (colon < 0) {
          yield fields;
          fields = {};
        }
      }
    }
  } finally {
    await hangUp();
  }
}
