import { OPERATIONS } from "./api.js";
import { Http } from "./http.js";
import { AgentSocket } from "./socket.js";
import { tail } from "./tail.js";

export { KxError } from "./errors.js";

export class KxClient {
  /**
   * @param {string | URL} [url]
   * @param {import("../types/index.js").ClientOptions} [options]
   */
  constructor(url = "http://127.0.0.1:50151", options = {}) {
    const http = new Http(url, options);
    /** @type {Record<string, Record<string, Function>>} */
    const namespaces = {};
    for (const [id, operation] of Object.entries(OPERATIONS)) {
      const [namespace, method] = id.split(".");
      namespaces[namespace] ??= {};
      namespaces[namespace][method] = (/** @type {any[]} */ ...args) => {
        const given = { ...args[operation.positional.length] };
        operation.positional.forEach((name, index) => (given[name] = args[index]));
        return operation.mode === "stream"
          ? tail(http, id, operation, given)
          : http.call(id, operation, given);
      };
    }
    namespaces.agents.connect = (/** @type {string} */ name) => new AgentSocket(http, name);
    Object.assign(this, namespaces);
  }
}
