// Conversations with agents. They live in memory, one for each agent, until the page closes.

import { signal } from "../../vendor/preact.js";
import { kx, onChange } from "../core/gateway.js";

const conversations = new Map();

export function conversationWith(agent) {
  if (!conversations.has(agent)) conversations.set(agent, new Conversation(agent));
  return conversations.get(agent);
}

function newSessionId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * A turn is `{ message, state, transport, runId, tools, narration, draft, answer, error }`, and its
 * state is working, answered, stopped or broken.
 */
class Conversation {
  sessionId = signal(newSessionId());
  turns = signal([]);
  /** The test connections as typed. They are never written to the browser's storage. */
  connections = signal("");
  #socket = null;

  constructor(agent) {
    this.agent = agent;
    onChange((event) => this.#catchUp(event));
  }

  /** The turn that is being answered, if one is. */
  get working() {
    return this.turns.value.find((turn) => turn.state === "working");
  }

  async send(message, connections) {
    const id = Symbol();
    const sessionId = this.sessionId.value;
    const turn = { id, message, state: "working", tools: [], narration: "", draft: "" };
    this.turns.value = [...this.turns.value, turn];
    try {
      let answer = connections ? null : await this.#stream(id, message, sessionId);
      if (!answer && this.working?.id === id) {
        this.#amend(id, () => ({ transport: "http" }));
        answer = await kx.agents.run(this.agent, message, { sessionId, connections });
      }
      if (answer) this.#answered(id, answer);
    } catch (error) {
      this.#amend(id, ({ state }) => state === "working" && { state: "broken", error });
    }
  }

  /** Closing the socket is what cancels the run, so a run over HTTP cannot be stopped. */
  stop() {
    if (this.working?.transport !== "socket") return;
    this.#amend(this.working.id, () => ({ state: "stopped" }));
    this.#socket.close();
  }

  reset() {
    this.stop();
    this.turns.value = [];
    this.sessionId.value = newSessionId();
  }

  /** The answer, or null if the socket closed, or only echoed, before the run had started. */
  async #stream(id, message, sessionId) {
    const socket = (this.#socket = kx.agents.connect(this.agent));
    let started = false;
    this.#amend(id, () => ({ transport: "socket" }));
    const onFrame = (frame) => {
      started ||= frame.type === "started";
      if (started) this.#amend(id, (turn) => afterFrame(turn, frame));
      else if (frame.type !== "error") socket.close();
    };
    try {
      return await socket.ask(message, { sessionId, onFrame });
    } catch (error) {
      if (error.code === "closed" && !started) return null;
      throw error;
    } finally {
      socket.close();
    }
  }

  #answered(id, answer) {
    this.#amend(id, () => ({ state: "answered", runId: answer.instanceId, answer }));
  }

  /** An answer that paused for a person is finished later, by a worker. */
  #catchUp(event) {
    if (event && !["run_ended", "run_paused"].includes(event.kind)) return;
    for (const { id, runId, answer } of this.turns.value) {
      const ended = !answer || ["finished", "failed", "cancelled"].includes(answer.status);
      if (ended || (event && event.instanceId !== runId)) continue;
      Promise.all([kx.runs.receipt(runId), kx.runs.wait(runId, { timeoutS: 0 })]).then(
        ([receipt, { status, result, error, pause }]) =>
          this.#answered(id, { ...receipt, status, answer: result, error, pause }),
        (error) => this.#amend(id, () => ({ error })),
      );
    }
  }

  #amend(id, changes) {
    this.turns.value = this.turns.value.map((turn) =>
      turn.id === id ? { ...turn, ...changes(turn) } : turn,
    );
  }
}

function afterFrame({ tools, narration, draft }, frame) {
  const others = tools.filter((tool) => tool.moteId !== frame.moteId);
  switch (frame.type) {
    case "started":
      return { runId: frame.instanceId };
    case "narration":
      return { narration: narration + frame.text };
    case "token":
      return { draft: draft + frame.text };
    case "tool_call":
      // What was written before a tool call was not the answer after all.
      return {
        tools: [...others, frame],
        draft: "",
        narration: narration && `${narration.trimEnd()}\n`,
      };
    case "tool_result":
      return {
        tools: tools.map((tool) => (tool.moteId === frame.moteId ? { ...tool, ...frame } : tool)),
      };
  }
}
