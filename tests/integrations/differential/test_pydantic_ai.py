import asyncio
import enum
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass, field

import httpx2
import numpy
import pytest
from fastmcp import FastMCP
from pydantic import BaseModel, Field
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    FunctionToolset,
    ModelHTTPError,
    ModelRetry,
    RunContext,
    ToolReturn,
    ToolReturnPart,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai.exceptions import FallbackExceptionGroup
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from kortecx.integrations._keeping import carrying
from kortecx.integrations.pydantic_ai import KortecxDurability
from tests.integrations.differential import provider, tickets
from tests.integrations.differential.harness import check, program, programs_in
from tests.integrations.differential.provider import calls


def model(world, *script, name="m"):
    client = provider.client(world, **{name: script})
    return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client))


def agent_of(world, its_model, **options):
    return Agent(its_model, capabilities=[KortecxDurability()] * world.durable, **options)


class Cabin(enum.Enum):
    ECONOMY = "economy"
    FIRST = "first"


@dataclass
class Booking:
    code: str
    cabin: Cabin = Cabin.ECONOMY


@dataclass
class Trip:
    booking: Booking | None = None
    bookings: list[Booking] = field(default_factory=list)
    cart: list[str] = field(default_factory=list)
    visits: int = 0


@program
async def tools_hand_state_on_through_deps(world):
    script = calls(("find", {})), calls(("upgrade", {})), calls(("cancel", {})), "{last}"
    agent = agent_of(world, model(world, *script), deps_type=Trip)

    @agent.instructions
    def standing(ctx: RunContext[Trip]) -> str:
        return f"The booking is {ctx.deps.booking}."

    @agent.tool
    async def find(ctx: RunContext[Trip]) -> str:
        world.work.append("find")
        ctx.deps.booking = ctx.deps.bookings[1]
        return "found"

    @agent.tool
    def upgrade(ctx: RunContext[Trip]) -> str:
        ctx.deps.booking.cabin = Cabin.FIRST
        return "upgraded"

    @agent.tool
    @world.step(effect=True, approval=True, ignore="ctx")
    def cancel(ctx: RunContext[Trip]) -> str:
        world.effects.append(f"cancel {ctx.deps.booking}")
        return f"cancelled {ctx.deps.booking.code}"

    trip = Trip(bookings=[Booking("A0"), Booking("X1")])
    return [(await agent.run("Cancel my flight", deps=trip)).output, repr(trip)]


@program(at_once=3)
async def tools_in_threads_fill_one_cart(world):
    items = calls(*(("add", {"item": item}) for item in ("tea", "jam", "tea")))
    agent = agent_of(world, model(world, items, "Added."), deps_type=Trip)

    @agent.tool
    def add(ctx: RunContext[Trip], item: str) -> str:
        ctx.deps.cart.append(item)
        return f"added {item}"

    trip = Trip()
    await agent.run("Shop", deps=trip)
    return sorted(trip.cart)


@program(at_once=2)
async def later_call_finishes_first_and_both_count(world):
    both = calls(("visit", {"turns": 40}), ("visit", {"turns": 0}))
    agent = agent_of(world, model(world, both, "Visited."), deps_type=Trip)

    @agent.tool
    async def visit(ctx: RunContext[Trip], turns: int) -> str:
        for _ in range(turns):
            await asyncio.sleep(0)
        ctx.deps.visits += 1
        return "seen"

    trip = Trip()
    await agent.run("Go", deps=trip)
    return trip.visits


@program
async def step_inside_a_tool_changes_deps_before_an_approval(world):
    agent = agent_of(world, model(world, calls(("book", {})), "{last}"), deps_type=Trip)

    @world.step(ignore="trip")
    def reserve(trip: Trip) -> None:
        world.work.append("reserve")
        trip.cart.append("seat")

    @world.step(effect=True, approval=True)
    def pay(items: list[str]) -> str:
        world.effects.append(f"pay {items}")
        return "paid"

    @agent.tool
    async def book(ctx: RunContext[Trip]) -> str:
        ctx.deps.visits += 1
        reserve(ctx.deps)
        return pay(list(ctx.deps.cart))

    trip = Trip()
    return [(await agent.run("Book", deps=trip)).output, repr(trip)]


@program(at_once=2)
async def tool_that_waited_for_approval_finds_what_its_sibling_left(world):
    both = calls(("pay", {}), ("visit", {}))
    agent = agent_of(world, model(world, both, "Done."), deps_type=Trip)

    @world.step(effect=True, approval=True)
    async def charge() -> None:
        world.effects.append("charge")

    @agent.tool
    async def pay(ctx: RunContext[Trip]) -> str:
        await charge()
        ctx.deps.visits += 10
        return "paid"

    @agent.tool
    async def visit(ctx: RunContext[Trip]) -> str:
        ctx.deps.visits += 1
        return "seen"

    trip = Trip()
    await agent.run("Go", deps=trip)
    return trip.visits


@program
async def delegate_adds_to_the_shared_usage_and_meets_its_limit(world):
    writer = agent_of(world, model(world, "A joke."), name="writer")
    script = calls(("joke", {})), calls(("joke", {})), "{last}"
    editor = agent_of(world, model(world, *script), name="editor")

    @editor.tool
    async def joke(ctx: RunContext) -> str:
        return (await writer.run("Write", usage=ctx.usage)).output

    usage = (await editor.run("Two jokes")).usage
    with pytest.raises(UsageLimitExceeded):
        await editor.run("Two more", usage_limits=UsageLimits(request_limit=2))
    return [usage.requests, usage.input_tokens, usage.tool_calls]


class Citation(BaseModel):
    page_no: int = Field(alias="pageNo")
    note: str | None = None


@program(at_once=2)
async def results_keep_their_classes_aliases_and_metadata(world):
    both = calls(("cite", {}), ("tally", {}))
    agent = agent_of(world, model(world, both, "{last}"))

    @agent.tool_plain
    def cite():
        return ToolReturn([Citation(pageNo=3)], metadata={"scores": numpy.array([0.5, 0.25])})

    @agent.tool_plain
    def tally():
        return [Counter("aab"), OrderedDict(z=1, a=2), defaultdict(list, k=[Booking("B")])]

    result = await agent.run("Cite")
    parts = [part for message in result.all_messages() for part in message.parts]
    returned = [part for part in parts if isinstance(part, ToolReturnPart)]
    return [result.output, [repr((part.content, part.metadata)) for part in returned]]


class OutOfStock(Exception):
    def __init__(self, *, item):
        super().__init__(f"No {item} is left.")
        self.item = item


@program
async def model_retries_and_a_tools_own_error_is_caught(world):
    script = calls(("buy", {"item": "tee"})), calls(("buy", {"item": "tea"}))
    agent = agent_of(world, model(world, *script))

    @agent.tool_plain
    def buy(item: str) -> str:
        world.work.append(item)
        if item == "tee":
            raise ModelRetry("Did you mean tea?")
        raise OutOfStock(item=item)

    try:
        return (await agent.run("Buy")).output
    except OutOfStock as error:
        return [error.item, str(error)]


@program(at_once=2)
async def every_fallback_fails_and_says_when_to_come_back(world):
    def busy(_):
        return httpx2.Response(
            429, json={"error": {"message": "busy"}}, headers={"retry-after": "7"}
        )

    both = FallbackModel(model(world, busy, name="large"), model(world, busy, name="small"))
    try:
        return (await agent_of(world, both).run("Hello")).output
    except FallbackExceptionGroup as group:
        return [
            [isinstance(error, ModelHTTPError), error.retry_after, error.__cause__.status_code]
            for error in group.exceptions
        ]


@program
async def stream_arrives_in_the_same_pieces(world):
    agent = agent_of(world, model(world, calls(("weather", {})), "It is {last}"))

    @agent.tool_plain
    def weather() -> str:
        world.work.append("weather")
        return "mild"

    async with agent.run_stream("Weather?") as result:
        pieces = [text async for text in result.stream_text(delta=True, debounce_by=None)]
    return [pieces, result.usage.input_tokens, len(result.all_messages())]


@program
async def reader_leaves_a_stream_early(world):
    agent = agent_of(world, model(world, "A long story"))
    pieces = []
    async with agent.run_stream("Tell") as result:
        async for text in result.stream_text(delta=True, debounce_by=None):
            pieces.append(text)
            if len(pieces) == 3:
                break
    return [pieces, (await agent.run("Again")).output]


@program
def conversation_with_structured_output_and_a_model_given_at_run_time(world):
    agent = agent_of(world, None, output_type=[Citation, str], system_prompt="Be exact.")
    given = model(world, "Which page?", calls(("final_result", {"pageNo": 7})))
    first = agent.run_sync("Cite", model=given)
    second = agent.run_sync("Seven", model=given, message_history=first.all_messages())
    return repr(second.output)


@program
async def deferred_tool_is_approved_by_the_program(world):
    script = calls(("delete", {"path": "a.txt"})), "{last}"
    agent = agent_of(world, model(world, *script), output_type=[str, DeferredToolRequests])

    @agent.tool_plain(requires_approval=True)
    @world.step(effect=True)
    def delete(path: str) -> str:
        world.effects.append(path)
        return "deleted"

    first = await agent.run("Tidy up")
    results = first.output.build_results(approve_all=True)
    second = await agent.run(message_history=first.all_messages(), deferred_tool_results=results)
    return second.output


@program
async def toolsets_without_ids_come_at_run_time(world):
    script = calls(("double", {"n": 2})), calls(("halve", {"n": 8})), "{last}"
    agent = agent_of(world, model(world, *script), deps_type=int)

    def double(n: int) -> int:
        world.work.append("double")
        return 2 * n

    @agent.toolset
    def for_the_user(ctx: RunContext[int]):
        def halve(n: int) -> int:
            world.work.append("halve")
            return n // ctx.deps

        return FunctionToolset([halve])

    return (await agent.run("Sum", deps=2, toolsets=[FunctionToolset([double])])).output


@program
async def tool_enqueues_a_message(world):
    agent = agent_of(world, model(world, calls(("watch", {})), "{last}"))

    @agent.tool
    async def watch(ctx: RunContext) -> str:
        ctx.enqueue("The build is red.")
        return "watching"

    return (await agent.run("Watch")).output


@program
async def mcp_server_is_asked_once(world):
    server = FastMCP("clock")

    @server.tool
    def time_in(city: str) -> str:
        world.work.append(city)
        return f"noon in {city}"

    script = calls(("time_in", {"city": "Oslo"})), "{last}"
    agent = agent_of(world, model(world, *script), toolsets=[MCPToolset(server)])
    return (await agent.run("Time?")).output


@program(at_once=2)
async def one_agent_serves_two_customers_at_once(world):
    agent = agent_of(world, model(world, calls(("balance", {})), "{last}"), deps_type=str)

    @agent.instructions
    def name(ctx: RunContext[str]) -> str:
        return f"You serve {ctx.deps}."

    @agent.tool
    def balance(ctx: RunContext[str]) -> str:
        return f"{ctx.deps} has {len(ctx.deps)}"

    results = await asyncio.gather(*(agent.run("Balance?", deps=who) for who in ("Ann", "Bruno")))
    return [result.output for result in results]


@program(at_once=2)
async def calls_that_are_alike_each_keep_their_new_id(world):
    its_model = model(world, tickets.TWO_ALIKE, "{last}")
    agent = agent_of(world, its_model, tools=[tickets.tool_of(world)])
    return (await agent.run("Two tickets")).output


@pytest.mark.parametrize("function", programs_in(globals()), ids=lambda each: each.__name__)
def test_program_does_the_same_with_kortecx(function, tmp_path, monkeypatch):
    monkeypatch.setattr(carrying, "TURN_S", 60)  # However busy the machine is, threads take turns.
    check(function, tmp_path)
