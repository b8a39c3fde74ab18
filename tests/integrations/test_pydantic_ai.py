import itertools

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ModelHTTPError, ModelResponse, ModelRetry, RunContext, TextPart
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from pydantic_ai.exceptions import ModelRateLimitError
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.native_tools import MCPServerTool
from pydantic_ai.usage import RequestUsage

import kortecx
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
