"""The steps, usage and status that a thread's records amount to. LangGraph never reads these."""

import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME
from msgspec.structs import replace
from pydantic_core import to_jsonable_python

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.facts import clean_name, derive_id
from kortecx.integrations.langgraph._records import Saved, Written
from kortecx.integrations.langgraph._thread import Thread
from kortecx.runtime.extending import Batch, Pricer, now_ms

START = "__start__"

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

    def add(self, record: Saved | Written) -> None:
        """LangGraph stores in the background, so writes may come before their checkpoint."""
        thread, key = self._thread, (record.ns, record.id)
        latest = thread.checkpoints.get(("", thread.latest.get("", "")))
        if isinstance(record, Written):
            if saved := thread.checkpoints.get(key):
                self._step(saved, record)
                if saved is latest:
                    self._status(saved, [*thread.written.get(key, ()), record])
        elif key not in thread.checkpoints:
            for early in thread.written.get(key, ()):
                self._step(record, early)
            if not record.ns and (latest is None or record.id > latest.id):
                self._status(record, thread.written.get(key, []))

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
            if node != START or not saved.ns:
                self._usage(step, writes, is_input=node == START)
            result = {name: value for name, value in writes if not name.startswith(_PLUMBING)}
            self._batch.add(facts.Committed(step, self._keep(result or None), at_ms=self._at_ms))

    def _status(self, latest: Saved, written: list[Written]) -> None:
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
            fact = facts.RunEnded("finished", at_ms=at_ms)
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
            return self._batch.keep(_readable(value))
        except (InvalidInput, ValueError, RecursionError):  # The checkpoint has it all the same.
            return None

    def _usage(self, step: str, writes: list[tuple[str, Any]], *, is_input: bool) -> None:
        """Each message counts once, however many nodes pass it on."""
        messages = {
            derive_id(message.id or step)[:32]: message
            for _, value in writes
            for message in _replies_in(value)
        }
        for key, message in messages.items():
            if self._thread.state.keyed_usage.find(key) or not (usage := message.usage_metadata):
                continue
            if is_input:  # It was paid for elsewhere.
                self._batch.add(facts.ModelUsed(key=key, withdrawn=True))
                continue
            about, details = message.response_metadata, usage.get("input_token_details", {})
            model, provider = (
                about.get("model_name", about.get("model")),
                about.get("model_provider"),
            )
            call = facts.ModelUsed(
                step,
                clean_name(str(model)) if model else None,
                clean_name(str(provider)) if provider else None,
                input_tokens=usage["input_tokens"],
                output_tokens=usage["output_tokens"],
                cached_tokens=details.get("cache_read"),
                cache_write_tokens=details.get("cache_creation"),
                key=key,
                at_ms=self._at_ms,
            )
            self._batch.add(replace(call, cost_usd=self._pricer(call)) if self._pricer else call)


def _node(saved: Saved, record: Written) -> str:
    if path := _PATH.fullmatch(record.path):
        if path["node"]:
            return path["node"]
        if int(path["send"]) < len(saved.sent_to):
            return saved.sent_to[int(path["send"])]
    return "task"


def _replies_in(value: object) -> Iterator[AIMessage]:
    if isinstance(value, AIMessage):
        yield value
    elif isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _replies_in(member)


def _readable(value: Any) -> Any:
    if isinstance(value, BaseMessage):
        calls = getattr(value, "tool_calls", None)
        return {"role": value.type, "content": value.content} | (
            {"tool_calls": calls} if calls else {}
        )
    if isinstance(value, list | tuple):
        return [_readable(member) for member in value]
    if isinstance(value, dict):
        return {str(name): _readable(member) for name, member in value.items()}
    return to_jsonable_python(value, bytes_mode="base64", fallback=lambda v: type(v).__name__)
