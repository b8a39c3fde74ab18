import { FRAMES } from "./api.js";
import { KxError, refused } from "./errors.js";
import { segment } from "./http.js";
import { parseJson } from "./numbers.js";
import { fromWire } from "./shapes.js";

/**
 * @typedef {import("../types/index.js").AskOptions} AskOptions
 * @typedef {{ resolve: Function, reject: Function, onFrame: AskOptions["onFrame"] }} Turn
 */

export class AgentSocket {
  /** @type {WebSocket} */
  #socket;
  /** @type {Turn | null} */
  #turn = null;
  /** @type {string | null} */
  #unsent = null;
  /** @type {KxError | null} */
  #closed = null;

  /**
   * @param {import("./http.js").Http} http
   * @param {string} name
   */
  constructor({ url, options }, name) {
    const { token, onRequest, WebSocket = globalThis.WebSocket } = options;
    if (!WebSocket) {
      throw new KxError(
        "missing_extra",
        "This runtime has no WebSocket. Use Node 22, run Node 20 with --experimental-websocket, " +
          "or give KxClient the `WebSocket` of the ws package.",
      );
    }
    const path = `/v1/ws/agent/${segment(name, "agents.connect needs `name`")}`;
    // A browser can set no header on a WebSocket, and an address may end up in a log.
    const protocols = ["kortecx.v1", ...(token ? [`kortecx.token.${base64url(token)}`] : [])];
    const began = performance.now();
    let opened = false;
    /** @type {(status: number | null, error: KxError | null) => void} */
    const report = (status, error) => {
      const durationMs = performance.now() - began;
      onRequest?.({ operation: "agents.connect", method: "WS", path, status, durationMs, error });
    };
    const socket = new WebSocket(url.replace(/^http/i, "ws") + path, protocols);
    this.#socket = /** @type {WebSocket} */ (socket);
    this.#socket.onopen = () => {
      opened = true;
      report(101, null);
      if (this.#unsent) this.#socket.send(this.#unsent);
    };
    this.#socket.onmessage = ({ data }) => this.#receive(data);
    this.#socket.onclose = this.#socket.onerror = () => {
      if (this.#closed) return;
      const why = opened
        ? "closed before the answer came."
        : "could not be opened. Check the agent's name, the token and the gateway's address.";
      const error = new KxError("closed", `The socket to ${name} ${why}`);
      if (!opened) report(null, error);
      this.#end(error);
    };
  }

  /**
   * @param {string} message
   * @param {AskOptions} [options]
   */
  async ask(message, { sessionId, key, onFrame } = {}) {
    if (this.#closed) throw this.#closed;
    if (this.#turn) throw new KxError("conflict", "The agent is still answering. Wait, or close.");
    const text = JSON.stringify({ message, session_id: sessionId, key });
    return new Promise((resolve, reject) => {
      this.#turn = { resolve, reject, onFrame };
      if (this.#socket.readyState === this.#socket.CONNECTING) this.#unsent = text;
      else this.#socket.send(text);
    });
  }

  close() {
    this.#end(new KxError("closed", "The socket was closed, which cancels its run."));
  }

  /** @param {string} data */
  #receive(data) {
    const turn = this.#turn;
    const frame = parseFrame(data);
    if (!frame) {
      this.#end(new KxError("closed", "The socket does not answer as a kortecx gateway does."));
    } else if (turn) {
      turn.onFrame?.(frame);
      if (frame.type === "done" || frame.type === "error") this.#turn = null;
      if (frame.type === "done") turn.resolve(frame);
      if (frame.type === "error") turn.reject(refused(frame));
    }
  }

  /** @param {KxError} error */
  #end(error) {
    if (this.#closed) return;
    this.#closed = error;
    this.#turn?.reject(error);
    this.#turn = null;
    this.#socket.close();
  }
}

/** @param {string} data */
function parseFrame(data) {
  try {
    const frame = parseJson(data);
    // A type of frame from a later gateway is passed on, with its keys renamed like any other's.
    return typeof frame.type === "string" ? fromWire(frame, FRAMES[frame.type] ?? "Frame") : null;
  } catch {
    return null;
  }
}

/** @param {string} text */
const base64url = (text) => btoa(text).replaceAll("+", "-").replaceAll("/", "_").replace(/=+$/, "");
