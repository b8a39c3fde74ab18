import asyncio
from dataclasses import dataclass, field

import httpx2
import openai
import pytest
from agents import (
    Agent,
    ApplyPatchTool,
    Computer,
    ComputerTool,
    CustomTool,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    ModelRetrySettings,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunContextWrapper,
    RunHooks,
    Runner,
    RunState,
    ShellTool,
    SQLiteSession,
    Usage,
    UserError,
    function_tool,
    handoff,
    input_guardrail,
    retry_policies,
)
from agents.mcp import MCPServer
from mcp import types as mcp
from pydantic import BaseModel

from kortecx.integrations._keeping import carrying
from kortecx.integrations.openai_agents import instrument
from tests.integrations.differential import provider, tickets
from tests.integrations.differential.harness import check, program, programs_in
from tests.integrations.differential.provider import calls


def model(world, *script, name="m"):
    return OpenAIChatCompletionsModel(name, provider.client(world, **{name: script}))


def acting_model(world, *script):
    return OpenAIResponsesModel("m", provider.client(world, m=script))


class Airline(BaseModel):
    flight: str | None = None
    seats: dict[str, str] = {}


@dataclass
class Notes:
    lines: list[str] = field(default_factory=list)


@program
async def context_passes_through_a_handoff_and_its_tools(world):
    @function_tool
    async def choose(ctx: RunContextWrapper[Airline], seat: str) -> str:
        world.work.append(seat)
        ctx.context.seats[ctx.context.flight] = seat
        return "chosen"

    @function_tool
    @world.step(effect=True, approval=True, ignore="ctx")
    def confirm(ctx: RunContextWrapper[Airline]) -> str:
        world.effects.append(f"confirm {ctx.context.seats}")
        return f"confirmed {ctx.context.seats}"

    def on_handoff(ctx: RunContextWrapper[Airline]) -> None:
        ctx.context.flight = "FL-1"

    script = None, calls(("choose", {"seat": "4A"})), calls(("confirm", {})), "{last}"
    seats = Agent("seats", tools=[choose, confirm], model=model(world, *script))
    triage = Agent("triage", model=model(world, calls(("transfer_to_seats", {}))))
    triage.handoffs = [handoff(seats, on_handoff=on_handoff)]
    context = Airline()
    result = await Runner.run(triage, "A seat", context=context)
    return [result.final_output, result.last_agent is seats, context.model_dump()]


@program(at_once=3)
async def tools_side_by_side_write_to_one_list(world):
    @function_tool
    def note(ctx: RunContextWrapper[Notes], line: str) -> str:
        ctx.context.lines.append(line)
        return "noted"

    three = calls(*(("note", {"line": line}) for line in "aba"))
    notes = Notes()
    await Runner.run(Agent("a", tools=[note], model=model(world, three, "Ok")), "Go", context=notes)
    return sorted(notes.lines)


@program
async def hooks_and_tools_both_keep_a_log(world):
    class Hooks(RunHooks):
        async def on_tool_start(self, context, agent, tool):
            context.context.lines.append(f"{agent is clerk} starts {tool.name}")

        async def on_tool_end(self, context, agent, tool, result):
            context.context.lines.append(f"ends with {result}")

    @function_tool
    def look(ctx: RunContextWrapper[Notes]) -> Airline:
        ctx.context.lines.append("looks")
        ctx.usage.add(Usage(requests=1, input_tokens=5, total_tokens=5))
        return Airline(flight="FL-2")

    script = calls(("look", {})), calls(("look", {})), "{last}"
    clerk = Agent("a", tools=[look], model=model(world, *script))
    result = await Runner.run(clerk, "Look", context=Notes(), hooks=Hooks())
    wrapper = result.context_wrapper
    return [result.final_output, wrapper.context.lines, wrapper.usage.input_tokens]


async def two_turns_in(session, world):
    agent = Agent("a", model=model(world, "Hello, Ann.", "You are Ann."))
    await Runner.run(agent, "I am Ann.", session=session)
    answer = (await Runner.run(agent, "Who am I?", session=session)).final_output
    return [answer, [item["role"] for item in await session.get_items()]]


@program
async def session_in_a_file_gets_each_item_once(world):
    session = SQLiteSession("ann", world.folder / "sessions.db")
    try:
        return await two_turns_in(session, world)
    finally:
        session.close()


@program
async def session_in_memory_is_filled_again(world):
    session = SQLiteSession("ann")
    try:
        return await two_turns_in(session, world)
    finally:
        session.close()


class ListSession:
    session_id = "ann"

    def __init__(self, items):
        self.items = items

    async def get_items(self, limit=None):
        return list(self.items)

    async def add_items(self, items):
        self.items += items

    pop_item = clear_session = None


@program
async def session_of_the_programs_own_is_filled_again(world):
    return await two_turns_in(ListSession([]), world)


@program
async def session_that_outlives_the_pass_is_left_alone(world):
    return await two_turns_in(ListSession(world.kept.setdefault("items", [])), world)


@program
async def coding_agent_runs_commands_and_patches(world):
    class Editor:
        def create_file(self, operation):
            world.work.append(f"create {operation.path}")
            return "created"

        update_file = delete_file = create_file

    def shell(request):
        world.work.append(f"run {request.data.action.commands}")
        if request.data.action.commands == ["make"]:
            raise OSError(2, "No such file", "Makefile")
        return "2 passed"

    async def query(context, text):
        world.work.append(text)
        return "3 rows"

    patch = {"type": "create_file", "path": "a.py", "diff": "+pass\n"}
    script = (
        {"type": "shell_call", "action": {"commands": ["make"]}},
        {"type": "apply_patch_call", "operation": patch},
        {"type": "custom_tool_call", "name": "sql", "input": "select 1"},
        {"type": "shell_call", "action": {"commands": ["pytest"]}},
        "{last}",
    )
    tools = [ShellTool(executor=shell), ApplyPatchTool(Editor()), CustomTool("sql", "SQL.", query)]
    agent = Agent("coder", tools=tools, model=acting_model(world, *script))
    return (await Runner.run(agent, "Fix it")).final_output


@program
async def computer_is_clicked_once(world):
    class Screen(Computer):
        environment = "browser"
        dimensions = (800, 600)
        double_click = scroll = type = wait = move = keypress = drag = None

        def click(self, x, y, button):
            world.work.append(f"click {x} {y}")

        def screenshot(self):
            return "AAAA"

    click = {"type": "click", "x": 1, "y": 2, "button": "left"}
    script = {"type": "computer_call", "action": click, "pending_safety_checks": []}, "{last}"
    agent = Agent("user", tools=[ComputerTool(Screen())], model=acting_model(world, *script))
    return (await Runner.run(agent, "Click")).final_output


@program
async def rate_limit_is_retried_as_its_header_says(world):
    def limited(_):
        return httpx2.Response(
            429, json={"error": {"code": "slow"}}, headers={"retry-after-ms": "1"}
        )

    retry = ModelRetrySettings(max_retries=1, policy=retry_policies.retry_after())
    agent = Agent("a", model=model(world, limited), model_settings=ModelSettings(retry=retry))
    try:
        return (await Runner.run(agent, "Hello")).final_output
    except openai.RateLimitError as error:
        return [error.code, error.response.headers["retry-after-ms"], error.request.method]


@program(at_once=2)
async def tools_fail_time_out_and_raise(world):
    @function_tool(failure_error_function=lambda _, error: f"Sorry: {error!r}")
    def broken() -> str:
        world.work.append("broken")
        raise KeyError("gone")

    @function_tool(timeout=0.001)
    async def slow() -> str:
        await asyncio.Event().wait()

    @function_tool(failure_error_function=None)
    def fatal() -> str:
        raise PermissionError(13, "Denied", "/etc/shadow")

    script = calls(("broken", {}), ("slow", {})), calls(("fatal", {}))
    try:
        await Runner.run(Agent("a", tools=[broken, slow, fatal], model=model(world, *script)), "Go")
    except UserError as error:
        return [str(error), repr(error.__cause__), error.__cause__.filename]


@program
async def streamed_run_gives_the_same_events(world):
    @function_tool
    def weather() -> dict:
        world.work.append("weather")
        return {"sky": "clear", "wind": (3, "NW")}

    agent = Agent("a", tools=[weather], model=model(world, calls(("weather", {})), "{last}"))
    result = Runner.run_streamed(agent, "Weather?")
    events = [getattr(event, "data", event).type async for event in result.stream_events()]
    return [events, result.final_output, result.context_wrapper.usage.input_tokens]


@program
async def agent_as_a_tool_waits_for_the_sdks_own_approval(world):
    @function_tool(needs_approval=True)
    @world.step(effect=True)
    def pay(amount: int) -> str:
        world.effects.append(amount)
        return "paid"

    payer = Agent("payer", tools=[pay], model=model(world, calls(("pay", {"amount": 5})), "{last}"))
    script = calls(("settle", {"input": "Pay"})), "{last}"
    boss = Agent("boss", tools=[payer.as_tool("settle", "Pays.")], model=model(world, *script))
    first = await Runner.run(boss, "Settle up")
    state = first.to_state()
    state.approve(first.interruptions[0])
    result = await Runner.run(boss, state)
    return [result.final_output, result.context_wrapper.usage.requests]


@program
async def state_goes_through_json_and_is_still_recorded(world):
    @function_tool(needs_approval=True)
    def archive() -> str:
        world.work.append("archive")
        return "archived"

    agent = Agent("a", tools=[archive], model=model(world, calls(("archive", {})), "{last}"))
    state = await RunState.from_json(agent, (await Runner.run(agent, "Go")).to_state().to_json())
    state.approve(state.get_interruptions()[0])
    return (await Runner.run(agent, state)).final_output


@program
async def guardrail_asks_an_agent_with_structured_output(world):
    class Verdict(BaseModel):
        off_topic: bool

    judge = Agent("judge", output_type=Verdict, model=model(world, '{"off_topic": true}'))

    @input_guardrail(run_in_parallel=False)
    async def on_topic(context, agent, text):
        verdict = (await Runner.run(judge, text)).final_output
        return GuardrailFunctionOutput(verdict, tripwire_triggered=verdict.off_topic)

    try:
        await Runner.run(Agent("a", input_guardrails=[on_topic], model=model(world, "42")), "Sums")
    except InputGuardrailTripwireTriggered as error:
        return repr(error.guardrail_result.output.output_info)


@program(at_once=2)
async def mcp_server_is_opened_by_the_workflow(world):
    class Clock(MCPServer):
        name = "clock"
        list_prompts = get_prompt = None
        is_connected = False

        async def connect(self):
            world.work.append("connect")
            self.is_connected = True

        async def cleanup(self):
            self.is_connected = False

        async def list_tools(self, run_context=None, agent=None):
            assert self.is_connected
            return [mcp.Tool(name="tick", inputSchema={"type": "object", "properties": {}})]

        async def call_tool(self, tool_name, arguments, meta=None):
            world.work.append(tool_name)
            return mcp.CallToolResult(content=[mcp.TextContent(type="text", text="noon")])

    clock = Clock()
    await clock.connect()
    try:
        agent = Agent("a", mcp_servers=[clock], model=model(world, calls(("tick", {})), "{last}"))
        return (await Runner.run(agent, "Time?")).final_output
    finally:
        await clock.cleanup()


@program(at_once=2)
async def calls_that_are_alike_each_keep_their_new_id(world):
    tools = [function_tool(tickets.tool_of(world), strict_mode=False)]
    agent = Agent("a", tools=tools, model=model(world, tickets.TWO_ALIKE, "{last}"))
    return (await Runner.run(agent, "Two tickets")).final_output


@pytest.mark.parametrize("function", programs_in(globals()), ids=lambda each: each.__name__)
def test_program_does_the_same_with_kortecx(function, tmp_path, monkeypatch):
    monkeypatch.setattr(carrying, "TURN_S", 60)  # However busy the machine is, threads take turns.
    instrument()
    check(function, tmp_path)
