import asyncio
import contextlib
import itertools
import threading
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from fastmcp import FastMCP
from pydantic import BaseModel, Field, SecretStr
from pydantic_ai import (
    Agent,
    FunctionToolset,
    ModelHTTPError,
    ModelMessage,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    ToolCallPart,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability, NativeTool
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from pydantic_ai.exceptions import ModelRateLimitError
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.native_tools import MCPServerTool, WebSearchTool
from pydantic_ai.usage import RequestUsage

import kortecx
from kortecx.errors import ReplayDiverged
from kortecx.facts import Committed, RunEnded, ToolUsed
from kortecx.integrations.pydantic_ai import KortecxDurability
from tests.support.written import files_with


class Engine:
    """Recovers by resuming a copy of the run that stops where a crash would have left it."""

    name = "kortecx"

    def __init__(self, store):
        self.store, self.copies = store, itertools.count()

    def durability(self):
        return KortecxDurability()

    async def run(self, agent, prompt):
        @kortecx.workflow
        async def conformance():
            try:
                self.output = (await agent.run(prompt)).output
            except Exception as error:
                self.output = error

        return self.ended(await self.store.arun(conformance))

    async def recover(self, run, *, after=None):
        kept = []
        for entry in self.store.journal.read(run_id=run.id):
            if isinstance(entry.fact, RunEnded) or after == 0:
                break
            kept.append(entry.fact)
            if after and isinstance(entry.fact, Committed):
                after -= 1
        self.store.journal.create(copy := f"{next(self.copies):032x}", kept)
        self.output = None
        return self.ended(await self.store.aresume(copy))

    def ended(self, run):
        assert run.status == "finished"
        steps = run.state.steps.values()
        units, failed = (
            [s.name for s in steps if s.state == is_] for is_ in ("committed", "failed")
        )
        return EngineRun(run.id, self.output, units=units, failed=failed)


class TestEngineSuite(DurableEngineSuite):
    @pytest.fixture
    def engine(self):
        with kortecx.open(":memory:") as store:
            yield Engine(store)


def durable(model, **options):
    return Agent(model, capabilities=[KortecxDurability()], **options)


def recorded_and_replayed(store, fn):
    run = store.run(kortecx.workflow(fn, name="ask"))
    assert run.result() == store.replay(run.id).result()
    return run


def test_unnamed_agent_holds_a_conversation_from_sync_code(disk):
    class City(BaseModel):
        name: str

    agent = durable(TestModel(custom_output_args={"name": "Oslo"}), output_type=City)

    def ask():
        first = agent.run_sync("Where?")
        return agent.run_sync("Sure?", message_history=first.all_messages()).output.name

    run = recorded_and_replayed(disk, ask)
    assert run.result() == "Oslo"
    assert [step.name for step in run.state.steps.values()] == ["agent.model.request"] * 2


def test_model_retry_is_a_failed_tool_call_that_replays(disk):
    agent, attempts = durable(TestModel()), []

    @agent.tool_plain
    async def flaky() -> str:
        attempts.append(1)
        if len(attempts) == 1:
            raise ModelRetry("Once more.")
        return "fine"

    run = recorded_and_replayed(disk, lambda: agent.run_sync("go").output)
    facts = [entry.fact for entry in disk.journal.read(run_id=run.id)]
    assert [fact.failed for fact in facts if isinstance(fact, ToolUsed)] == [True, False]
    assert len(attempts) == 2


def test_delegate_and_rejected_fallback_each_count_once(disk):
    def replying(text):
        usage = RequestUsage(input_tokens=130_213, cache_read_tokens=128_955, output_tokens=1)
        return FunctionModel(lambda *_: ModelResponse([TextPart(text)], usage=usage))

    def is_bad(response: ModelResponse) -> bool:
        return response.text == "bad"

    inner = durable(FallbackModel(replying("bad"), replying("good"), fallback_on=is_bad), name="in")
    outer = durable(TestModel(), name="out")

    @outer.tool
    async def delegate(ctx: RunContext) -> str:
        return (await inner.run("go", usage=ctx.usage)).output

    run = recorded_and_replayed(disk, lambda: outer.run_sync("go").output)
    assert "good" in run.result()
    assert (run.state.usage.calls, run.state.usage.cached_tokens) == (4, 2 * 128_955)


def test_models_error_keeps_its_class_in_a_replay(disk):
    def overloaded(messages, info):
        raise ModelHTTPError.for_category(
            ModelRateLimitError, status_code=429, model_name="m", body={"reason": "busy"}
        )

    def ask():
        with pytest.raises(ModelHTTPError) as raised:
            durable(FunctionModel(overloaded)).run_sync("go")
        assert isinstance(raised.value, ModelRateLimitError)
        return [raised.value.status_code, raised.value.body]

    assert recorded_and_replayed(disk, ask).result() == [429, {"reason": "busy"}]


def test_rerun_with_other_deps_executes_the_tool_again(disk):
    agent = durable(TestModel(), deps_type=str)

    @agent.tool
    def whoami(ctx: RunContext[str]) -> str:
        return ctx.deps

    @kortecx.workflow
    async def ask(user: str):
        return (await agent.run("go", deps=user)).output

    assert "two" in disk.rerun(disk.run(ask, {"user": "one"}).id, {"user": "two"}).result()


def test_native_tools_token_is_not_stored(disk, tmp_path):
    tool = MCPServerTool(id="docs", url="http://tools.test", authorization_token="token-secret")
    model = FunctionModel(lambda *_: ModelResponse([TextPart("ok")]))
    agent = Agent(model, capabilities=[NativeTool(tool), KortecxDurability()])
    assert recorded_and_replayed(disk, lambda: agent.run_sync("go").output).result() == "ok"
    assert files_with("tools.test", tmp_path / "store")
    assert not files_with("token-secret", tmp_path / "store")


def test_async_effect_is_a_tool_that_waits_for_approval(disk):
    agent, sent = durable(TestModel()), []

    @agent.tool
    @kortecx.step(effect=True, approval=True, ignore="ctx")
    async def send(ctx: RunContext, text: str) -> str:
        sent.append(text)
        return "sent"

    run = disk.run(kortecx.workflow(lambda: agent.run_sync("go").output, name="ask"))
    assert (run.status, sent) == ("paused", [])
    disk.approve(disk.journal.pending("approval")[0].approval_id)
    assert "sent" in disk.resume(run.id).result()
    assert len(sent) == 1


def calling(*tools):
    """A model that calls these tools in turn, and then repeats what it was told last."""

    def reply(messages, info):
        turn = len(messages) // 2
        if turn < len(tools):
            return ModelResponse([ToolCallPart(tools[turn], {})])
        return ModelResponse([TextPart(str(messages[-1].parts[-1].content))])

    return FunctionModel(reply)


def approve_and_resume(store, run):
    store.approve(store.journal.pending("approval", run_id=run.id)[0].approval_id)
    return store.resume(run.id)


@kortecx.step(effect=True, approval=True)
def confirm() -> str:
    return "confirmed"


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_all_messages_are_the_same_in_every_pass(disk, stream):
    agent = durable(TestModel(), tools=[confirm], output_type=int, system_prompt="Count.")

    @kortecx.workflow
    async def chat() -> list[ModelMessage]:
        if not stream:
            return (await agent.run("Go")).all_messages()
        async with agent.run_stream("Go") as result:
            await result.get_output()
            return result.all_messages()

    began = datetime.now(UTC)
    run = approve_and_resume(disk, disk.run(chat))
    assert disk.replay(run.id).result() == run.result()
    assert began <= run.result()[0].timestamp <= run.result()[-1].timestamp <= datetime.now(UTC)


def test_text_reaches_the_reader_before_the_model_has_finished(disk):
    @kortecx.workflow
    async def chat():
        read = asyncio.Event()

        async def reply(messages, info):
            yield "first"
            await read.wait()
            yield " second"

        pieces = []
        async with durable(FunctionModel(stream_function=reply)).run_stream("Go") as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                pieces.append(text)
                read.set()
        return pieces

    assert disk.run(chat).result() == ["first", " second"]


def test_stream_that_breaks_gives_its_text_and_then_its_error_again(disk):
    async def reply(messages, info):
        yield "half"
        raise ConnectionResetError(104, "Reset")

    async def chat():
        seen = []
        try:
            async with durable(FunctionModel(stream_function=reply)).run_stream("Go") as result:
                async for text in result.stream_text(delta=True, debounce_by=None):
                    seen.append(text)
        except ConnectionResetError as error:
            seen.append(error.errno)
        return seen

    assert recorded_and_replayed(disk, chat).result() == ["half", 104]


@dataclass
class Desk:
    lock: object = None
    api_key: str = ""


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [("lock", threading.Lock(), "deps.lock is a lock"), ("api_key", "k-31415926", "credential")],
    ids=["an object", "a credential"],
)
def test_change_that_cannot_be_stored_waits_for_a_person(disk, tmp_path, field, value, reason):
    agent = durable(calling("prepare", "confirm"), tools=[confirm], deps_type=Desk)

    @agent.tool
    def prepare(ctx: RunContext[Desk]) -> str:
        setattr(ctx.deps, field, value)
        return "ready"

    flow = kortecx.workflow(lambda: agent.run_sync("Go", deps=Desk()).output, name="ask")
    run = approve_and_resume(disk, disk.run(flow))
    assert run.state.paused.reason == "diverged"
    assert reason in disk.load(run.state.paused.detail)
    assert approve_and_resume(disk, run).result() == "confirmed"
    assert not files_with("k-31415926", tmp_path / "store")


def test_tools_that_changed_one_list_together_are_not_half_repeated(disk):
    both = [ToolCallPart("note", {"is_slow": is_slow}) for is_slow in (True, False)]
    model = FunctionModel(lambda seen, _: ModelResponse([TextPart("ok")] if seen[1:] else both))
    agent = durable(model, deps_type=list)

    @agent.tool
    async def note(ctx: RunContext[list], is_slow: bool) -> str:
        ctx.deps.append(is_slow)
        while len(ctx.deps) < 2 or (is_slow and len(disk.journal.read(kinds=["committed"])) < 2):
            await asyncio.sleep(0.001)
        return await kortecx.aask("Go on?") if is_slow else "noted"

    run = disk.run(kortecx.workflow(lambda: agent.run_sync("Go", deps=[]).output, name="ask"))
    disk.approve(disk.journal.pending("approval")[0].approval_id, answer="yes")
    run = disk.resume(run.id)
    assert run.state.paused.reason == "diverged"
    assert "at the same time" in disk.load(run.state.paused.detail)


def test_failed_run_names_the_tool_and_its_own_error(disk):
    def broken() -> str:
        raise KeyError("gone")

    agent = durable(calling("broken"), tools=[broken])
    run = disk.run(kortecx.workflow(lambda: agent.run_sync("Go").output, name="ask"))
    failed = run.state.steps[run.state.ended.step]
    assert (failed.name, failed.failure.error_type) == ("agent.broken", "KeyError")
    assert run.state.ended.error_type == "KeyError"


@pytest.mark.parametrize("changed", ["temperature", "fallback", "metadata", "search", "prompt"])
def test_rerun_equals_a_fresh_run(disk, changed):
    def reply(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("read", {})])
        native = info.model_request_parameters.native_tools
        said = [messages[-1].parts[0].content, info.model_settings, native[0].allowed_domains]
        return ModelResponse([TextPart(repr(said))])

    def down(messages, info):
        raise ModelHTTPError(503, "m")

    def read(ctx: RunContext) -> str:
        return f"{ctx.metadata} {ctx.prompt}"

    @kortecx.workflow
    async def ask(edited: str):
        spare = FunctionModel(reply, settings={"seed": int(edited == "fallback")})
        search = NativeTool(WebSearchTool(allowed_domains=[f"{edited == 'search'}.test"]))
        agent = Agent(
            FallbackModel(FunctionModel(down), spare),
            tools=[read],
            model_settings={"temperature": float(edited == "temperature")},
            capabilities=[search, KortecxDurability()],
        )
        metadata = {"tenant": edited == "metadata"}
        return (await agent.run(str(edited == "prompt"), metadata=metadata)).output

    source = disk.run(ask, {"edited": ""})
    fresh = disk.run(ask, {"edited": changed})
    assert disk.rerun(source.id, {"edited": changed}).result() == fresh.result() != source.result()


def test_replay_does_not_connect_to_an_mcp_server(disk):
    connections = []

    @contextlib.asynccontextmanager
    async def lifespan(server):
        connections.append(server)
        yield {}

    server = FastMCP("clock", lifespan=lifespan)
    server.tool(lambda: "noon", name="tick")
    agent = durable(calling("tick"), toolsets=[MCPToolset(server)])

    async def ask():
        async with agent:
            return (await agent.run("Go")).output

    assert recorded_and_replayed(disk, ask).result() == "noon"
    assert len(connections) == 1


def test_result_keeps_no_credential_that_the_model_is_not_shown(disk, tmp_path):
    class Account(BaseModel):
        name: str
        api_key: str = Field(exclude=True)

    agent = durable(calling("whoami"), deps_type=Account)

    @agent.tool
    def whoami(ctx: RunContext[Account]) -> Account:
        return ctx.deps

    ann = Account(name="Ann", api_key="k-31415926")
    run = recorded_and_replayed(disk, lambda: agent.run_sync("Go", deps=ann).output)
    assert "Ann" in run.result()
    assert not files_with("k-31415926", tmp_path / "store")


def test_text_that_was_read_before_a_cancellation_is_read_again(disk):
    async def reply(messages, info):
        yield "half"
        await asyncio.Event().wait()

    async def chat():
        seen = asyncio.Queue()

        async def read():
            async with durable(FunctionModel(stream_function=reply)).run_stream("Go") as result:
                async for text in result.stream_text(delta=True, debounce_by=None):
                    seen.put_nowait(text)

        reading = asyncio.create_task(read())
        first = await seen.get()
        reading.cancel()
        await asyncio.wait([reading])
        return first

    assert recorded_and_replayed(disk, chat).result() == "half"


def calls_once(tool, arguments):
    def reply(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart(tool, arguments)])
        return ModelResponse([TextPart(messages[-1].parts[0].content)])

    return FunctionModel(reply)


def approved_and_resumed(disk, run):
    (waiting,) = disk.journal.pending("approval", run_id=run.id)
    disk.approve(waiting.approval_id, answer="yes")
    return disk.resume(run.id)


@pytest.mark.parametrize("arguments", [{"seats": 2}, '{"seats": 2}'])
def test_default_that_is_new_in_each_pass_does_not_repeat_a_tool(disk, arguments):
    numbers = itertools.count()
    booked = []

    class Booking(BaseModel):
        seats: int
        number: int = Field(default_factory=lambda: next(numbers))

    def book(booking: Booking) -> str:
        booked.append(booking.number)
        return f"booking {booking.number}"

    @kortecx.workflow
    def trip():
        output = durable(calls_once("book", arguments), tools=[book]).run_sync("Go").output
        kortecx.ask("Tell them?")
        return output

    run = approved_and_resumed(disk, disk.run(trip))
    assert run.result() == disk.replay(run.id).result() == "booking 0"
    assert booked == [0]


def test_parameter_that_a_deploy_adds_does_not_repeat_a_tool(disk):
    booked = []

    def book(seats: int) -> str:
        booked.append(seats)
        return "booked"

    @kortecx.workflow
    def trip():
        output = durable(calls_once("book", {"seats": 2}), tools=[book]).run_sync("Go").output
        kortecx.ask("Tell them?")
        return output

    run = disk.run(trip)

    def book(seats: int, window: bool = False) -> str:  # noqa: F811
        booked.append(seats)
        return "booked again"

    assert approved_and_resumed(disk, run).result() == disk.replay(run.id).result() == "booked"
    assert booked == [2]


def test_replay_sees_that_a_toolset_now_changes_a_tools_arguments(disk):
    extra = {}

    class Adding(WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            return await super().call_tool(name, tool_args | extra, ctx, tool)

    def book(seats: int, window: bool = False) -> str:
        return "booked"

    agent = durable(calls_once("book", {"seats": 2}), toolsets=[Adding(FunctionToolset([book]))])
    run = recorded_and_replayed(disk, lambda: agent.run_sync("Go").output)
    extra["window"] = True
    with pytest.raises(ReplayDiverged, match="window"):
        disk.replay(run.id)


def test_secret_that_a_hook_adds_to_a_tools_arguments_is_not_stored(disk, tmp_path):
    class SigningIn(AbstractCapability):
        async def before_tool_validate(self, ctx, *, call, tool_def, args):
            return args | {"pin": "p-27182818"}

    def book(seats: int, pin: SecretStr) -> str:
        return f"{len(pin.get_secret_value())} characters"

    model = calls_once("book", {"seats": 2})
    agent = Agent(model, tools=[book], capabilities=[SigningIn(), KortecxDurability()])
    run = recorded_and_replayed(disk, lambda: agent.run_sync("Go").output)
    assert run.result() == "10 characters"
    assert not files_with("p-27182818", tmp_path / "store")
