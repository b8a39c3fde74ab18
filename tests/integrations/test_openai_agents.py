"""What is particular to the Agents SDK. test_guarantees.py has what all frameworks share."""

import asyncio
import json
import subprocess
import threading
from dataclasses import dataclass

import httpx2
import pytest
from agents import (
    Agent,
    ModelProvider,
    ModelRetrySettings,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    RunContextWrapper,
    Runner,
    ShellTool,
    SQLiteSession,
    ToolOutputImage,
    function_tool,
    handoff,
    retry_policies,
)
from agents.mcp import MCPServer
from agents.testing import ScriptedModel, assistant_message, function_call
from mcp import types as mcp

import kortecx
from kortecx.integrations.openai_agents import instrument
from tests.integrations.apps import provider


@pytest.fixture(autouse=True)
def instrumented():
    instrument()


def scripted(*turns):
    """Text is an answer, and a tuple a tool's name and arguments. No turn is there twice."""
    return ScriptedModel(
        [assistant_message(turn)]
        if isinstance(turn, str)
        else [function_call(*turn, call_id=f"{turn[0]}{n}")]
        for n, turn in enumerate(turns)
    )


def recorded_and_replayed(store, agent, read=lambda result: result.final_output, **options):
    @kortecx.workflow
    async def ask():
        return read(await Runner.run(agent, "hi", **options))

    run = store.run(ask)
    assert run.result() == store.replay(run.id).result()
    return run


def steps(run):
    return [step.name for step in run.state.steps.values()]


def test_handoffs_in_a_cycle_are_recorded_under_each_agent(disk):
    first = Agent("first", model=(model := scripted(("transfer_to_second", {}), "back")))
    second = Agent("second", model=scripted(("transfer_to_first", {})), handoffs=[first])
    first.handoffs = [handoff(second)]
    run = recorded_and_replayed(disk, first)
    assert (run.result(), steps(run)) == ("back", ["first.model", "second.model", "first.model"])
    assert first.model is model


def test_models_from_a_provider_or_the_run_config_are_recorded(disk):
    class Provider(ModelProvider):
        model = scripted("by name")

        def get_model(self, name):
            return self.model

    configs = {
        "by name": RunConfig(model_provider=Provider()),
        "given": {"model": scripted("given")},
    }
    for answer, config in configs.items():
        run = recorded_and_replayed(disk, Agent("a", model="named"), run_config=config)
        assert (run.result(), steps(run)) == (answer, ["a.model"])


def test_agent_used_as_a_tool_keeps_its_approvals(disk, world):
    inner = Agent("payer", tools=[function_tool(world.refund)])
    inner.model = scripted(("refund", {"amount": 500}), "paid")
    outer = Agent("boss", model=scripted(("pay", {"input": "go"}), "done"))
    outer.tools = [inner.as_tool("pay", "Pays.")]
    run = disk.run(kortecx.workflow(lambda: Runner.run_sync(outer, "hi").final_output, name="ask"))
    assert (run.status, world.happened()) == ("paused", [])
    disk.approve(disk.journal.pending("approval")[0].approval_id)
    assert disk.resume(run.id).result() == disk.replay(run.id).result() == "done"
    assert world.happened() == ["refund 500"]


def test_sdks_own_approval_can_wait_on_a_question(disk, world):
    async def always(context, arguments, call_id):
        return True

    tool = function_tool(world.look_up, needs_approval=always)
    agent = Agent("a", model=scripted(("look_up", {"order": "A"}), "done"), tools=[tool])

    @kortecx.workflow
    async def ask():
        state = (result := await Runner.run(agent, "hi")).to_state()
        await kortecx.aask(f"Allow {result.interruptions[0].name}?")
        state.approve(result.interruptions[0])
        return (await Runner.run(agent, state)).final_output

    run = disk.run(ask)
    assert (run.status, world.happened()) == ("paused", [])
    disk.approve(disk.journal.pending("approval")[0].approval_id, answer="yes")
    assert disk.resume(run.id).result() == disk.replay(run.id).result() == "done"
    assert world.happened() == ["look up A"]


@dataclass
class Order:
    total: int


def typed() -> Order:
    return Order(3)


def untyped():
    return Order(3)


def picture():
    return ToolOutputImage(image_url="data:image/png;base64,AAAA")


def broken() -> Order:
    raise KeyError("gone")


@pytest.mark.parametrize("function", [typed, untyped, picture, broken])
def test_model_is_shown_the_same_tool_output_as_without_kortecx(disk, function):
    def agent():
        tool = function_tool(function, failure_error_function=lambda _, error: repr(error))
        return Agent("a", model=scripted((function.__name__, {}), "done"), tools=[tool])

    expected = asyncio.run(Runner.run(agent(), "hi")).to_input_list()
    run = recorded_and_replayed(disk, agent(), lambda result: result.to_input_list())
    assert run.result() == expected
    assert [step.state for step in run.state.steps.values()].count("failed") == (function is broken)


def test_annotated_tool_output_keeps_its_type(disk):
    agent = Agent("a", model=scripted(("typed", {})), tools=[function_tool(typed)])
    agent.tool_use_behavior = "stop_on_first_tool"
    run = recorded_and_replayed(disk, agent, lambda result: result.new_items[-1].output.total)
    assert run.result() == 3


def test_rerun_with_another_context_executes_the_tool_again(disk):
    @function_tool
    def whoami(context: RunContextWrapper[dict]) -> str:
        return context.context["user"]

    agent = Agent("a", model=scripted(("whoami", {})), tools=[whoami])
    agent.tool_use_behavior = "stop_on_first_tool"

    @kortecx.workflow
    async def ask(user: str):
        return (await Runner.run(agent, "hi", context={"user": user})).final_output

    assert disk.rerun(disk.run(ask, {"user": "one"}).id, {"user": "two"}).result() == "two"


def test_mcp_tool_is_served_from_the_record(disk):
    class Clock(MCPServer):
        name, calls = "clock", 0
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *_):
            return [mcp.Tool(name="tick", inputSchema={"type": "object", "properties": {}})]

        async def call_tool(self, *_, **__):
            self.calls += 1
            return mcp.CallToolResult(content=[mcp.TextContent(type="text", text="noon")])

    agent = Agent("a", model=scripted(("tick", {}), "done"), mcp_servers=[clock := Clock()])
    run = recorded_and_replayed(disk, agent)
    assert steps(run) == ["a.mcp.list_tools", "a.model", "a.tick", "a.mcp.list_tools", "a.model"]
    assert clock.calls == 1


def test_runners_retry_of_a_rate_limit_replays(disk):
    replies = [httpx2.Response(429, json={}), provider.respond({"content": "ok"}, stream=False)]
    client = provider.client(httpx2.MockTransport(lambda _: replies.pop(0)))
    retry = ModelRetrySettings(max_retries=1, policy=retry_policies.provider_suggested())
    agent = Agent("a", model=OpenAIChatCompletionsModel("m", client))
    agent.model_settings = ModelSettings(retry=retry)
    run = recorded_and_replayed(disk, agent)
    assert [step.state for step in run.state.steps.values()] == ["failed", "committed"]
    assert run.state.usage.input_tokens == 130_213


def test_outside_a_run_the_sdk_is_as_it_was():
    unstorable = object()
    agent = Agent("a", model=scripted(("give", {}), "done"))
    agent.tools = [function_tool(lambda: unstorable, name_override="give")]
    result = asyncio.run(Runner.run(agent, "hi"))
    assert (result.new_items[1].output, result.last_agent) == (unstorable, agent)


class Connection:
    def __init__(self):
        self.lock = threading.Lock()

    def __str__(self):
        return "a connection"


@pytest.mark.parametrize("output", [Connection(), {"x", "y", "z"}], ids=["an object", "a set"])
def test_output_that_would_read_otherwise_is_kept_as_its_text(disk, output):
    agent = Agent("a", model=scripted(("give", {}), "done"))
    agent.tools = [function_tool(lambda: output, name_override="give")]
    run = recorded_and_replayed(disk, agent, lambda result: result.new_items[1].output)
    assert run.result() == str(output)


def test_rerun_sees_its_own_turns_and_leaves_the_session_alone(disk, tmp_path):
    session = SQLiteSession("ann", tmp_path / "sessions.db")

    def echo(request):
        said = [message["content"] for message in json.loads(request.content)["messages"]]
        return provider.respond({"content": "+".join(said[::2])}, stream=False)

    model = OpenAIChatCompletionsModel("m", provider.client(httpx2.MockTransport(echo)))

    @kortecx.workflow
    async def chat(first: str):
        await Runner.run(Agent("a", model=model), first, session=session)
        return (await Runner.run(Agent("a", model=model), "b", session=session)).final_output

    run = disk.run(chat, {"first": "a"})
    items = asyncio.run(session.get_items())
    assert (run.result(), disk.rerun(run.id, {"first": "z"}).result()) == ("a+b", "z+b")
    assert asyncio.run(session.get_items()) == items
    session.close()


def shell_agent(executor, *commands):
    def item(n, command):
        action = {"commands": [command]}
        return {"type": "shell_call", "id": f"s{n}", "call_id": f"c{n}", "action": action}

    def reply(request):
        said = json.loads(request.content)["input"]
        turn = len(said) // 2
        text = {"type": "output_text", "text": str(said[-1].get("output")), "annotations": []}
        answer = {"type": "message", "id": "m", "role": "assistant", "content": [text]}
        output = item(turn, commands[turn]) if turn < len(commands) else answer
        return httpx2.Response(200, json={"id": "r", "output": [output | {"status": "completed"}]})

    model = OpenAIResponsesModel("m", provider.client(httpx2.MockTransport(reply)))
    return Agent("a", model=model, tools=[ShellTool(executor=executor)])


def test_command_that_was_cut_short_is_not_run_again_unasked(disk):
    commands = []

    def executor(request):
        commands.extend(request.data.action.commands)
        raise KeyboardInterrupt

    agent = shell_agent(executor, "git push")
    flow = kortecx.workflow(lambda: Runner.run_sync(agent, "Ship").final_output, name="ship")
    with pytest.raises(KeyboardInterrupt):
        disk.run(flow, key="k")
    run = disk.run(flow, key="k")
    [asked] = kortecx.KxClient(disk).approvals.list().approvals
    assert "git push" in asked.arguments.value["call"]
    assert "may or may not" in asked.arguments.value["because"]
    disk.reject(disk.journal.pending("approval")[0].approval_id, comment="It went through.")
    assert "It went through." in disk.resume(run.id).result()
    assert commands == ["git push"]


def test_rerun_repeats_a_command_that_follows_another_edit(disk, tmp_path):
    def executor(request):
        return subprocess.check_output(
            request.data.action.commands, shell=True, cwd=tmp_path
        ).decode()

    @kortecx.workflow
    async def work(word: str):
        agent = shell_agent(executor, f"echo {word} > file", "cat file")
        return (await Runner.run(agent, "Go")).final_output

    assert "second" in disk.rerun(disk.run(work, {"word": "first"}).id, {"word": "second"}).result()


def test_sandbox_agent_is_refused_before_its_model_is_asked(disk):
    class SandboxAgent(Agent):
        pass

    agent = SandboxAgent("boxed", model=scripted("never"))
    run = disk.run(kortecx.workflow(lambda: Runner.run_sync(agent, "hi").final_output, name="ask"))
    assert (run.status, steps(run)) == ("failed", [])
    assert "effect=True" in disk.load(run.state.ended.error)


def test_streamed_run_that_is_cancelled_replays(disk):
    async def endless():
        yield provider.chunks({"content": "ab"})[0]
        await asyncio.Event().wait()

    def reply(request):
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, content=endless())

    model = OpenAIChatCompletionsModel("m", provider.client(httpx2.MockTransport(reply)))

    @kortecx.workflow
    async def chat():
        result = Runner.run_streamed(Agent("a", model=model), "hi")
        text = ""
        async for event in result.stream_events():
            if delta := getattr(getattr(event, "data", None), "delta", None):
                text += delta
                result.cancel()
        return text

    run = disk.run(chat)
    assert run.result() == disk.replay(run.id).result() == "a"
