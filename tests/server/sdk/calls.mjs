// Run by test_sdk.py, beside an installed tarball, against the gateway at KX_ENDPOINT.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { KxClient, KxError } from "@kortecx/sdk";

const { KX_ENDPOINT: url, KX_TOKEN: token, KX_OPERATIONS: operations } = process.env;
const kx = new KxClient(url, { token });

const refusal = (code, message) => (error) =>
  error instanceof KxError && error.code === code && message.test(error.message);

/** Keys that were left in snake_case. An event's data and a trace line's detail keep theirs. */
function snakeKeys(value) {
  if (typeof value !== "object" || value === null) return [];
  return Object.entries(value).flatMap(([key, item]) =>
    key.includes("_") ? [key] : ["data", "detail"].includes(key) ? [] : snakeKeys(item),
  );
}

test("every operation is answered, in camelCase", async () => {
  const called = new Set();
  const kx = new KxClient(url, { token, onRequest: ({ operation }) => called.add(operation) });
  const run = await kx.runs.run("essay", { topic: "tides" }, { limits: { costUsd: 9 } });
  const id = run.instanceId;
  const again = await kx.runs.rerun(id, { count: 3 });
  const { motes } = await kx.runs.projection(id);
  assert.deepEqual([again.executed, again.reused], [1, 1]);
  assert.equal(motes[1].parents[0].edgeKind, "data");
  assert.equal((await kx.runs.get(id)).limits.costUsd, 9);

  const waiting = await Promise.all([1, 2, 3].map((amount) => kx.runs.run("refund", { amount })));
  const wire = await kx.runs.run("wire", { amount: 4 });
  const [effect] = (await kx.effects.list({ instanceId: wire.instanceId })).effects;
  const queued = await kx.runs.start("echo", { value: 1 });
  const tail = kx.events.tail({ instanceId: id });
  const answers = [
    (await tail.next()).value,
    await tail.return(),
    await kx.approvals.list(),
    await kx.approvals.approve(waiting[0].pause.approvalId, { by: "ops" }),
    await kx.approvals.reject(waiting[1].pause.approvalId, { comment: "no" }),
    await kx.approvals.get(waiting[1].pause.approvalId),
    await kx.workflows.stepForms(effect.instanceId, effect.moteId),
    await kx.effects.get(effect.instanceId, effect.moteId),
    await kx.runs.resume(waiting[0].instanceId),
    await kx.runs.cancel(waiting[2].instanceId),
    await kx.effects.settle(effect.instanceId, effect.moteId, { happened: true, result: "sent" }),
    await kx.runs.wait(queued.instanceId),
    await kx.runs.list({ usage: true }),
    await kx.runs.span(id, motes[1].moteId),
    await kx.runs.diff(id, again.instanceId),
    await kx.runs.importFile(await kx.runs.export(id), { name: "run.kx.jsonl" }),
    await kx.agents.run("helper", "tides"),
    await kx.feedback.submit(id, "up", { instanceId: id }),
    await kx.content.get((await kx.content.put("x")).contentRef),
    await kx.store.erase({ instanceId: id, dryRun: true }),
    await kx.store.prune(0, { dryRun: true }),
  ];
  const asking = await kx.runs.run("refund", { amount: 5 }, { key: "asking" });
  const tried = await kx.experiments.run([id], { count: 1 });
  answers.push(
    await kx.runs.send(asking.instanceId, "notes", "one"),
    await kx.runs.sendTo("refund", "asking", "notes", "two"),
    await kx.runs.check({ instanceId: asking.instanceId }),
    await kx.runs.follow(id, { timeoutS: 0 }),
    await kx.experiments.get(tried.experimentId),
    await kx.experiments.list(),
    await kx.projections.list(),
    await kx.subscriptions.list(),
  );
  assert.equal(tried.done, 1);
  assert.equal((await kx.projections.get("telemetry", { instanceId: id })).instanceId, id);
  await assert.rejects(kx.runs.retry(id), refusal("conflict", /finished/));
  await assert.rejects(kx.subscriptions.remove("nobody"), { code: "not_found" });
  const { runs, react, rerank, telemetry, store } = kx;
  for (const ofRun of [runs.record, runs.trace, runs.traceLines, runs.receipt, runs.replay]) {
    answers.push(await ofRun(id));
  }
  answers.push(await react.list(id), await rerank.list(id), await kx.eval.scoreRun(id));
  for (const { list } of [kx.events, telemetry, kx.alerts, kx.feedback, kx.workflows, kx.agents]) {
    answers.push(await list());
  }
  for (const call of [telemetry.summary, telemetry.rebuild, store.health, store.verify]) {
    answers.push(await call());
  }
  assert.deepEqual(snakeKeys(answers), []);
  assert.deepEqual([...called].sort(), JSON.parse(operations).sort());
});

test("users' values keep their keys, and bytes come back as they went", async () => {
  const value = JSON.parse('{"snake_key": {"camelKey": [1, null, "é😀"]}, "__proto__": {"a": 1}}');
  assert.deepEqual((await kx.runs.run("echo", { value })).result, value);
  const bytes = Uint8Array.from({ length: 256 }, (_, n) => n);
  assert.deepEqual(await kx.content.get((await kx.content.put(bytes)).contentRef), bytes);
});

test("a watched run delivers its events and its text before its outcome", async () => {
  const seen = [];
  const run = await kx.runs.run("essay", { topic: "x" }, { onEvent: (item) => seen.push(item) });
  const { events } = await kx.events.list({ instanceId: run.instanceId });
  assert.deepEqual(
    seen.filter((item) => "seq" in item),
    events,
  );
  assert.deepEqual(
    seen.filter((item) => item.kind === "token").map((item) => item.text),
    ["one ", "two"],
  );
});

test("refusals keep their code, and mistakes are caught before sending", async () => {
  await assert.rejects(kx.runs.get("f".repeat(32)), { code: "not_found", status: 404 });
  await assert.rejects(new KxClient(url).runs.list(), { code: "denied", status: 401 });
  await assert.rejects(new KxClient(url).events.tail().next(), { code: "denied" });
  await assert.rejects(kx.runs.list({ before_seq: 3 }), refusal("invalid_input", /beforeSeq/));
  await assert.rejects(kx.runs.get(), refusal("invalid_input", /instanceId/));
  await assert.rejects(kx.runs.get("../health"), KxError);
  await assert.rejects(kx.agents.run("..", "hi"), { code: "invalid_input", status: null });
  for (const value of [NaN, 1n, new Set([1])]) {
    await assert.rejects(kx.runs.run("echo", { value }), refusal("invalid_input", /JSON cannot/));
  }
  await assert.rejects(kx.runs.list({ signal: AbortSignal.abort() }), { name: "AbortError" });
  assert.throws(() => new KxClient("127.0.0.1:50151"), refusal("invalid_input", /looks like/));
});

test("a server that is no gateway, or is gone, is unreachable", async () => {
  const server = createServer((_, response) => response.end("<html>")).listen(0, "127.0.0.1");
  await once(server, "listening");
  const other = new KxClient(`http://127.0.0.1:${server.address().port}`);
  await assert.rejects(other.runs.list(), refusal("unreachable", /not as a kortecx gateway/));
  await assert.rejects(other.events.tail().next(), refusal("unreachable", /not as a kortecx/));
  server.closeAllConnections();
  await once(server.close(), "close");
  await assert.rejects(other.runs.list(), refusal("unreachable", /No gateway answers/));
});

test("a tail that is cut in mid-event again and again has no gap and no repeat", async () => {
  /** Passes on the first 700 bytes of each response, 7 at a time, and then fails. */
  async function cutting(...request) {
    let left = 700;
    const response = await fetch(...request);
    const body = response.body.pipeThrough(
      new TransformStream({
        async transform(chunk, out) {
          for (let at = 0; at < chunk.length; at += 7) {
            if ((left -= 7) < 0) return out.terminate();
            out.enqueue(chunk.slice(at, at + 7));
          }
        },
      }),
    );
    return new Response(body, response);
  }
  const { instanceId } = await kx.runs.run("essay", { topic: "é😀" });
  const { events } = await kx.events.list({ instanceId });
  const [seen, connections] = [[], []];
  const options = { instanceId: "latest", onConnection: (up) => connections.push(up) };
  for await (const event of new KxClient(url, { token, fetch: cutting }).events.tail(options)) {
    if (seen.push(event) === 1) await kx.runs.run("echo", { value: "now the latest" });
    if (event.kind === "run_ended") break;
  }
  assert.deepEqual(seen, events);
  assert.deepEqual(connections.slice(0, 3), [true, false, true]);
});

test("a tail delivers new events until it is aborted", async () => {
  const stop = new AbortController();
  const since = (await kx.store.health()).headSeq;
  const onConnection = (up) => up && kx.runs.start("echo", { value: 2 });
  const names = [];
  for await (const event of kx.events.tail({
    since,
    kinds: ["run_registered"],
    signal: stop.signal,
    onConnection,
  })) {
    names.push(event.name);
    stop.abort();
  }
  assert.deepEqual(names, ["echo"]);
});

test("the socket streams frames, keeps its session, and rejects once closed", async () => {
  const socket = kx.agents.connect("helper");
  const types = [];
  const first = await socket.ask("tides", { onFrame: (frame) => types.push(frame.type) });
  assert.deepEqual(types.slice(0, 4), ["started", "tool_call", "tool_result", "narration"]);
  assert.equal(first.models[0].inputTokens, 100);
  const second = socket.ask("waves");
  await assert.rejects(socket.ask("too soon"), { code: "conflict" });
  assert.equal((await second).sessionId, first.sessionId);
  socket.close();
  await assert.rejects(socket.ask("too late"), { code: "closed" });
  await assert.rejects(kx.agents.connect("nobody").ask("hi"), refusal("closed", /be opened/));
});

test("a whole number that JavaScript would round comes and goes exactly", async () => {
  const value = [{ $kx: "int", v: "-9007199254740993" }, 2 ** 53, '"9007199254740993"'];
  assert.deepEqual((await kx.runs.run("echo", { value })).result, value);
});
