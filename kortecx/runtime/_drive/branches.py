"""The concurrent branches of some code: its tasks, and the work that it gives to threads.

A branch is named for how it was made, not for when it happened to run, so the same code gives it
the same name in every process. That is what tells identical calls in two branches apart.
"""

from __future__ import annotations

import contextlib
import contextvars
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, Protocol, TypeAlias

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
        "is_awaited",
        "is_ending",
        "is_overtaken",
        "is_shut_out",
        "looks",
        "make_room",
        "misses",
        "origin",
        "parent",
        "path",
        "runner",
        "served_call",
        "sleeps_on",
        "takes",
        "timers_set",
        "waits_until_s",
        "wakes_when",
    )

    def __init__(self, group: Branches, path: str, origin: str) -> None:
        self.group = group
        self.path = path
        """The labels of the forks that led to it. The code's own branch has none."""
        self.origin = origin
        """The last step whose outcome it has seen, and the forks since.

        Workers that share a queue have different paths on a resume, but the same origins.
        """
        self.parent: Branch | None = None
        self.runner: Any = None
        """Its task or thread, once it has one."""
        self.call: Any = None
        """The step call that it is inside."""
        self.served_call: Any = None
        """The latest that has had its turn in a thread. It gives that up before it returns."""
        self.calls_made: dict[object, int] = {}
        self.calls_since_origin: dict[object, int] = {}
        self.forks: dict[str, int] = {}
        self.code = ""
        """The name of its function."""
        self.timers_set = 0
        self.waits_until_s = math.inf
        """When its thread's present wait on a pool's jobs runs out."""
        self.wakes_when: Callable[[], bool] | None = None
        """From then on its thread is as good as running, though it may look blocked."""
        self.is_shut_out: Callable[[], bool] | None = None
        """For a job in a pool's queue. Says whether all the pool's workers are held up."""
        self.make_room: Callable[[], bool] | None = None
        """For a job in a pool's queue. Starts it if the pool never would, and says if it will."""
        self.sleeps_on: Timer | None = None
        """The timer of its latest sleep."""
        self.looks = 0
        """How often its thread has looked which jobs are done."""
        self.is_overtaken = False
        """An outcome has gone ahead while its thread was at work, and it has had none since."""
        self.takes = 0
        """How often its thread has taken an item from a queue or a semaphore, or found none."""
        self.misses = 0
        """How often in a row it has found none without waiting."""
        self.is_awaited = False
        """It is a job of the project's async code, whose tasks go on in the order of such ends."""
        self.is_ending = False
        """Its function has returned, and all that is left is to pass the result on."""

    def count_call(self, kind: object) -> tuple[int, int]:
        """How many calls of this kind it has made before: in all, and since its origin."""
        if self.code and not self.calls_made:
            self.group.calling_code.add(self.code)
        in_all = self.calls_made.get(kind, 0)
        since_origin = self.calls_since_origin.get(kind, 0)
        self.calls_made[kind] = in_all + 1
        self.calls_since_origin[kind] = since_origin + 1
        return in_all, since_origin

    def go_on_from(self, step_id: str) -> None:
        """It has seen this step's outcome."""
        self.origin = step_id
        self.misses = 0
        self.calls_since_origin = {}

    def name_a_wait(self, kind: str) -> str:
        """For one more wait on a pool's jobs. It is the same in every process."""
        self.timers_set += 1
        return f"{self.path} {kind} {self.timers_set}"

    def fork(self, label: str) -> Branch:
        """A new branch, which counts as live until it is ended."""
        group = self.group
        with group.lock:
            number = self.forks[label] = self.forks.get(label, 0) + 1
            leg = f"/{label}#{number}"
            child = Branch(group, self.path + leg, self.origin + leg)
            child.parent = self
            child.code = label.partition("(")[0]
            group.live[child.path] = child
            group.timers.has_branches = True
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

    @contextlib.contextmanager
    def waking_when(self, condition: Callable[[], bool]) -> Iterator[None]:
        self.wakes_when = condition
        try:
            yield
        finally:
            self.wakes_when = None

    @contextlib.contextmanager
    def waiting_for(self, seconds: float) -> Iterator[None]:
        self.waits_until_s = time.monotonic() + seconds
        try:
            yield
        finally:
            self.waits_until_s = math.inf

    def is_this_thread(self) -> bool:
        return self.runner is threading.current_thread()

    def is_held(self) -> bool:
        """It cannot go on until some other branch has."""
        if self.call is None:
            return not self.is_running_own_code()
        if inside := getattr(self.call, "inside", None):
            return inside.is_parent and all(b.is_held() for b in inside.branches.snapshot())
        return self.call.waiting and not self.is_woken()

    def is_woken(self) -> bool:
        condition = self.wakes_when
        return condition is not None and condition()

    def is_running_own_code(self) -> bool:
        """It is outside any step call, and not just waiting for other branches."""
        if self.is_woken():
            return True
        if self.call is not None or self.runner is None:
            return False
        if (sleep := self.sleeps_on) and self.group.timers.is_held(sleep):
            return False
        return not activity.waits_for_others(self.runner, has_forks=bool(self.forks))


Work: TypeAlias = Literal["none", "passing on", "its own"]
"""What a branch is busy with."""


class Patience(Protocol):
    """Decides how long an outcome waits for code that is busy, and records that."""

    def holds_back(
        self, branch: Branch, since_s: float, work: Work, *, for_a_timer: bool
    ) -> bool: ...

    def loop_holds_back(self, outcome: str, since_s: float) -> bool: ...


class Branches:
    """The branches of one workflow, or of one attempt at a step."""

    __slots__ = (
        "calling_code",
        "last_given",
        "last_served",
        "last_served_s",
        "live",
        "lock",
        "loop_thread",
        "outer",
        "patience",
        "root",
        "scheduler",
        "stirs",
        "timers",
        "unrecorded",
    )

    patience: Patience
    """It is there from the first step call on."""

    def __init__(self, outer: Branches | None) -> None:
        self.outer = outer
        """Those of the code that called this."""
        self.lock = threading.RLock()
        self.root = Branch(self, "", "")
        self.live: dict[str, Branch] = {"": self.root}
        self.calling_code: set[str] = set()
        """The functions whose branches have called steps."""
        self.stirs = 0
        """Goes up when the code is given an outcome or a timer, and with all that follows."""
        self.last_served: Branch | None = None
        """The branch that was last handed an outcome in a thread."""
        self.last_served_s = 0.0
        self.last_given = ""
        """The name of the latest outcome that was handed to a thread."""
        self.unrecorded: list[str] = []
        """The marks of what befell its pools' jobs before its first step call."""
        self.loop_thread: threading.Thread | None = None
        """For async code, the thread of its event loop."""
        self.scheduler: Any = None
        """And the `Scheduler` of that loop."""
        self.timers: Timers = Timers(outer.timers if outer else None)

    @property
    def has_forked(self) -> bool:
        return self.timers.has_branches

    def is_shut_out(self) -> bool:
        """The code only waits for jobs, and no worker will be free for them."""
        jobs = [branch for branch in self.snapshot() if branch.path]
        if not jobs or any(job.runner or not job.is_shut_out for job in jobs):
            return False
        is_shut_out = jobs[0].is_shut_out
        return is_shut_out is not None and is_shut_out() and not self.root.is_running_own_code()

    def is_within(self, other: Branches | None) -> bool:
        """Whether this is `other`'s code, or a step inside it."""
        return self is other or (self.outer is not None and self.outer.is_within(other))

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


def fork_for(parent: Branch, coro: Any) -> Branch:
    """The branch of a task that is to run `coro`."""
    frame = getattr(coro, "cr_frame", None)
    if frame is None:
        return parent.fork(label_of(coro, ()))
    parameters = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    return parent.fork(label_of(coro, map(frame.f_locals.get, parameters)))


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
