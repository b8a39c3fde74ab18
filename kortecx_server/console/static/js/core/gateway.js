// The one client, who it is signed in as, and the one live tail that every view listens to.

import { KxClient } from "../../sdk/index.js";
import { signal } from "../../vendor/preact.js";
import { approver, kept } from "./prefs.js";

const RETRY_MS = 2000;
const PULSE_MS = 4000;
const SILENCE_MS = 6000;
const REQUESTS_KEPT = 1000;

const address = new URL(".", location.href);
const listeners = new Set();
let following = new AbortController();
let requestCount = 0;

export const token = kept("token", "", "sessionStorage");
/** The gateway's answer to `store.health`, or null until it has let us in. */
export const health = signal(null);
/** Why the gateway is not being followed, or null while it is. */
export const fault = signal(null);
/** Newest first. */
export const requests = signal([]);

export let kx = clientFor(token.value);

export const canWrite = () => !health.value.readOnly;

function clientFor(secret) {
  return new KxClient(address, { token: secret, onRequest: logRequest });
}

function logRequest(report) {
  const row = { ...report, id: ++requestCount, atMs: Date.now() - report.durationMs };
  requests.value = [row, ...requests.peek().slice(0, REQUESTS_KEPT - 1)];
  if (report.status === 401 && health.peek()) signOut();
}

/** A frozen gateway keeps its connections open, so only silence gives it away. */
function healthOf(client, signal) {
  return client.store.health({ signal: AbortSignal.any([signal, AbortSignal.timeout(SILENCE_MS)]) });
}

/** Asks, until `signal` ends it, whether the gateway still answers and still takes our token. */
async function feelPulse(signal) {
  const unlogged = new KxClient(address, { token: token.peek() });
  try {
    while (!signal.aborted) {
      await new Promise((resolve) => setTimeout(resolve, PULSE_MS));
      await healthOf(unlogged, signal);
    }
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401) return signOut();
    fault.value = inWords(error);
    connect();
  }
}

const inWords = (error) =>
  error.name === "TimeoutError" ? new Error("The gateway does not answer.") : error;

/** Calls `listener` with each event, and with null when some may have been missed. */
export function onChange(listener) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

function announce(event) {
  for (const listener of listeners) listener(event);
}

/** Starts from the head each time, since a gateway that comes back may hold another store. */
export async function connect() {
  following.abort();
  const { signal } = (following = new AbortController());
  try {
    health.value = await healthOf(kx, signal);
    fault.value = null;
    announce(null);
    // A browser allows six connections to a host across all tabs, so a hidden one keeps none.
    if (document.hidden) return;
    feelPulse(signal);
    const onConnection = (connected) => connected || signal.aborted || connect();
    for await (const event of kx.events.tail({
      since: health.value.headSeq,
      signal,
      onConnection,
    })) {
      announce(event);
    }
  } catch (error) {
    if (signal.aborted) return;
    fault.value = inWords(error);
    if (error.status !== 401) setTimeout(() => signal.aborted || connect(), RETRY_MS);
  }
}

export async function signIn(secret) {
  const client = clientFor(secret);
  await client.store.health();
  [kx, token.value] = [client, secret];
  connect();
}

/**
 * Also what a revoked token leads to. Nothing is left for the next person who signs in here:
 * reloading drops the transcripts and test connections, which live only in memory.
 */
export function signOut() {
  token.value = "";
  approver.value = "";
  location.reload();
}

document.addEventListener("visibilitychange", () => {
  if (document.hidden) following.abort();
  else if (fault.value?.status !== 401) connect();
});
