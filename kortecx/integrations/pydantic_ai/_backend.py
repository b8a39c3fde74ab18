"""Steps for the operations that Pydantic AI dispatches by itself."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_ai import RunContext, durable_exec
from pydantic_ai._utils import override_now_utc

from kortecx.integrations._keeping import outcomes, plain
from kortecx.integrations._keeping.carrying import ToolWatch
from kortecx.integrations._steps import Operation, Reporter
from kortecx.integrations.pydantic_ai import _agent_run, _first_rules, _shapes
from kortecx.runtime import current
from kortecx.runtime.extending import Placed, rules


class Backend(durable_exec.JournalCallableOperationBackend[Any]):
    """Workspace calls, capabilities' durable operations, and events for our own handler."""

    def __init__(self, agent: str, handler: object) -> None:
        config = durable_exec.RoleBasedOperationConfig[Any](
            model={}, event={}, capability={}, tool={}
        )
        super().__init__(agent_name=agent, config=config)
        self._agent = agent
        self._handler = handler

    def execution_attempt(self) -> int:
        return current().attempt

    async def execute(
        self,
        *,
        operation_id: durable_exec.DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[Any, ...],
        config: Any,
    ) -> object:
        label = name.removeprefix(f"{self._agent}__").replace("__", ".")
        if rules() == 1:
            return await _first_rules.execute(self._agent, operation_id, label, body, cache_key)
        ctx = next((part for part in cache_key if isinstance(part, RunContext)), None)
        ctx = ctx or _agent_run.context()
        arguments = [part for part in cache_key if part is not ctx]
        capability_id = getattr(operation_id, "capability_id", None)
        if capability_id == "workspace":
            arguments.pop()  # It is the id of the agent's run.
        code = ctx.capabilities.get(capability_id) if ctx and capability_id else self._handler
        deps = ctx and ctx.deps
        watch = ToolWatch({"deps": deps}, code, in_thread=False)

        async def work(reporter: Reporter) -> object:
            with override_now_utc(_agent_run.real_time):
                return await watch.arun(body)

        known_by = _shapes.as_data(arguments)
        operation = Operation(
            f"{self._agent}.{label}",
            "step",
            plain.storable({}, {"arguments": known_by}, deps),
            self._agent,
            secrets={"deps": deps},
            depends_on={"the capability": code, "deps": deps},
            placed=Placed(known_by=known_by, place=_agent_run.place(), watch=watch),
        )
        return await outcomes.arun(operation, work)
