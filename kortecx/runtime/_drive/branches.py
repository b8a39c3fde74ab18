"""The concurrent branches of some code: its tasks, and the work that it gives to threads.

A branch is named for how it was made, not for when it happened to run, so the same code gives it
the same name in every process. That is what tells identical calls in two branches apart.
"""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kortecx.runtime._drive import activity
from kortecx.runtime._drive.threads import current_task
from kortecx.runtime._drive.timers import Timer, Timers

_LABEL_CHARS_MAX = 200

running: contextvars.ContextVar[Branch | None] = contextvars.ContextVar(
    "kortecx_branch", default=None
)
"""The branch that this code is in, or that it inherited its context from."""

_in_pool = threading.local()
"""A thread's own branch. A job may bring a context of its own, which would hide `running`."""


class Branch:
    """One line of execution."""

    __slots__ = (
        "call",
        "calls_made",
        "calls_since_origin",
        "code",
        "forks",
        "group",
        "origin",
        "owes_cancel",
        "path",
        "runner",
        "sleeps_on",
        "timers_set",
    )

    def __init__(self, group: Branches, path: str, origin: str) -> None:
        self.group = group
        self.path = path
        """The labels of the forks that led to it. The code's own branch has none."""
        self.origin = origin
        """The last step whose outcome it has seen, and the forks since.

        Workers that share a queue have different paths on a resume, but the same origins.
        """
        self.runner: Any = None
        """Its task or thread, once it has one."""
        self.call: Any = None
        """The step call that it is inside."""
        self.calls_made: dict[object, int] = {}
        self.calls_since_origin: dict[object, int] = {}
        self.forks: dict[str, int] = {}
        self.owes_cancel = False
        """A cancellation of its task has been held off."""
        self.code = ""
        """The name of its function."""
        self.timers_set = 0
        self.sleeps_on: Timer | None = None
        """The timer of its latest sleep."""

    def count_call(self, kind: object) -> tuple[int, int]:
        """How many calls of this kind it has made before: in all, and since its origin."""
        in_all = self.calls_made.get(kind, 0)
        since_origin = self.calls_since_origin.get(kind, 0)
        self.calls_made[kind] = in_all + 1
        self.calls_since_origin[kind] = since_origin + 1
        return in_all, since_origin

    def go_on_from(self, step_id: str) -> None:
        """It has seen this step's outcome."""
        self.origin = step_id
        self.calls_since_origin = {}

    def fork(self, label: str) -> Branch:
        """A new branch, which counts as live until it is ended."""
        group = self.group
        with group.lock:
            number = self.forks[label] = self.forks.get(label, 0) + 1
            leg = f"/{label}#{number}"
            child = Branch(group, self.path + leg, self.origin + leg)
            child.code = label.partition("(")[0]
            group.live[child.path] = child
            group.has_forked = True
        return child

    def end(self, *_: object) -> None:
        with self.group.lock:
            self.group.live.pop(self.path, None)

    @contextlib.contextmanager
    def on_this_thread(self) -> Iterator[None]:
        """Run a job of a pool as this branch."""
        outer = getattr(_in_pool, "branch", None)
        _in_pool.branch = self
        self.runner = threading.current_thread()
        token = running.set(self)
        try:
            yield
        finally:
            running.reset(token)
            _in_pool.branch = outer

    def is_running_own_code(self) -> bool:
        """It is outside any step call, and not just waiting for other branches."""
        if self.call is not None or self.runner is None:
            return False
        if (sleep := self.sleeps_on) and sleep.is_held and sleep.is_pending:
            return False
        return not activity.waits_for_others(self.runner, has_forks=bool(self.forks))


class Branches:
    """The branches of one workflow, or of one attempt at a step."""

    __slots__ = (
        "has_forked",
        "last_served",
        "live",
        "lock",
        "loop_thread",
        "root",
        "slow_code",
        "timers",
    )

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.root = Branch(self, "", "")
        self.live: dict[str, Branch] = {"": self.root}
        self.has_forked = False
        self.last_served: Branch | None = None
        """The branch that was last handed an outcome in a thread."""
        self.slow_code: frozenset[str] = frozenset()
        """The functions whose threads have taken long between a step and what comes next."""
        self.loop_thread: threading.Thread | None = None
        """For async code, the thread of its event loop."""
        self.timers = Timers()

    def current(self) -> Branch:
        """The branch of the calling code."""
        inherited = running.get()
        if inherited is None or inherited.group is not self:
            inherited = self.root
        task = current_task()
        if task is None:
            own: Branch | None = getattr(_in_pool, "branch", None)
            return own if own and own.group is self else inherited
        if inherited.runner is None:  # An eager task starts before its maker has it in hand.
            inherited.runner = task
        if inherited.runner is task:
            return inherited
        # The task was made unseen, as on an event loop that the workflow started itself.
        adopted = inherited.fork("task")
        adopted.runner = task
        activity.when_done(task, adopted.end)
        running.set(adopted)
        return adopted

    def snapshot(self) -> list[Branch]:
        with self.lock:
            return list(self.live.values())


def label_of(code: Callable[..., Any] | Any, arguments: Iterable[object]) -> str:
    """A fork's label. Plain arguments are in it, so a reordered list renames no branch."""
    code = getattr(code, "func", code)  # of a partial
    name = getattr(code, "__qualname__", type(code).__qualname__)
    plain = [value for value in arguments if type(value) is str or _is_small_int(value)]
    return f"{name}({','.join(str(value)[:_LABEL_CHARS_MAX] for value in plain)})"


def _is_small_int(value: object) -> bool:
    return type(value) is int and value.bit_length() <= 64


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Tasks and timers that are made inside are kortecx's own, and no branches of the code."""
    token = running.set(None)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # An abandoned coroutine is collected elsewhere.
            running.reset(token)
