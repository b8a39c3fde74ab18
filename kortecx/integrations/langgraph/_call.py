"""A call of the user's code in a graph as a step, with all that it does beside its result."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._config import patch_configurable
from langgraph._internal._constants import CONFIG_KEY_RUNTIME
from langgraph.runtime import DEFAULT_RUNTIME
from langgraph.store.memory import InMemoryStore

from kortecx.errors import Unencodable
from kortecx.integrations import _steps
from kortecx.integrations._keeping import changes, classes, objects, outcomes, plain
from kortecx.integrations._keeping.carrying import ToolWatch
from kortecx.integrations._keeping.changes import Snapshot
from kortecx.integrations._steps import FailedAs, Operation, Reporter, Unsuccessful
from kortecx.integrations.langgraph import _messages
from kortecx.integrations.langgraph._invocation import Task
from kortecx.runtime.extending import Placed, has_called_steps

_OF_LANGGRAPH = ("__pregel", "checkpoint_", "__lg")
"""What LangGraph's own keys in `configurable` begin with."""


class GraphCall:
    """One execution of a node, a router or a tool.

    shown: what identifies the call, as data.
    state: what the code is given of the graph's state. It may change that in place.
    check: takes what a fork gives as the code's result, and returns that in its classes.
    """

    def __init__(
        self,
        task: Task,
        name: str,
        kind: str,
        *,
        code: object,
        shown: dict[str, Any],
        state: object,
        config: RunnableConfig,
        place: str,
        in_thread: bool,
        check: Callable[[Any, str], Any],
    ) -> None:
        configurable = config.get("configurable", {})
        runtime = configurable.get(CONFIG_KEY_RUNTIME) or DEFAULT_RUNTIME
        self._task = task
        self._name = name
        self._kind = kind
        self._place = place
        self._state = _State(state, classes.package_of(code), name)
        self.written = _Written(runtime.stream_writer)
        writing = runtime.override(stream_writer=self.written.write)
        self._config = patch_configurable(config, {CONFIG_KEY_RUNTIME: writing})
        shared = {"context": runtime.context}
        if isinstance(runtime.store, InMemoryStore):  # A new process has an empty one.
            shared |= {"store": runtime.store._data, "vectors": runtime.store._vectors}
        tallies: dict[str, Any] = {"state": self._state, "written": self.written}
        self._watch = ToolWatch(shared, code, in_thread=in_thread, tallies=tallies)
        settings = {k: v for k, v in configurable.items() if not k.startswith(_OF_LANGGRAPH)}
        holders = {"context": runtime.context, "config": settings}
        self._operation = Operation(
            name,
            kind,
            plain.storable(shown, {}, holders),
            secrets=holders,
            depends_on={
                "the code": code,
                "the state": state,
                "the config": settings,
                "the previous result": runtime.previous,
                **shared,
            },
            placed=Placed(known_by=shown, place=place, watch=self._watch, only_asks=True),
            check=lambda value, what: self._state.pack(check(self._state.unpack(value), what)),
        )

    def run(self, invoke: Callable[[RunnableConfig], Any]) -> Any:
        """What `invoke` returns or raises, now or when it was recorded."""

        def work(reporter: Reporter) -> Any:
            with _steps.setting(var_child_runnable_config, self._config):
                return self._stored(reporter, self._watch.run(lambda: invoke(self._config)))

        try:
            return self._restored(outcomes.run(self._operation, work))
        except Unsuccessful as failure:
            return self._restored(failure.reply["told"])

    async def arun(self, invoke: Callable[[RunnableConfig], Awaitable[Any]]) -> Any:
        """`run`, for async code."""

        async def work(reporter: Reporter) -> Any:
            with _steps.setting(var_child_runnable_config, self._config):
                return self._stored(reporter, await self._watch.arun(lambda: invoke(self._config)))

        try:
            return self._restored(await outcomes.arun(self._operation, work))
        except Unsuccessful as failure:
            return self._restored(failure.reply["told"])

    def _stored(self, reporter: Reporter, result: Any) -> Any:
        given = {id(message) for message in _messages.messages_in(self._state.value)}
        made = [message for message in _messages.messages_in(result) if id(message) not in given]
        for message in made:
            # LangChain makes these ids up, and a step that is entered again must end as it did.
            if isinstance(message, ToolMessage) and (message.id or "").startswith("lc_"):
                message.id = None
        stored = self._state.pack(result)
        if not has_called_steps():  # Otherwise those have reported what they used.
            for usage in filter(None, map(_messages.usage_of, made)):
                reporter.usage(**usage)
        if self._kind == "tool":
            failed = next(filter(_messages.has_failed, made), None)
            reporter.tool(self._name.rpartition(".")[2], failed=failed is not None)
            if failed:  # A re-run then tries it again.
                raise FailedAs("ToolError", str(failed.text), {"told": stored})
        return stored

    def _restored(self, stored: Any) -> Any:
        result = self._state.unpack(stored)
        for message in _messages.messages_in(result):
            if message.id is None:
                message.id = str(self._task.invocation.next_id(self._place))
        return result


class _State:
    """The state that one call was given. LangGraph lets a change in place reach later nodes."""

    def __init__(self, value: object, own_package: str, step_name: str) -> None:
        self.value = value
        self._root: Mapping[str, object] = {"state": value}
        self._own_package = own_package
        self._step_name = step_name

    def mark(self) -> Snapshot:
        return Snapshot(self._root, self._own_package)

    def since(self, mark: Snapshot) -> Any:
        now = self.mark()
        touched = dict(now.changed_since(mark))
        if not touched:
            return None
        made, lost = changes.describe(touched, mark, now, secrets=None)
        if lost:
            raise Unencodable(f"{self._step_name} changed its state in place. {' '.join(lost)}")
        return made

    def add(self, added: Any) -> None:
        for holder, change in changes.locate(added, self._root):
            changes.apply(holder, change)

    def pack(self, result: object) -> Any:
        """An object that cannot be stored may still be handed on from the state, as a client is."""
        what = f"the result of {self._step_name}"
        try:
            return objects.pack(result, what)
        except Unencodable:
            now = self.mark()
        return objects.pack(
            result, what, address_of=lambda v: now.address_of(v) if objects.is_opaque(v) else None
        )

    def unpack(self, stored: Any) -> Any:
        return objects.unpack(stored, at_address=lambda at: changes.object_at(self._root, at))


class _Written:
    """What the code writes to the graph's custom stream, which its reader gets again."""

    def __init__(self, writer: Callable[[Any], None]) -> None:
        self._writer = writer
        self._chunks: list[Any] = []

    def write(self, chunk: object) -> None:
        try:
            self._chunks.append(objects.pack(chunk, "a chunk"))
        except Unencodable:
            self._chunks.append(plain.plain(chunk))
        self._writer(chunk)

    def mark(self) -> int:
        return len(self._chunks)

    def since(self, mark: int) -> Any:
        return self._chunks[mark:] or None

    def add(self, added: Any) -> None:
        for chunk in added:
            self.write(objects.unpack(chunk))
