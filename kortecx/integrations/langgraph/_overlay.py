"""A thread as a workflow sees it.

A resume runs the graph again from its start, while the checkpointer has moved on. So a run reads a
thread once, in a step, and works on a copy in memory. Whenever a call of the graph ends, an effect
writes the new checkpoints to the real checkpointer. A replay writes none, and a re-run only
proposes to.

The copy knows nothing of what others add to the thread meanwhile, and saving it would hide that.
So the effect first checks that the thread's newest checkpoint is the one that was read or one that
this copy wrote, and raises `Conflict` otherwise.
"""

import contextlib
import itertools
import weakref
from collections.abc import AsyncIterator, Generator, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
)
from langgraph.checkpoint.base.id import uuid6
from langgraph.checkpoint.memory import InMemorySaver

from kortecx.errors import Conflict
from kortecx.integrations._keeping import outcomes, plain
from kortecx.integrations._steps import Operation
from kortecx.integrations.langgraph._messages import readable
from kortecx.runtime import Proposal, Throttle, current
from kortecx.runtime.extending import active_execution, can_throttle, is_offline

SAVE = "thread.save"
"""The name of the effect that writes to the real checkpointer."""
_WRITER = "kortecx_writer"
"""The key in a checkpoint's metadata that says which run saved it, and from which read."""

T = TypeVar("T")
Calls: TypeAlias = Generator[tuple[Any, ...], Any, T]
"""Yields the name and arguments of each call of the real checkpointer, and is sent its result."""

_overlays: weakref.WeakKeyDictionary[object, dict[object, "Overlay"]] = weakref.WeakKeyDictionary()


class Overlay(BaseCheckpointSaver[Any]):
    """One thread of `real`, as it stood when the run first came to it, with what the run added."""

    def __init__(self, real: BaseCheckpointSaver[Any], thread_id: Any) -> None:
        super().__init__(serde=real.serde)
        self._real = real
        self._thread_id = thread_id
        self._root = _config(thread_id, "")
        self._memory = InMemorySaver(serde=real.serde)
        self._unsaved: list[tuple[Any, ...]] = []
        self._horizon: RunnableConfig | None = None
        """Older checkpoints never change, so they are read from `real` when they are wanted."""
        self._read_id: str | None = None
        """The thread's newest checkpoint when it was read."""
        self._writer = ""
        self._is_inherited = False
        """A re-run has taken over its source's read, and is meant to write over later turns."""
        # One that lives in this process may be a new one, which lacks the saves that are served.
        self._is_refilled = isinstance(real, InMemorySaver) and not real.storage.get(thread_id)

    @classmethod
    def of(cls, real: BaseCheckpointSaver[Any], thread_id: Any) -> "Overlay":
        """The one of this pass over the current run."""
        of_the_run = _overlays.setdefault(active_execution(), {})
        if (real, thread_id) not in of_the_run:
            of_the_run[real, thread_id] = cls(real, thread_id)
        return of_the_run[real, thread_id]

    def load(self) -> None:
        if self._horizon is None:
            self._start_from(outcomes.run(self._reading(), lambda _: self._play(self._read())))

    async def aload(self) -> None:
        if self._horizon is None:
            read = await outcomes.arun(self._reading(), lambda _: self._aplay(self._read()))
            self._start_from(read)

    def save(self) -> None:
        if self._unsaved:
            with self._dropped_if_stale():
                result = outcomes.run(self._saving(), lambda _: self._play(self._write()))
            self._saved(result)

    async def asave(self) -> None:
        if self._unsaved:
            with self._dropped_if_stale():
                result = await outcomes.arun(self._saving(), lambda _: self._aplay(self._write()))
            self._saved(result)

    @contextlib.contextmanager
    def _dropped_if_stale(self) -> Iterator[None]:
        """A workflow that catches the conflict and calls the graph again reads the thread anew."""
        try:
            yield
        except Conflict:
            _overlays[active_execution()].pop((self._real, self._thread_id), None)
            raise

    def _reading(self) -> Operation:
        return Operation("thread.read", "step", {"thread": str(self._thread_id)}, depends_on={})

    def _read(self) -> Calls[dict[str, Any]]:
        latest = yield "get_tuple", self._root
        read = {"horizon": str(uuid6(clock_seq=-2)), "by": current().run_id}
        if latest is None:
            return read
        kept = [
            latest.checkpoint,
            latest.metadata,
            latest.parent_config and get_checkpoint_id(latest.parent_config),
            latest.pending_writes,
        ]
        return {**read, "latest": list(self.serde.dumps_typed(kept))}

    def _start_from(self, read: dict[str, Any]) -> None:
        self._horizon = _config(self._thread_id, "", read["horizon"])
        self._writer = f"{current().run_id}/{read['horizon']}"
        self._is_inherited = read.get("by") != current().run_id
        if "latest" in read:
            checkpoint, metadata, parent_id, writes = self.serde.loads_typed(tuple(read["latest"]))
            self._read_id = checkpoint["id"]
            self._keep(_config(self._thread_id, "", parent_id), checkpoint, metadata, writes)

    def _keep(self, parent: RunnableConfig, checkpoint: Any, metadata: Any, writes: Any) -> None:
        config = self._memory.put(parent, checkpoint, metadata, checkpoint["channel_versions"])
        for task_id, its in itertools.groupby(writes or (), lambda write: write[0]):
            self._memory.put_writes(
                config, [(channel, value) for _, channel, value in its], task_id
            )

    def _saving(self) -> Operation:
        input = {
            "thread": str(self._thread_id),
            "state": _digest(self._memory.get_tuple(self._root)),
        }
        # A checkpointer cannot check and write in one go, so saves take turns. Threads share a few
        # thousand names, since a store remembers each name.
        turns = Throttle(f"{SAVE}.{plain.digest(input['thread'])[:3]}", concurrent=1)
        return Operation(
            SAVE, "step", input, writes=True, throttle=turns if can_throttle() else None
        )

    def _write(self) -> Calls[None]:
        unsaved, self._unsaved = self._unsaved, []
        latest = yield "get_tuple", self._root
        if current().attempt > 1 and (yield from self._is_saved(latest)):
            return
        if latest and not (self._knows(latest) or self._is_inherited):
            raise self._conflict_with(latest)
        if latest is None and self._read_id and not (self._is_refilled or self._is_inherited):
            raise Conflict(
                f"The thread {self._thread_id} was deleted after this run had read it. Saving this "
                "call of the graph would bring it back, so it is not saved, though its nodes have "
                "run. Call the graph again to begin the thread anew."
            )
        begun = set()
        for verb, config, *rest in unsaved:
            namespace = config["configurable"].get("checkpoint_ns", "")
            if verb == "put" and namespace not in begun:
                begun.add(namespace)
                # Checkpoints get new ids in each pass, so the parent may be there under another.
                rest[-1] = rest[0]["channel_versions"]
                if not namespace and (yield "get_tuple", config) is None:
                    config = latest.config if latest else self._root
            if verb == "put":
                rest[1] = {**rest[1], _WRITER: self._writer}
            yield verb, config, *rest

    def _knows(self, found: CheckpointTuple) -> bool:
        return found.checkpoint["id"] == self._read_id or _writer_of(found) == self._writer

    def _is_saved(self, found: CheckpointTuple | None) -> Calls[bool]:
        """Whether an attempt that a crash cut short wrote it all. Others may have gone on since."""
        while found and not self._knows(found):
            found = (yield "get_tuple", found.parent_config) if found.parent_config else None
        return _digest(found) == _digest(self._memory.get_tuple(self._root))

    def _conflict_with(self, latest: CheckpointTuple) -> Conflict:
        writer = _writer_of(latest)
        who = f"Run {writer[:8]}" if writer else "A graph outside any workflow"
        return Conflict(
            f"{who} wrote to the thread {self._thread_id} after this run had read it. Saving this "
            "call of the graph would hide that, so it is not saved, though its nodes have run. "
            "Give the thread's runs one session= so that they take turns, and start none while "
            "another is paused."
        )

    def _saved(self, result: object) -> None:
        is_served = self._unsaved and not isinstance(result, Proposal)
        if is_served and self._is_refilled and not is_offline():
            with contextlib.suppress(Conflict):  # The next save reports it, as a step.
                self._play(self._write())
        self._unsaved = []

    def _play(self, calls: Calls[T]) -> T:
        result = None
        while True:
            try:
                verb, *arguments = calls.send(result)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            result = getattr(self._real, verb)(*arguments)

    async def _aplay(self, calls: Calls[T]) -> T:
        result = None
        while True:
            try:
                verb, *arguments = calls.send(result)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            result = await getattr(self._real, f"a{verb}")(*arguments)

    # The checkpointer's own interface follows.

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if self._memory.get_tuple(config) is None and self._may_be_older(config):
            for found in self._real.list(config, before=self._horizon, limit=1):
                self._keep_older(found)
        return self._memory.get_tuple(config)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if self._memory.get_tuple(config) is None and self._may_be_older(config):
            async for found in self._real.alist(config, before=self._horizon, limit=1):
                self._keep_older(found)
        return self._memory.get_tuple(config)

    def _may_be_older(self, config: RunnableConfig) -> bool:
        return bool(get_checkpoint_id(config) or config["configurable"].get("checkpoint_ns"))

    def _keep_older(self, found: CheckpointTuple) -> None:
        namespace = found.config["configurable"]["checkpoint_ns"]
        parent = found.parent_config or _config(self._thread_id, namespace)
        self._keep(parent, found.checkpoint, found.metadata, found.pending_writes)

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        for found in self._real.list(config, before=self._horizon):
            if self._memory.get_tuple(found.config) is None:
                self._keep_older(found)
        return self._memory.list(config, **options)

    async def alist(
        self, config: RunnableConfig | None, **options: Any
    ) -> AsyncIterator[CheckpointTuple]:
        async for found in self._real.alist(config, before=self._horizon):
            if self._memory.get_tuple(found.config) is None:
                self._keep_older(found)
        for found in self._memory.list(config, **options):
            yield found

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        saved = self._memory.put(config, checkpoint, metadata, new_versions)
        # A later node may change the state in place.
        copied = self.serde.loads_typed(self.serde.dumps_typed(checkpoint))
        self._unsaved.append(("put", config, copied, metadata, new_versions))
        return saved

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self._memory.put_writes(config, writes, task_id, task_path)
        self._unsaved.append(("put_writes", config, list(writes), task_id, task_path))

    async def aput(self, *args: Any, **options: Any) -> RunnableConfig:
        return self.put(*args, **options)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self.put_writes(config, writes, task_id, task_path)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._real.get_next_version(current, channel)


def _config(thread_id: Any, namespace: str, checkpoint_id: str | None = None) -> RunnableConfig:
    address = {"thread_id": thread_id, "checkpoint_ns": namespace}
    return {"configurable": address | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}


def _writer_of(found: CheckpointTuple) -> str:
    return str(found.metadata.get(_WRITER, ""))


def _digest(found: CheckpointTuple | None) -> str | None:
    """Stands for where a thread has got to, whatever ids its checkpoints have."""
    if found is None:
        return None
    values = readable(found.checkpoint["channel_values"])
    return plain.digest([found.metadata.get("step"), dict(sorted(values.items()))])
