import { KxError, invalid, refused } from "./errors.js";
import { parseJson } from "./numbers.js";
import { fromWire, snake, toWire } from "./shapes.js";
import { serverEvents } from "./sse.js";

/**
 * @typedef {object} Operation
 * @property {"GET" | "POST"} method
 * @property {string} path
 * @property {string[]} positional
 * @property {Record<string, string[]>} params Each one's place, then its shape if it has one.
 * @property {"json" | "bytes" | "watched" | "stream"} mode
 * @property {string | null} returns
 *
 * @typedef {{ method: "GET" | "POST", path: string, body: any, type: string }} Request
 * @typedef {import("../types/index.js").ClientOptions} ClientOptions
 * @typedef {import("../types/index.js").WatchOptions} WatchOptions
 */

export const EVENT_STREAM = "text/event-stream";

/**
 * @param {string} id
 * @param {Operation} operation
 * @param {Record<string, any>} given
 * @returns {Request}
 */
export function requestFor(id, { method, path, params }, given) {
  const query = new URLSearchParams();
  /** @type {Record<string, unknown>} */
  const fields = {};
  let upload;
  for (const name of Object.keys(given)) {
    if (!Object.hasOwn(params, name)) {
      const known = Object.keys(params).join(", ") || "nothing";
      throw invalid(`${id} has no \`${name}\`. It takes ${known}.`);
    }
  }
  for (const [name, [place, shape]] of Object.entries(params)) {
    const value = given[name];
    if (place === "path") {
      path = path.replace(`{${snake(name)}}`, segment(value, `${id} needs \`${name}\``));
    } else if (place === "upload") {
      if (value == null) throw invalid(`${id} needs \`${name}\`.`);
      upload = value;
    } else if (place === "body") {
      fields[snake(name)] = toWire(value, shape);
    } else {
      for (const item of [value ?? []].flat()) query.append(snake(name), item);
    }
  }
  if (String(query)) path += `?${query}`;
  if (upload !== undefined) return { method, path, body: upload, type: "application/octet-stream" };
  const body = method === "POST" ? JSON.stringify(fields, onlyJson) : undefined;
  return { method, path, body, type: "application/json" };
}

/**
 * @param {unknown} value
 * @param {string} need
 */
export function segment(value, need) {
  // A URL would drop a segment of dots, and so reach another route.
  if (typeof value !== "string" || /^\.{0,2}$/.test(value)) throw invalid(`${need}, as a string.`);
  return encodeURIComponent(value);
}

/**
 * `JSON.stringify` would turn NaN into null, and a Map or a Set into `{}`, without a word.
 *
 * @param {string} key
 * @param {unknown} value
 */
function onlyJson(key, value) {
  const lost =
    typeof value === "number"
      ? !Number.isFinite(value)
      : typeof value === "bigint" || value instanceof Map || value instanceof Set;
  if (lost) throw invalid(`\`${key}\` holds ${value}, which JSON cannot carry.`);
  return value;
}

/** One gateway, and how to reach it. */
export class Http {
  /**
   * @param {string | URL} url
   * @param {ClientOptions} options
   */
  constructor(url, options) {
    this.url = String(url).replace(/\/+$/, "");
    if (!/^https?:\/\/[^/?#@\s]+(\/[^?#]*)?$/i.test(this.url)) {
      throw invalid("A gateway's address looks like http://127.0.0.1:50151, or that with a path.");
    }
    if (options.token && !/^[!-~]+$/.test(options.token)) {
      throw invalid("A token has only printable ASCII characters and no spaces.");
    }
    this.options = options;
  }

  /**
   * @param {string} id
   * @param {Operation} operation
   * @param {Record<string, any> & WatchOptions} options
   */
  async call(id, operation, { signal, ...given }) {
    const onEvent = operation.mode === "watched" ? given.onEvent : undefined;
    if (operation.mode === "watched") delete given.onEvent;
    const request = requestFor(id, operation, given);
    const response = await this.send(id, request, onEvent ? { accept: EVENT_STREAM } : {}, signal);
    if (operation.mode === "bytes") {
      return new Uint8Array(await this.reaching(response.arrayBuffer(), signal));
    }
    if (!onEvent) {
      return fromWire(this.parse(await this.reaching(response.text(), signal)), operation.returns);
    }
    for await (const { event, data } of this.events(response, signal)) {
      if (event === "result") return fromWire(data, operation.returns);
      if (data) onEvent(fromWire(data, event === "delta" ? "Delta" : "Event"));
    }
    throw this.lost();
  }

  /**
   * The response, unless it is a refusal.
   *
   * @param {string} operation
   * @param {Request} request
   * @param {Record<string, string>} headers
   * @param {AbortSignal} [signal]
   */
  async send(operation, { method, path, body, type }, headers, signal) {
    const { token, fetch = globalThis.fetch, onRequest } = this.options;
    if (token) headers.authorization = `Bearer ${token}`;
    if (body !== undefined) headers["content-type"] = type;
    const began = performance.now();
    /** @type {(status: number | null, error: KxError | null) => void} */
    const report = (status, error) =>
      onRequest?.({
        operation,
        method,
        path,
        status,
        durationMs: performance.now() - began,
        error,
      });
    let response;
    try {
      const init = { method, headers, body, signal };
      response = await this.reaching(fetch(this.url + path, init), signal);
      if (!response.ok) {
        const refusal = this.parse(await this.reaching(response.text(), signal), response.status);
        const { status } = response;
        throw refusal?.error?.code ? refused(refusal, status) : this.stranger(status);
      }
    } catch (error) {
      report(response?.status ?? null, error instanceof KxError ? error : null);
      throw error;
    }
    report(response.status, null);
    return response;
  }

  /**
   * A stream's events with their data parsed. An `error` event is thrown.
   *
   * @param {Response} response
   * @param {AbortSignal} [signal]
   */
  async *events(response, signal) {
    if (!response.headers.get("content-type")?.startsWith(EVENT_STREAM)) {
      throw this.stranger(response.status);
    }
    try {
      for await (const { event, id, data } of serverEvents(response)) {
        signal?.throwIfAborted();
        if (data && event === "error") throw refused(this.parse(data));
        yield { event, id, data: data && this.parse(data) };
      }
    } catch (error) {
      signal?.throwIfAborted();
      throw error instanceof KxError ? error : this.lost();
    }
  }

  /**
   * @template T
   * @param {Promise<T>} pending
   * @param {AbortSignal} [signal]
   */
  async reaching(pending, signal) {
    try {
      return await pending;
    } catch (cause) {
      signal?.throwIfAborted();
      const message =
        `No gateway answers at ${this.url}. ` +
        "Start one with `kx serve --dev-allow-local`, or check the address.";
      throw Object.assign(new KxError("unreachable", message), { cause });
    }
  }

  /**
   * @param {string} text
   * @param {number} [status]
   */
  parse(text, status = 200) {
    try {
      return parseJson(text);
    } catch {
      throw this.stranger(status);
    }
  }

  /** @param {number} status */
  stranger(status) {
    const message = `${this.url} answered with status ${status}, but not as a kortecx gateway does.`;
    return new KxError("unreachable", message, status);
  }

  lost() {
    return new KxError(
      "unreachable",
      `The gateway at ${this.url} stopped answering. ` +
        "What was asked may have been done all the same: check before asking again.",
    );
  }
}
