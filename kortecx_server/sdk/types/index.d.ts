import type { AgentAnswer, AgentFrame, Api, Delta, Event } from "./api.js";

export type * from "./api.js";

/** Text is sent as UTF-8. */
export type Upload = Uint8Array | ArrayBuffer | Blob | string;

export interface ClientOptions {
  /** A bearer token. A gateway in dev mode needs none. */
  token?: string;
  /** Replaces the global `fetch`. */
  fetch?: typeof fetch;
  /** Replaces the global `WebSocket`, which Node has from version 22. The `ws` package fits. */
  WebSocket?: new (url: string, protocols: string[]) => unknown;
  /** Told of each request once it has its answer. It never sees a body or the token. */
  onRequest?: (request: RequestReport) => void;
}

export interface RequestReport {
  /** Such as `runs.list`. */
  operation: string;
  method: "GET" | "POST" | "WS";
  /** With the query, relative to the gateway's address. */
  path: string;
  /** Null when no response came. */
  status: number | null;
  durationMs: number;
  error: KxError | null;
}

export interface CallOptions {
  /** Aborting rejects the call with the signal's reason. A run that it started goes on. */
  signal?: AbortSignal;
}

export interface WatchOptions extends CallOptions {
  /** Gets each of the run's events, and the text that its steps emit. Only an `Event` has `seq`. */
  onEvent?: (item: Event | Delta) => void;
}

export interface TailOptions {
  /** Aborting ends the loop, as `break` does. */
  signal?: AbortSignal;
  /** Told when the connection is made, lost and made again. */
  onConnection?: (connected: boolean) => void;
}

export interface AskOptions {
  /** Continues a conversation. Without it, a socket keeps to one session of its own. */
  sessionId?: string;
  /** A message that is sent again with the same key starts no second run. */
  key?: string;
  /** Gets every frame, the last included. */
  onFrame?: (frame: AgentFrame) => void;
}

/** A conversation with one agent, a message at a time. */
export interface AgentSocket {
  /** Resolves when the run ends or pauses. Rejects with code `closed` if the socket closes first. */
  ask(message: string, options?: AskOptions): Promise<AgentAnswer>;
  /** The gateway cancels the run in progress. */
  close(): void;
}

/** A refusal by the gateway, or a failure to reach it. */
export class KxError extends Error {
  constructor(code: string, message: string, status?: number | null);
  /** Stable: `not_found`, `invalid_input`, `denied`, `conflict`, `unreachable` and so on. */
  readonly code: string;
  /** The HTTP status, where there was one. */
  readonly status: number | null;
}

export class KxClient {
  /** `url` is the gateway's address, with its prefix if it is mounted under one. */
  constructor(url?: string | URL, options?: ClientOptions);
}

export interface KxClient extends Api {
  readonly agents: Api["agents"] & {
    /** Open the agent's WebSocket, which streams tool calls, narration and the answer. */
    connect(name: string): AgentSocket;
  };
}
