"""Which step changed what, when several tools work on one context at once.

The runtime stores what a `Watch` reports together with the step's outcome, and hands it back when
that step is served. A step must report its own changes and nobody else's: a tool that was still
running at a crash executes again, and would make its changes a second time.

So the tools of a run that share a context share a `_Ledger`. It looks at the context whenever one
of them starts or stops running, and books each difference to whoever ran in between. That is exact
for coroutines. Threads are asked to take turns. Where two steps may still have changed one slot,
each names the other, and a resume that has the outcome of only one of them asks a person.
"""

import contextlib
import sys
import threading
import time
import types
import weakref
from collections.abc import Awaitable, Callable, Collection, Generator, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

import anyio

from kortecx import credentials
from kortecx.integrations._keeping import changes, classes, objects
from kortecx.integrations._keeping.changes import Node, Slot, Snapshot
from kortecx.integrations._steps import setting
from kortecx.runtime import current

T = TypeVar("T")

TURN_S = 0.25
"""How long a tool in a thread lets those before it finish. Slow ones then run side by side."""
_POLL_S = 0.002
_MARKS_MAX = 10_000


class Tally(Protocol):
    """Something of a framework's that belongs to one tool call, and that its steps add to."""

    def mark(self) -> Any:
        """Where it stands now."""

    def since(self, mark: Any) -> Any:
        """What was added after `mark`, as data. None if nothing was."""

    def add(self, added: Any) -> None:
        """Add again what `since` gave."""


class Watch:
    """Watches one step call: a tool's own, or one that the tool makes."""

    def __init__(self, tool: "ToolWatch", parent: "Watch | None") -> None:
        self.parent = parent
        self.step_id: str | None = None
        self.touched: dict[Slot, Node] = {}
        self.start: Snapshot | None = None
        """The context as the step's code found it. None while that code is not executing."""
        self._tool = tool
        self._marks: dict[str, Any] = {}

    def child(self) -> "Watch":
        """This step calls another."""
        watch = Watch(self._tool, self)
        with self._tool.ledger.settled():
            self._tool.calls.append(watch)
        return watch

    def begin(self, step_id: str) -> None:
        """The step's code is about to execute. A retry goes on from the first attempt."""
        self.step_id = step_id
        if self.start is None:
            self._start()

    def _start(self) -> None:
        with self._tool.ledger.settled() as now:
            self.start = now
        self._marks = {name: tally.mark() for name, tally in self._tool.tallies.items()}

    def changes(self) -> dict[str, Any] | None:
        """What to store with the step's outcome."""
        if self.start is None:
            return None
        tool = self._tool
        with tool.ledger.settled() as now:
            start, self.start = self.start, None
            partners = tool.ledger.sharing_a_slot_with(self)
        added = {name: tool.tallies[name].since(mark) for name, mark in self._marks.items()}
        report = {"added": {name: more for name, more in added.items() if more is not None}}
        if self.touched:
            made, lost = changes.describe(self.touched, start, now, tool.credentials())
            report |= {"made": made, "lost": lost, "with": partners}  # type: ignore[dict-item]
            for node in self.touched.values():
                _made.mark(node.value, (tool.run_id, self.step_id))
        return {name: part for name, part in report.items() if part} or None

    def restore(
        self, step_id: str, report: dict[str, Any], has_outcome: Callable[[str], bool]
    ) -> str | None:
        """Do again what `changes` reported. Returns why the context may still be wrong, if so."""
        tool = self._tool
        for name, added in report.get("added", {}).items():
            if name in tool.tallies:
                tool.tallies[name].add(added)
        mark = (tool.run_id, step_id)
        doubts = list(report.get("lost", ()))
        restored = []
        with tool.ledger.settled() as now:
            # An object can outlive the pass that changed it, as when one process pauses a run and
            # resumes it. That object has the change, and later ones too.
            outlived = any(_made.has(node.value, mark) for node in now.nodes.values())
            try:
                for holder, change in changes.locate(report.get("made", []), tool.ledger.root):
                    if not _made.has(holder, mark):
                        changes.apply(holder, change)
                        restored.append(holder)
            except (LookupError, AttributeError, TypeError) as error:
                doubts.append(f"Its changes no longer fit: {error}")
            for holder in restored:
                _made.mark(holder, mark)
            tool.ledger.book(list(self.ancestors()))
        if not all(map(has_outcome, report.get("with", ()))):
            doubts.append("A tool that did not finish changed the same part at the same time.")
        return " ".join(doubts) if doubts and not outlived else None

    def close(self) -> None:
        """The call is over."""
        with self._tool.ledger.settled():
            self.start = None
            self._tool.calls.remove(self)

    def ancestors(self) -> Iterator["Watch"]:
        """The steps that this one is inside, and that watch the same context."""
        above = self.parent
        while above is not None:
            if above._tool.ledger is self._tool.ledger:
                yield above
            above = above.parent


_inside: ContextVar["ToolWatch | None"] = ContextVar("kortecx_tool_watch", default=None)


class ToolWatch(Watch):
    """Watches one call of a framework's tool. The tool's code must be run through it.

    shared: the objects that the tool can change, each under the name that messages call it.
    function: the user's code.
    in_thread: whether the framework runs that code in a thread.
    tallies: what else the call's steps may add to, by name.
    """

    def __init__(
        self,
        shared: Mapping[str, object],
        function: object,
        *,
        in_thread: bool,
        tallies: Mapping[str, Tally] | None = None,
    ) -> None:
        super().__init__(self, _inside.get())
        root = {name: value for name, value in shared.items() if not objects.is_scalar(value)}
        self.run_id = current().run_id
        self.ledger = _Ledger.of(self.run_id, root, classes.package_of(function))
        self.in_thread = in_thread
        self.tallies = tallies or {}
        self.calls: list[Watch] = []
        """The calls that the tool has made, and that are not over."""

    def begin(self, step_id: str) -> None:
        self.step_id = step_id

    def close(self) -> None:
        with self.ledger.lock:
            self.ledger.catch_up()
            self.start = None
            if self in self.ledger.tools:
                self.ledger.tools.remove(self)

    def credentials(self) -> Collection[str]:
        return credentials.find(self.ledger.root)

    @property
    def is_idle(self) -> bool:
        """None of its code is executing: it waits for its turn, a person or the store."""
        if self.start is None:
            return True
        callers = {id(call.parent) for call in self.calls}
        innermost = [call for call in self.calls if id(call) not in callers]
        return bool(innermost) and all(call.start is None for call in innermost)

    async def arun(self, invoke: Callable[[], Awaitable[T]]) -> T:
        """Run the tool's code."""
        until = self._join()
        while self._must_wait(until):
            await anyio.sleep(_POLL_S)
        with self._executing():
            return await self._in_slices(invoke().__await__())

    def run(self, invoke: Callable[[], T]) -> T:
        """`arun`, for code that is not async."""
        until = self._join()
        while self._must_wait(until):
            time.sleep(_POLL_S)
        with self._executing():
            return invoke()

    def _join(self) -> float:
        with self.ledger.lock:
            self.ledger.catch_up()
            self.ledger.tools.append(self)
        return time.monotonic() + TURN_S

    def _must_wait(self, until: float) -> bool:
        if not (self.in_thread and self.ledger.root) or time.monotonic() > until:
            return False
        with self.ledger.lock:
            earlier = self.ledger.tools[: self.ledger.tools.index(self)]
        around = list(self.ancestors())
        return any(tool.in_thread and tool not in around for tool in earlier)

    @contextlib.contextmanager
    def _executing(self) -> Iterator[None]:
        self._start()
        with setting(_inside, self):
            yield

    @types.coroutine
    def _in_slices(self, code: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """Await `code`, and tell the ledger of each stretch between two of its own waits."""
        resume: Callable[[Any], Any] = code.send
        outcome = None
        while True:
            try:
                with self.ledger.on_the_loop(self):
                    awaited = resume(outcome)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            try:
                outcome = yield awaited
                resume = code.send
            except BaseException as error:
                outcome = error
                resume = code.throw


class _Ledger:
    """The tools of one run that are working on one context."""

    def __init__(self, root: Mapping[str, object], own_package: str) -> None:
        self.root = root
        self.lock = threading.RLock()
        self.tools: list[ToolWatch] = []
        self._own_package = own_package
        self._last = Snapshot({}, own_package)
        self._on_the_loop: ToolWatch | None = None

    @classmethod
    def of(cls, run_id: str | None, root: Mapping[str, object], own_package: str) -> "_Ledger":
        key = (run_id, *map(id, root.values()))
        with _opening:
            return _open_ledgers.setdefault(key, cls(root, own_package))

    @contextlib.contextmanager
    def settled(self) -> Iterator[Snapshot]:
        """Book all that has changed so far. Who is running may then change inside the block."""
        with self.lock:
            self.book(self._suspects())
            yield self._last

    def catch_up(self) -> None:
        """`settled`, without the look if it would be booked to nobody. A large context is slow."""
        if suspects := self._suspects():
            self.book(suspects)

    def book(self, watches: list[Watch]) -> None:
        """Put what has changed since the last look down to these steps."""
        now = Snapshot(self.root, self._own_package)
        for slot, before in now.changed_since(self._last) if watches else ():
            for watch in watches:
                watch.touched.setdefault(slot, before)
        self._last = now

    def _suspects(self) -> list[Watch]:
        busy = [tool for tool in self.tools if not tool.is_idle]
        running = [tool for tool in busy if tool.in_thread or tool is self._on_the_loop]
        # With none of them running, it was a task or thread that one of them started.
        suspects = [
            watch
            for tool in running or busy
            for watch in (*tool.calls, tool, *tool.ancestors())
            if watch.start is not None
        ]
        return list(dict.fromkeys(suspects))

    @contextlib.contextmanager
    def on_the_loop(self, tool: ToolWatch) -> Iterator[None]:
        """`tool` has the event loop to itself. A tool that works alone needs no look for that."""
        outer = self._on_the_loop
        self._hand_over(tool)
        try:
            yield
        finally:
            self._hand_over(outer)

    def _hand_over(self, tool: ToolWatch | None) -> None:
        with self.lock:
            if len(self.tools) > 1:
                self.book(self._suspects())
            self._on_the_loop = tool

    def sharing_a_slot_with(self, watch: Watch) -> list[str]:
        """The unfinished tools, other than those around `watch`, that changed what it changed."""
        around = [watch, *watch.ancestors()]
        return [
            tool.step_id
            for tool in self.tools
            if tool.step_id
            and tool.start is not None
            and tool not in around
            and not watch.touched.keys().isdisjoint(tool.touched)
        ]


_open_ledgers: weakref.WeakValueDictionary[object, _Ledger] = weakref.WeakValueDictionary()
_opening = threading.Lock()


class _MadeChanges:
    """Which steps' changes an object in this process has had.

    A list or a dict takes no weak reference. So each object is held, and let go once this is the
    only thing that holds it.
    """

    def __init__(self) -> None:
        self._marks: dict[int, tuple[object, dict[object, None]]] = {}
        self._sweep_at = 16
        self._lock = threading.RLock()

    def has(self, holder: object, mark: object) -> bool:
        entry = self._marks.get(id(holder))
        return entry is not None and mark in entry[1]

    def mark(self, holder: object, mark: object) -> None:
        with self._lock:
            if id(holder) not in self._marks:
                self._marks[id(holder)] = (self._reference(holder), {})
            marks = self._marks[id(holder)][1]
            marks[mark] = None
            if len(marks) > _MARKS_MAX:
                del marks[next(iter(marks))]
            if len(self._marks) > self._sweep_at:
                self._sweep()

    def _reference(self, holder: object) -> object:
        key = id(holder)
        try:
            return weakref.ref(holder, lambda _: self._marks.pop(key, None))
        except TypeError:
            return holder

    def _sweep(self) -> None:
        for key, entry in list(self._marks.items()):
            # One reference is the entry's, and the other is the argument of `getrefcount`.
            if type(entry[0]) is not weakref.ref and sys.getrefcount(entry[0]) <= 2:
                self._marks.pop(key, None)
        self._sweep_at = 16 + 2 * len(self._marks)


_made = _MadeChanges()


def is_new_to(holder: object, step_id: str | None) -> bool:
    """Whether `holder` has yet to get what this step of the current run did. Ask only once."""
    mark = (current().run_id, step_id)
    is_new = not _made.has(holder, mark)
    _made.mark(holder, mark)
    return is_new
