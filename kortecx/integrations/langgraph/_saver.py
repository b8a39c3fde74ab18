"""LangGraph's checkpointer interface over a store."""

import builtins
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from anyio import to_thread
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.types import TASKS

import kortecx
from kortecx import facts
from kortecx.errors import Conflict
from kortecx.facts import check_name, clean_name, derive_id
from kortecx.integrations._steps import Location, opened
from kortecx.integrations.langgraph import _records
from kortecx.integrations.langgraph._holding import Hold
from kortecx.integrations.langgraph._instrument import instrument
from kortecx.integrations.langgraph._records import Saved, Written, value_of
from kortecx.integrations.langgraph._shown import START, Showing
from kortecx.integrations.langgraph._thread import Thread
from kortecx.runtime.extending import Batch, now_ms
from kortecx.storage import upkeep
from kortecx.storage.protocols import RunQuery, RunRow, Unless

_TAG = "langgraph-thread"
_THREADS_CACHED = 128


class KortecxSaver(BaseCheckpointSaver[int]):
    """Use as `graph.compile(checkpointer=KortecxSaver())`, with sync or async graphs.

    store: an open store, or a location as for `kortecx.open`.
    name: what the threads' runs are called.
    """

    def __init__(
        self,
        store: "Location | None" = None,
        *,
        name: str = "langgraph",
        serde: SerializerProtocol | None = None,
    ) -> None:
        super().__init__(serde=serde)
        self._name = check_name(name, "A run's name")
        self.store = kortecx.open() if store is None else opened(store)
        self._holds: set[Hold] = set()
        instrument()
        self._folded = functools.lru_cache(_THREADS_CACHED)(self._new_thread)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread_id, ns = _address(config)
        if (row := self._row(thread_id)) is None or row.erased:
            return None
        with self._thread(row) as thread:
            key = (ns, get_checkpoint_id(config) or thread.latest.get(ns, ""))
            saved = thread.checkpoints.get(key)
            return self._tuple(thread_id, thread, saved) if saved else None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        return islice(self._matching(config, filter or {}, before), limit and max(limit, 0))

    def _matching(
        self, config: RunnableConfig | None, filter: dict[str, Any], before: RunnableConfig | None
    ) -> Iterator[CheckpointTuple]:
        wanted = config.get("configurable", {}) if config else {}
        before_id = get_checkpoint_id(before) if before else None
        for thread_id, row in self._threads(wanted.get("thread_id")):
            with self._thread(row) as thread:
                newest_first = sorted(thread.checkpoints.values(), key=lambda s: s.id, reverse=True)
            for saved in newest_first:
                if (
                    wanted.get("checkpoint_ns") in (None, saved.ns)
                    and wanted.get("checkpoint_id") in (None, "", saved.id)
                    and not (before_id and saved.id >= before_id)
                ):
                    metadata = self.serde.loads_typed(saved.metadata)
                    if all(metadata.get(name) == value for name, value in filter.items()):
                        with thread.lock:
                            found = self._tuple(thread_id, thread, saved)
                        yield found

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        (thread_id, ns), parent = _address(config), get_checkpoint_id(config)
        dump, channels = self.serde.dumps_typed, checkpoint["channel_values"]
        dumped = {name: dump(value) for name, value in channels.items()}

        def record(thread: Thread, large: list[facts.Blob]) -> Saved:
            before = thread.channels((ns, parent or ""))
            return Saved(
                ns,
                checkpoint["id"],
                parent,
                dump({**checkpoint, "channel_values": {}}),
                dump(get_checkpoint_metadata(config, metadata)),
                {
                    name: None
                    if new == before.get(name)
                    else value_of(new, large, before.get(name))
                    for name, new in dumped.items()
                },
                _is_last(checkpoint),
                int(datetime.fromisoformat(checkpoint["ts"]).timestamp() * 1000),
                [getattr(send, "node", "task") for send in channels.get(TASKS) or ()],
            )

        self._append(thread_id, record, channels)
        return _config(thread_id, ns, checkpoint["id"])

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        (thread_id, ns), checkpoint_id = _address(config), config["configurable"]["checkpoint_id"]
        dumped = [
            (WRITES_IDX_MAP.get(channel, index), channel, self.serde.dumps_typed(value))
            for index, (channel, value) in enumerate(writes)
        ]

        def record(thread: Thread, large: list[facts.Blob]) -> Written | None:
            # The first of a task's writes stands, but an error or an interrupt replaces the last.
            kept = thread.written.get((ns, checkpoint_id), ())
            taken = {index for r in kept if r.task == task_id for index, _, _ in r.writes}
            new = [
                (index, channel, value_of(typed, large))
                for index, channel, typed in dumped
                if index < 0 or index not in taken
            ]
            return Written(ns, checkpoint_id, task_id, task_path, new) if new else None

        self._append(thread_id, record)

    def delete_thread(self, thread_id: str) -> None:
        """Erase the thread's run, without rewriting the store. The id can then be used afresh."""
        if row := self._row(str(thread_id)):
            upkeep.erase(self.store.backend, run_id=row.run_id, rewrite=False, by="langgraph")
            self._folded.cache_clear()

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await to_thread.run_sync(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while checkpoint := await to_thread.run_sync(lambda: next(found, None)):
            yield checkpoint

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await to_thread.run_sync(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await to_thread.run_sync(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await to_thread.run_sync(self.delete_thread, thread_id)

    def _hold(self, thread_id: str) -> Hold:
        """For a graph that is about to work on the thread."""
        return Hold(
            self.store,
            lambda: self._row(thread_id),
            self._holds,
            thread_id,
            in_the_clear=not isinstance(self.serde, EncryptedSerializer),
        )

    def _row(self, thread_id: str) -> RunRow | None:
        query = RunQuery(session=_session(thread_id), tag=_TAG)
        return next(iter(self.store.journal.runs(query, 1)), None)

    def _threads(self, thread_id: object) -> Iterator[tuple[str, RunRow]]:
        if thread_id is not None:
            if (row := self._row(str(thread_id))) and not row.erased:
                yield str(thread_id), row
            return
        for row in self.store.journal.runs(RunQuery(tag=_TAG)):
            match self.store.journal.read(run_id=row.run_id, limit=1):
                case [facts.Entry(fact=facts.RunRegistered(args=args))] if not row.erased:
                    yield self.store.load(args)["thread_id"], row

    def _new_thread(self, run_id: str, registered_seq: int) -> Thread:
        """The seq is for the cache: after a prune, the same id is another run."""
        return Thread(run_id, self.store.content)

    @contextlib.contextmanager
    def _thread(self, row: RunRow) -> Iterator[Thread]:
        thread = self._folded(row.run_id, row.registered_seq)
        with thread.lock:
            thread.catch_up(self.store.journal.read(run_id=row.run_id, since=thread.state.seq))
            yield thread

    def _register(self, thread_id: str, erased: RunRow | None) -> None:
        # Processes that begin one thread at once must come to the same id, so that one wins.
        run_id = derive_id("langgraph", thread_id, erased.registered_seq if erased else 0)[:32]
        args = (batch := Batch()).keep({"thread_id": thread_id})
        registered = facts.RunRegistered(
            self._name,
            args,
            session=_session(thread_id),
            tags=(_TAG,),
            origin="langgraph",
            at_ms=now_ms(),
        )
        self.store.journal.create(run_id, [registered], blobs=batch.blobs, flush=False)

    def _append(
        self,
        thread_id: str,
        make: Callable[[Thread, builtins.list[facts.Blob]], Saved | Written | None],
        channels: dict[str, Any] | None = None,
    ) -> None:
        while True:
            with contextlib.suppress(Conflict):  # Another process wrote first.
                if (row := self._row(thread_id)) is None or row.erased:
                    self._register(thread_id, row)
                    continue
                with self._thread(row) as thread:
                    if thread.state.erased:
                        continue
                    large: builtins.list[facts.Blob] = []
                    if record := make(thread, large):
                        batch = self._batch(thread, record, large, channels or {})
                        unless = Unless(thread.state.seq)
                        self.store.journal.append(
                            row.run_id, batch.facts, blobs=batch.blobs, unless=unless
                        )
                    for hold in tuple(self._holds):
                        if hold.thread_id == thread_id:
                            hold.take(row.run_id)
                return

    def _batch(
        self,
        thread: Thread,
        record: Saved | Written,
        large: builtins.list[facts.Blob],
        channels: dict[str, Any],
    ) -> Batch:
        batch = Batch(blobs=[*large, packed := _records.packed(record)])
        batch.add(*_records.notes_for(packed, large, now_ms()))
        unstored = {blob.pointer.ref: blob.data for blob in large}

        def load(written: Written) -> builtins.list[tuple[str, Any]]:
            return [
                (channel, self.serde.loads_typed(thread.typed(value, unstored)))
                for _, channel, value in written.writes
            ]

        encrypted = isinstance(self.serde, EncryptedSerializer)
        Showing(thread, batch, load, self.store._services.pricer, in_the_clear=not encrypted).add(
            record, channels
        )
        return batch

    def _tuple(self, thread_id: str, thread: Thread, saved: Saved) -> CheckpointTuple:
        load, key = self.serde.loads_typed, (saved.ns, saved.id)
        channels = {name: load(typed) for name, typed in thread.channels(key).items()}
        return CheckpointTuple(
            _config(thread_id, *key),
            load(saved.checkpoint) | {"channel_values": channels},
            load(saved.metadata),
            _config(thread_id, saved.ns, saved.parent) if saved.parent else None,
            [
                (task, channel, load(thread.typed(value)))
                for task, channel, value in thread.writes(key)
            ],
        )


def _address(config: RunnableConfig) -> tuple[str, str]:
    configurable = config["configurable"]
    return str(configurable["thread_id"]), configurable.get("checkpoint_ns", "")


def _config(thread_id: str, ns: str, checkpoint_id: str) -> RunnableConfig:
    address = {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}
    return {"configurable": address}


def _session(thread_id: str) -> str:
    is_name = thread_id and clean_name(thread_id) == thread_id
    return thread_id if is_name else derive_id("thread", thread_id)


def _is_last(checkpoint: Checkpoint) -> bool:
    """A checkpoint does not list the nodes that are due, but it holds their triggers."""
    channels, updated = checkpoint["channel_values"], checkpoint.get("updated_channels") or ()
    return not (
        channels.get(TASKS)
        or any(name == START or name.startswith("branch:to:") for name in channels)
        or any(name.startswith("join:") for name in updated)
    )
