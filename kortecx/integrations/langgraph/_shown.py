"""The steps, usage and status that a thread's records amount to. LangGraph never reads these."""

import re
from collections.abc import Callable
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME
from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.facts import clean_name, derive_id
from kortecx.integrations.langgraph import _invocation, _messages
from kortecx.integrations.langgraph._overlay import SAVE
from kortecx.integrations.langgraph._records import Saved, Written
from kortecx.integrations.langgraph._thread import Thread
from kortecx.runtime import current
from kortecx.runtime.extending import Batch, Pricer, now_ms

START = "__start__"
END = "__end__"

_PATH = re.compile(r"~__pregel_(?:pull, (?P<node>.+)|push, (?P<send>\d+).*)")
_PLUMBING = ("branch:to:", "join:", "__pregel_tasks", "__no_writes__", RESUME)


def outcome(record: Written) -> Literal["failed", "waiting", "committed"] | None:
    channels = {channel for _, channel, _ in record.writes}
    if not record.path or channels <= {RESUME}:
        return None
    return "failed" if ERROR in channels else "waiting" if INTERRUPT in channels else "committed"


def _step_id(record: Written) -> str:
    return derive_id("langgraph", record.ns, record.id, record.task)


class Showing:
    """Adds to one batch."""

    def __init__(
        self,
        thread: Thread,
        batch: Batch,
        load: Callable[[Written], list[tuple[str, Any]]],
        pricer: Pricer | None,
        *,
        in_the_clear: bool,
    ) -> None:
        self._thread, self._batch, self._load, self._pricer = thread, batch, load, pricer
        self._in_the_clear, self._at_ms = in_the_clear, now_ms()

    def add(self, record: Saved | Written, channels: dict[str, Any]) -> None:
        """Add what `record` amounts to. `channels` are a checkpoint's values.

        LangGraph stores in the background, so writes may come before their checkpoint.
        """
        thread, key = self._thread, (record.ns, record.id)
        latest = thread.checkpoints.get(("", thread.latest.get("", "")))
        if isinstance(record, Written):
            if saved := thread.checkpoints.get(key):
                self._step(saved, record)
                if saved is latest and outcome(record):
                    self._status(saved, [*thread.written.get(key, ()), record], {})
        elif key not in thread.checkpoints:
            for early in thread.written.get(key, ()):
                self._step(record, early)
            if not record.ns and (latest is None or record.id > latest.id):
                self._status(record, thread.written.get(key, []), channels)

    def _step(self, saved: Saved, record: Written) -> None:
        """What a task did, starting from the checkpoint `saved`."""
        if (ended := outcome(record)) is None:
            return
        step, node, writes = _step_id(record), _node(saved, record), self._load(record)
        past = self._thread.state.steps.find(step)
        earlier = self._thread.written.get((saved.ns, saved.parent or ""), ())
        graphs = [part.partition(":")[0] for part in saved.ns.split("|") if ":" in part]
        self._batch.add(
            facts.Proposed(
                step,
                clean_name(".".join([*graphs, "input" if node == START else node])),
                attempt=past.proposed.attempt + 1 if past else 1,
                after=next((_step_id(r) for r in reversed(earlier) if outcome(r)), None),
                at_ms=self._at_ms if past else min(saved.at_ms, self._at_ms),
            )
        )
        if ended == "failed":
            error_type, error = self._error(writes)
            self._batch.add(facts.Failed(step, error_type, error, at_ms=self._at_ms))
        elif ended == "committed":
            result = {name: value for name, value in writes if not name.startswith(_PLUMBING)}
            messages = list(_messages.messages_in([value for _, value in writes]))
            if node != START or not saved.ns:
                self._usage(step, messages, is_input=node == START)
            self._ended(step, result, [] if node == START else messages)

    def _ended(self, step: str, result: dict[str, Any], messages: list[BaseMessage]) -> None:
        """A node that runs tools tells the model of their errors, and so raises none."""
        ran_tools = bool(messages) and all(isinstance(each, ToolMessage) for each in messages)
        if ran_tools:
            self._tools(step, messages)
        if ran_tools and all(map(_messages.has_failed, messages)):
            error = self._keep("\n".join(message.text for message in messages))
            self._batch.add(facts.Failed(step, "ToolError", error, at_ms=self._at_ms))
        else:
            self._batch.add(facts.Committed(step, self._keep(result or None), at_ms=self._at_ms))

    def _status(self, latest: Saved, written: list[Written], channels: dict[str, Any]) -> None:
        """Where the thread stands, given its newest checkpoint and the writes that follow that."""
        tasks = {record.task: record for record in written}.values()
        outcomes = {outcome(record): record for record in tasks}
        was, at_ms = self._thread.state.status, self._at_ms
        fact: facts.RunEnded | facts.RunPaused | None = None
        if record := outcomes.get("failed"):
            error_type, error = self._error(self._load(record))
            step = _step_id(record)
            fact = facts.RunEnded("failed", None, "exception", error_type, error, step, at_ms=at_ms)
        elif record := outcomes.get("waiting"):
            asked = [getattr(i, "value", i) for i in dict(self._load(record))[INTERRUPT]]
            detail = self._keep(f"The graph waits for an answer to {asked!r:.2000}")
            fact = facts.RunPaused("interrupt", _step_id(record), detail, at_ms=at_ms)
        elif latest.is_last:
            fact = facts.RunEnded("finished", self._keep(_answer_in(channels) or None), at_ms=at_ms)
        status = getattr(fact, "status", "paused") if fact else "running"
        if status != was:
            if was != "running":
                self._batch.facts.insert(0, facts.RunResumed(at_ms=at_ms))
            if fact:
                self._batch.add(fact)

    def _error(self, writes: list[tuple[str, Any]]) -> tuple[str, facts.Pointer | None]:
        text = str(dict(writes)[ERROR])  # The serializer keeps an exception as its repr.
        name = text.partition("(")[0]
        return name[:80] if name.isidentifier() else "Error", self._keep(text)

    def _keep(self, value: object) -> facts.Pointer | None:
        if not self._in_the_clear:
            return None
        try:
            return self._batch.keep(_messages.readable(value))
        except (InvalidInput, ValueError, RecursionError):  # The checkpoint has it all the same.
            return None

    def _usage(self, step: str, messages: list[BaseMessage], *, is_input: bool) -> None:
        """Each message counts once, however many nodes pass it on."""
        replies = {
            derive_id(message.id or step)[:32]: usage
            for message in messages
            if (usage := _messages.usage_of(message))
        }
        for key, usage in replies.items():
            if self._thread.state.keyed_usage.find(key):
                continue
            # It was paid for elsewhere: before this thread, or in a workflow's own run.
            if is_input or current().name == SAVE:
                self._batch.add(facts.ModelUsed(key=key, withdrawn=True))
                continue
            for name in ("model", "provider"):
                usage[name] = clean_name(str(usage[name])) if usage[name] else None
            call = facts.ModelUsed(step=step, key=key, at_ms=self._at_ms, **usage)
            self._batch.add(replace(call, cost_usd=self._pricer(call)) if self._pricer else call)

    def _tools(self, step: str, results: list[BaseMessage]) -> None:
        """A model may make up a tool's name, so a fact names only one that the graph has."""
        known = _tool_names()
        for result in results:
            is_known = result.name in known
            used = facts.ToolUsed(
                step=step,
                tool=clean_name(result.name or "") if is_known else "tool",
                target=None if is_known else self._keep(result.name),
                failed=_messages.has_failed(result),
                at_ms=self._at_ms,
            )
            self._batch.add(used)


def _tool_names() -> set[str]:
    """Those of the `ToolNode`s in the graph that is working."""
    running = _invocation.invocation.get()
    graphs = [each.graph for each in (running, running and running.outermost) if each]
    return {
        name
        for graph in graphs
        for node in graph.nodes.values()
        for name in getattr(node.bound, "tools_by_name", ())
    }


def _answer_in(channels: dict[str, Any]) -> Any:
    """What a thread that has finished has come to: its last reply, or else its state."""
    if END in channels:  # a function of the functional API
        return channels[END]
    *_, last = None, *_messages.messages_in(channels.get("messages"))
    if isinstance(last, AIMessage):
        return str(last.text)
    return {name: value for name, value in channels.items() if not name.startswith(_PLUMBING)}


def _node(saved: Saved, record: Written) -> str:
    if path := _PATH.fullmatch(record.path):
        if path["node"]:
            return path["node"]
        if int(path["send"]) < len(saved.sent_to):
            return saved.sent_to[int(path["send"])]
    return "task"
