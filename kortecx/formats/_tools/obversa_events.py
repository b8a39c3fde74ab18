"""What each Obversa event means. Events carry their path in the graph, not a step's id."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from attrs import define

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.facts import Fact, Noted, derive_id, notes
from kortecx.formats._planning.plan import Context
from kortecx.formats._reading.fields import Fields, as_name, as_text, shown

_PATH_NAMES_MAX = 100
_NEEDS_MAX = 1000
_ENVELOPE = ("kind", "ts", "path", "session")
_RUN_STATUS: dict[str, facts.EndStatus] = {"pass": "finished", "aborted": "cancelled"}
_ONLY_RAW = ("dag:start", "dag:end", "heartbeat", "engine:text", "engine:thinking")
_OUR_KINDS = frozenset(value for name, value in vars(notes).items() if name.isupper())

_Path = tuple[str, ...]


def path_of(record: Mapping[str, Any]) -> _Path:
    path = record.get("path", [])
    if not isinstance(path, list) or len(path) > _PATH_NAMES_MAX or None in map(as_name, path):
        raise InvalidInput(
            f"an Obversa event's `path` must be a list of up to {_PATH_NAMES_MAX} names, "
            f"not {shown(path)}."
        )
    return tuple(as_name(name) or "" for name in path)


@define
class _Attempt:
    """One run of a node, or of a job outside any graph."""

    step: str
    number: int
    started: bool
    ended: bool = False


class EventReader:
    """The steps are the nodes of the outermost graph. All that is deeper belongs to one of them."""

    def __init__(self, context: Context, run_id: str, graph: _Path | None) -> None:
        self._context = context
        self._run_id = run_id
        self._graph = graph
        self._newest: dict[str, _Attempt] = {}
        self._jobs: dict[tuple[_Path, str], _Attempt] = {}
        self._count = 0
        self._origin_id: str | None = None
        self._first_name: str | None = None
        self._started_ms = 0
        self._sessions = 0
        self._input_tokens = 0
        self._paused = False
        self._at_ms = 0
        self._step: str | None = None
        """The step that the event being read belongs to."""

    def registered(self) -> facts.RunRegistered:
        return facts.RunRegistered(
            self._origin_id or (self._graph[0] if self._graph else self._first_name) or "obversa",
            mode="imported",
            origin="obversa",
            origin_id=self._origin_id,
            at_ms=self._started_ms,
        )

    def read(self, record: Fields) -> tuple[list[Fact], Noted]:
        path = path_of(record.data)
        self._count += 1
        self._at_ms = record.time_ms("ts") or 0
        self._started_ms = self._started_ms or self._at_ms
        self._first_name = self._first_name or (path[0] if path else record.name("label"))
        self._step = self._enclosing(path)
        raw = self._context.value(record.data)
        meaning = list(self._meaning(record.name("kind") or "event", record, path))
        return meaning, Noted(notes.RAW, self._step, raw, at_ms=self._at_ms)

    def _meaning(self, kind: str, record: Fields, path: _Path) -> Iterable[Fact]:
        outermost = self._graph is None or len(path) <= len(self._graph)
        match kind:
            case "run:start":
                return self._run_start(record)
            case "run:end":
                self._compare_totals(record)
                return self._run_end(record.child("outcome"))
            case "dag:node" if outermost and record.get("phase") in ("start", "skip", "done"):
                return self._node(record, record.name("node") or "node")
            case "job:start" | "job:end" if self._graph is None:
                return self._job(kind, record, path)
            case "job:start" | "job:end" if self._step and record.name("label") in path[-1:]:
                return []  # it repeats its node
            case "dag:kickback" if outermost:
                return [self._kickback(record)]
            case "engine:usage":
                return [self._usage(record)]
            case "engine:tool":
                return self._tool(record)
            case "limit:pause":
                return [self._pause("limit", record.get("reason", "code"))]
            case "run:abort":
                return [self._other(kind, record), facts.RunInterrupted(at_ms=self._at_ms)]
            case _ if kind in _ONLY_RAW:
                return []
            case _:
                return [*self._verdict(kind, record), self._other(kind, record)]

    def _enclosing(self, path: _Path) -> str | None:
        if self._graph is None:
            around = (job for (at, _), job in reversed(self._jobs.items()) if at == path[: len(at)])
            attempt = next(around, None)
        else:
            inside = path[len(self._graph) :]
            attempt = self._newest.get(inside[0]) if inside else None
        return attempt.step if attempt else None

    def _run_start(self, record: Fields) -> Iterator[Fact]:
        self._origin_id = self._origin_id or record.name("runId")
        self._sessions += 1
        if self._sessions == 1:
            self._started_ms = self._at_ms
            return
        self._paused = False
        yield facts.RunResumed(at_ms=self._at_ms)

    def _compare_totals(self, record: Fields) -> None:
        totals = record.child("totalUsage", *(["usage"] if self._sessions < 2 else []))
        if (claimed := totals.count("inputTokens")) not in (None, self._input_tokens):
            record.warn(
                f"the run's end claims {claimed:,} input tokens, but its calls add up to "
                f"{self._input_tokens:,}. Totals are taken from the calls."
            )

    def _run_end(self, outcome: Fields) -> Iterator[Fact]:
        status, self._step = outcome.name("status") or "fail", None
        if status == "paused":
            if not self._paused:
                yield self._pause("question", outcome.get("summary"))
            return
        self._paused = False
        ending = _RUN_STATUS.get(status, "failed")
        if ending == "finished":
            result = self._context.value(outcome.get("data", "summary"))
            yield facts.RunEnded(ending, result, at_ms=self._at_ms)
        else:
            reason = "exception" if ending == "failed" else None
            yield facts.RunEnded(
                ending, None, reason, status, self._why(outcome), at_ms=self._at_ms
            )

    def _node(self, record: Fields, node: str) -> Iterator[Fact]:
        phase, number = record.name("phase"), record.count("attempt") or 1
        attempt = self._newest.get(node)
        # A resumed run starts an unended attempt again, and it is still the same attempt.
        if attempt is None or attempt.number != number or (phase != "done" and attempt.ended):
            needs = [self._newest.get(as_text(need)) for need in record.items("needs")[:_NEEDS_MAX]]
            attempt = self._newest[node] = _Attempt(self._new_step_id(), number, phase == "start")
            yield facts.Proposed(
                attempt.step,
                node,
                self._context.value(record.pick("desc", "gate") or None),
                uses=tuple(need.step for need in needs if need),
                at_ms=self._at_ms if attempt.started else 0,
            )
        self._step = attempt.step
        outcome = record.child("outcome")
        if phase == "skip":
            attempt.ended = True
            yield facts.Skipped(attempt.step, self._why(outcome), at_ms=self._at_ms)
        elif phase == "done":
            yield from self._outcome(attempt, outcome)

    def _job(self, kind: str, record: Fields, path: _Path) -> Iterator[Fact]:
        """With no graph, jobs are the steps."""
        label = record.name("label") or "job"
        attempt = None if kind == "job:start" else self._jobs.pop((path, label), None)
        if attempt is None:
            attempt = _Attempt(self._new_step_id(), 1, started=kind == "job:start")
            yield facts.Proposed(attempt.step, label, at_ms=self._at_ms if attempt.started else 0)
        self._step = attempt.step
        if kind == "job:start":
            self._jobs[path, label] = attempt
        else:
            yield from self._outcome(attempt, record.child("outcome"))

    def _new_step_id(self) -> str:
        return derive_id("obversa", self._run_id, self._count)

    def _outcome(self, attempt: _Attempt, outcome: Fields) -> Iterator[Fact]:
        status, step, at_ms = outcome.name("status") or "pass", attempt.step, self._at_ms
        if status == "paused":
            yield self._pause("question", outcome.get("summary"))
            return
        if self._paused and status != "aborted" and not attempt.ended:
            self._paused = False
            yield facts.RunResumed(at_ms=at_ms)
        attempt.ended = True
        revision = outcome.child("revision")
        if revision.data:
            verdict = {"verdict": "sent back", "ok": False, "detail": revision.data}
            yield self._context.note(notes.VERDICT, step, verdict, at_ms)
        if status == "pass":
            result = self._context.value(outcome.get("data", "summary"))
            if outcome.get("data") is not None and (summary := outcome.get("summary")):
                yield self._context.note(notes.TRACE, step, {"summary": as_text(summary)}, at_ms)
            yield facts.Committed(step, result, at_ms=at_ms)
        elif status == "aborted" and not attempt.started:
            yield facts.Skipped(step, self._why(outcome), at_ms=at_ms)
        else:
            reason = "cancelled" if status == "aborted" else "exception"
            reason = "rejected" if revision.data else reason
            yield facts.Failed(step, status, self._why(outcome), reason, at_ms=at_ms)

    def _why(self, outcome: Fields) -> facts.Pointer | None:
        error = outcome.get("error")
        message = error.get("message", error) if isinstance(error, dict) else error
        parts = dict.fromkeys(filter(None, [as_text(outcome.get("summary")), as_text(message)]))
        return self._context.value("\n".join(parts) or None)

    def _pause(self, reason: str, detail: object) -> Fact:
        self._paused = True
        text = self._context.value(as_text(detail) or None)
        return facts.RunPaused(reason, self._step, text, at_ms=self._at_ms)

    def _kickback(self, record: Fields) -> Fact:
        count = record.count("count")
        return facts.KickedBack(
            record.name("from") or "",
            record.name("to") or "",
            self._context.value(as_text(record.get("reason")) or None),
            1 if count is None else count,
            record.count("limit"),
            record.get("accepted") is not False,
            at_ms=self._at_ms,
        )

    def _usage(self, record: Fields) -> Fact:
        usage, cost = record.child("usage"), record.get("cost")
        if usage.get("kind") not in ("reported", None):  # early releases wrote no kind
            usage = Fields({}, record.warn)
        self._input_tokens += usage.count("inputTokens") or 0
        return facts.ModelUsed(
            self._step,
            record.name("model"),
            role=record.name("role"),
            input_tokens=usage.count("inputTokens"),
            output_tokens=usage.count("outputTokens"),
            cached_tokens=usage.count("cacheReadInputTokens"),
            cache_write_tokens=usage.count("cacheCreationInputTokens"),
            cost_usd=record.child("cost").usd("usd") if isinstance(cost, dict) else None,
            at_ms=self._at_ms,
        )

    def _tool(self, record: Fields) -> Iterator[Fact]:
        phase = record.get("phase")
        if phase not in ("use", "result"):
            record.warn(
                f"a tool event's `phase` is {shown(phase)}, so it is not counted as a call."
            )
            yield self._other("engine:tool", record)
        elif phase == "use":
            target = self._context.value(as_text(record.get("target")) or None)
            yield facts.ToolUsed(
                self._step, record.name("name") or "tool", target, at_ms=self._at_ms
            )

    def _verdict(self, kind: str, record: Fields) -> Iterator[Fact]:
        if kind == "loop:review":
            outcome = record.child("outcome")
            word, detail = outcome.name("status"), outcome.get("summary")
            verdict = {"verdict": word, "ok": word == "pass", "detail": detail}
        elif kind == "refine:judge":
            verdict = {"verdict": record.name("route"), "detail": record.get("reason")}
        else:
            return
        if verdict["verdict"]:
            yield self._context.note(notes.VERDICT, self._step, verdict, self._at_ms)

    def _other(self, kind: str, record: Fields) -> Fact:
        rest = {key: value for key, value in record.data.items() if key not in _ENVELOPE}
        # A foreign kind must not pass for one that the views give a meaning to.
        name = f"obversa:{kind}" if kind in _OUR_KINDS else kind
        return self._context.note(name, self._step, rest or None, self._at_ms)
