// Conversations with agents. They live in memory, one for each agent, until the page closes.
//
// A turn is drawn from its socket's frames while they come. From then on the run is the truth: a
// turn that was stopped, paused or cut off follows its run until that has ended.

import { signal } from "../../vendor/preact.js";
import { errorText } from "../core/format.js";
import { kx, onChange } from "../core/gateway.js";
import { oneAtATime } from "../core/hooks.js";
import { randomId } from "../core/keys.js";
import { isDecided } from "../run/pause.js";
import { withPiece } from "../run/streamed.js";

const ENDED = ["finished", "failed", "cancelled"];
const TOOLS_MAX = 100;

const conversations = new Map();

export function conversationWith(agent) {
  if (!conversations.has(agent)) conversations.set(agent, new Conversation(agent));
  return conversations.get(agent);
}

const isFollowed = ({ state, answer }) => state !== "working" && !ENDED.includes(answer?.status);

/**
 * A turn is `{ key, message, sessionId, connections, state, transport, runId, tools, narration,
 * draft, answer, error }`. Its state is working, answered, stopped or broken, and its `answer` is
 * the run as it last stood, ended or not.
 */
class Conversation {
  sessionId = signal(randomId());
  turns = signal([]);
  /** The test connections as typed. They are never written to the browser's storage. */
  connections = signal("");
  #socket = null;
  #follower = oneAtATime(() => this.#catchUp());

  constructor(agent) {
    this.agent = agent;
    onChange((event) => {
      if (event?.kind === "run_retried") this.#reopen(event.instanceId);
      const concerns = (turn) => !event || !turn.runId || turn.runId === event.instanceId;
      if (this.turns.value.filter(isFollowed).some(concerns)) this.#follower.soon();
    });
  }

  /** The turn that is being answered, if one is. */
  get working() {
    return this.turns.value.find((turn) => turn.state === "working");
  }

  send(message, connections) {
    const turn = { key: randomId(), message, sessionId: this.sessionId.value, connections };
    const blank = { tools: [], narration: new Map(), draft: new Map() };
    this.turns.value = [...this.turns.value, { ...turn, ...blank }];
    return this.deliver(turn);
  }

  /** A turn may be delivered again after a failure: with its key, it starts one run at most. */
  async deliver({ key, message, sessionId, connections }) {
    this.#amend(key, () => ({ state: "working", error: null }));
    try {
      let answer = connections ? null : await this.#stream(key, message, sessionId);
      if (!answer && this.working?.key === key) {
        this.#amend(key, () => ({ transport: "http" }));
        answer = await kx.agents.run(this.agent, message, { sessionId, key, connections });
      }
      if (answer) this.#amend(key, () => ({ state: "answered", runId: answer.instanceId, answer }));
    } catch (error) {
      this.#amend(key, ({ state }) => state === "working" && { state: "broken", error });
    }
    this.#follower.soon();
  }

  /** Closing the socket is what cancels the run, so a run over HTTP cannot be stopped. */
  stop() {
    if (this.working?.transport !== "socket") return;
    this.#amend(this.working.key, () => ({ state: "stopped" }));
    this.#socket.close();
  }

  reset() {
    this.stop();
    this.turns.value = [];
    this.sessionId.value = randomId();
  }

  /** The answer, or null if the socket closed, or only echoed, before the run had started. */
  async #stream(key, message, sessionId) {
    const socket = (this.#socket = kx.agents.connect(this.agent));
    let started = false;
    this.#amend(key, () => ({ transport: "socket" }));
    const onFrame = (frame) => {
      started ||= frame.type === "started";
      if (started) this.#amend(key, (turn) => afterFrame(turn, frame));
      else if (frame.type !== "error") socket.close();
    };
    try {
      return await socket.ask(message, { sessionId, key, onFrame });
    } catch (error) {
      if (error.code === "closed" && !started) return null;
      throw error;
    } finally {
      socket.close();
    }
  }

  /** A failed run that is retried has not ended after all. */
  #reopen(runId) {
    const turn = this.turns.value.find((turn) => turn.runId === runId && turn.answer);
    if (turn) this.#amend(turn.key, ({ answer }) => ({ answer: { ...answer, status: "queued" } }));
  }

  async #catchUp() {
    for (const turn of this.turns.value.filter(isFollowed)) {
      try {
        await this.#follow(turn);
      } catch (error) {
        // A lost gateway is announced by the page, and its return brings us back here.
        if (error.code !== "unreachable") this.#amend(turn.key, () => ({ error }));
      }
    }
  }

  async #follow(turn) {
    const runId = turn.runId ?? (await findRun(turn));
    if (!runId) return;
    // The outcome is read first, so that what is shown with an ended run is complete.
    const { status, result, error, pause } = await kx.runs.wait(runId, { timeoutS: 0 });
    const [receipt, tools] = await Promise.all([kx.runs.receipt(runId), toolsOf(runId, turn)]);
    const answer = { ...receipt, status, answer: result, error, pause };
    this.#amend(turn.key, ({ state }) => {
      if (state === "working") return {};
      const isStopped = state === "stopped" && !["finished", "failed"].includes(status);
      return { state: isStopped ? "stopped" : "answered", runId, answer, tools, error: null };
    });
    // No worker has the connections, so nothing else would take the run on once it is decided.
    if (turn.connections && turn.resumedAt !== pause?.moteId && isDecided(pause)) {
      this.#amend(turn.key, () => ({ resumedAt: pause.moteId }));
      await kx.runs.resume(runId, { connections: turn.connections, timeoutS: 0 });
    }
  }

  #amend(key, changes) {
    this.turns.value = this.turns.value.map((turn) =>
      turn.key === key ? { ...turn, ...changes(turn) } : turn,
    );
  }
}

/** The run of a turn that was cut off before it heard of one, if the message did arrive. */
async function findRun({ key, sessionId }) {
  const { runs } = await kx.runs.list({ session: sessionId, limit: 50 });
  const newest = runs.filter((run) => !run.parentRun).slice(0, 5);
  const details = await Promise.all(newest.map((run) => kx.runs.get(run.instanceId)));
  return details.find((run) => run.key === key)?.instanceId;
}

/** The run's tool calls as they stand. Only those that have changed are read in full. */
async function toolsOf(runId, { tools }) {
  const known = new Map(tools.map((tool) => [tool.moteId, tool]));
  const { spans } = await kx.runs.trace(runId);
  const calls = spans.filter(({ kind }) => kind === "tool").slice(-TOOLS_MAX);
  return Promise.all(
    calls.map(async ({ moteId, name, state }) => {
      if (known.get(moteId)?.state === state) return known.get(moteId);
      const { input, output, errors } = await kx.runs.span(runId, moteId);
      const failure = state === "committed" ? null : errors.at(-1);
      const error = failure ? errorText(failure.errorType, failure.message) : null;
      return { moteId, name, state, arguments: input, result: output, error };
    }),
  );
}

function afterFrame({ tools, narration, draft }, frame) {
  const others = tools.filter((tool) => tool.moteId !== frame.moteId);
  switch (frame.type) {
    case "started":
      return { runId: frame.instanceId };
    case "narration":
      return { narration: withPiece(narration, frame) };
    case "token":
      return { draft: withPiece(draft, frame) };
    case "tool_call":
      // What was written before a tool call was not the answer after all.
      return {
        tools: [...others, { ...frame, state: "running" }],
        draft: new Map(),
        narration: new Map([...narration].map(([step, text]) => [step, `${text.trimEnd()}\n`])),
      };
    case "tool_result": {
      const ended = { ...frame, state: frame.ok ? "committed" : "failed" };
      return {
        tools: tools.map((tool) => (tool.moteId === frame.moteId ? { ...tool, ...ended } : tool)),
      };
    }
  }
}
