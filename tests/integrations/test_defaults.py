"""What validation fills in, such as an id, is the same in each pass, in every framework."""

import dataclasses
import enum
import itertools
import json
import os
import uuid
from typing import Annotated

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain_core.messages import AIMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt
from pydantic import AfterValidator, BaseModel, Field, SecretStr, model_validator
from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.function import FunctionModel

import kortecx
from kortecx.integrations import langgraph, openai_agents
from kortecx.integrations.pydantic_ai import KortecxDurability
from kortecx.runtime.extending import active_execution
from tests.support.written import files_with

CURRENCY = "EUR"


def new_id():
    return uuid.uuid4().hex


def on_pydantic_ai(tool, arguments, *capabilities):
    def reply(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart(tool.__name__, arguments)])
        return ModelResponse([TextPart(str(messages[-1].parts[0].content))])

    capabilities = [*capabilities, KortecxDurability()]
    agent = pydantic_ai.Agent(FunctionModel(reply), tools=[tool], capabilities=capabilities)
    return agent.run_sync("Go").output


def on_openai_agents(tool, arguments):
    openai_agents.instrument()
    script = [[function_call(tool.__name__, arguments, call_id="1")], [assistant_message("Done")]]
    if active_execution().resumed:
        script.pop(0)  # That turn is served.
    tools = [agents.function_tool(tool, strict_mode=False)]
    agent = agents.Agent("agent", tools=tools, model=ScriptedModel(script))
    return agents.Runner.run_sync(agent, "Go").new_items[1].output


def on_langgraph(tool, arguments):
    langgraph.instrument()
    asking = AIMessage("", tool_calls=[{"name": tool.__name__, "args": arguments, "id": "1"}])
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([tool])).add_edge(START, "tools")
    return graph.compile().invoke({"messages": [asking]})["messages"][-1].content


on_each = pytest.mark.parametrize("calling", [on_pydantic_ai, on_openai_agents, on_langgraph])


def start(store, body):
    return store.run(kortecx.workflow(lambda: body(), name="trip"))


def approved_once(store, run):
    """The run, which must need no more than that, and must replay."""
    (waiting,) = store.journal.pending("approval", run_id=run.id)
    is_question = run.state.paused.reason == "question"
    store.approve(waiting.approval_id, answer="yes" if is_question else None)
    run = store.resume(run.id)
    assert run.status == "finished"
    assert store.replay(run.id).result() == run.result()
    return run


def asked_about(store, run):
    (step,) = (step for step in run.state.steps.values() if step.request)
    return json.dumps(store.load(step.proposed.input), default=str)


class Coach(enum.Enum):
    FRONT = "front"
    BACK = "back"


@dataclasses.dataclass(frozen=True)
class Seat:
    row: int
    ticket: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


coaches = itertools.cycle(Coach)


class Booking(BaseModel):
    seats: list[Seat]
    number: str = Field(default_factory=new_id)
    coach: Coach = Field(default_factory=lambda: next(coaches))
    reference: str | None = None

    @model_validator(mode="after")
    def referenced(self):
        self.reference = self.reference or new_id()
        return self


@on_each
def test_approved_tool_fires_with_the_defaults_that_the_person_saw(disk, calling):
    booked = []

    @kortecx.step(effect=True, approval=True)
    def book(booking: Booking, token: Annotated[str, Field(default_factory=new_id)]) -> str:
        """Book it."""
        booked.extend([booking.number, booking.reference, booking.coach.value, token])
        booked.extend(str(seat.ticket) for seat in booking.seats)
        return "booked"

    arguments = {"booking": {"seats": [{"row": 1}, {"row": 2}]}}
    run = start(disk, lambda: calling(book, arguments))
    shown = asked_about(disk, run)
    assert approved_once(disk, run).result() == "booked"
    assert len(set(booked)) == len(booked) == 6
    assert all(value in shown for value in booked)


@on_each
def test_tool_may_ask_about_a_default(disk, calling):
    def book(booking: Booking, window: bool) -> str:
        """Book it."""
        kortecx.ask(f"Book {booking.number}?")
        return booking.number

    run = start(disk, lambda: calling(book, {"booking": {"seats": []}, "window": True}))
    assert approved_once(disk, run).result() in asked_about(disk, run)


@on_each
def test_rerun_gets_the_default_that_todays_code_makes(disk, calling, monkeypatch):
    def quote(currency: Annotated[str, Field(default_factory=lambda: CURRENCY)]) -> str:
        """The price."""
        return kortecx.step(lambda currency: f"5 {currency}", name="price")(currency)

    run = start(disk, lambda: calling(quote, {}))
    assert run.result() == "5 EUR"
    monkeypatch.setitem(globals(), "CURRENCY", "NOK")
    assert disk.rerun(run.id).result() == "5 NOK"


@on_each
def test_rerun_asks_before_it_fires_an_effect_with_a_new_id(disk, calling):
    booked = []

    @kortecx.step(effect=True)
    def book(number: Annotated[str, Field(default_factory=new_id)]) -> str:
        """Book it."""
        booked.append(number)
        return "booked"

    rerun = disk.rerun(start(disk, lambda: calling(book, {})).id)
    assert (rerun.state.paused.reason, len(booked)) == ("approval", 1)


@on_each
def test_default_that_is_a_credential_is_not_stored(disk, calling, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_LEDGER", "opens the ledger")

    def look(
        api_key: Annotated[str, Field(default_factory=lambda: "k-31415926")],
        ledger: Annotated[str, Field(default_factory=lambda: "opens the ledger")],
    ) -> str:
        """Look."""
        return f"{len(api_key + ledger)} characters"

    assert start(disk, lambda: calling(look, {})).result() == "26 characters"
    assert not files_with("k-31415926", tmp_path / "store")
    assert not files_with("opens the ledger", tmp_path / "store")


@on_each
def test_default_that_is_written_out_is_no_step(disk, calling):
    class Query(BaseModel):
        text: str = Field("", alias="q")
        limit: int = 10
        tags: list[str] = Field(default_factory=list)

    def search(query: Query, page: int = 1) -> str:
        """Search."""
        return f"{query.text} {query.limit} {page}"

    run = start(disk, lambda: calling(search, {"query": {"q": "tea"}}))
    assert run.result() == "tea 10 1"
    assert "defaults" not in [step.name for step in run.state.steps.values()]


def at_first(seats: int) -> str:
    """Book it."""
    return "booked" if kortecx.current().name == "book" else reserve(seats)


def with_an_option(seats: int, window: bool = False) -> str:
    """Book it."""
    return "booked again"


def with_a_field(seats: int, window: bool = Field(False, description="By the window")) -> str:
    """Book it."""
    return "booked again"


@kortecx.step(effect=True)
def reserve(seats: int) -> str:
    return "booked"


def with_a_new_id(seats: int, number: Annotated[str, Field(default_factory=new_id)]) -> str:
    """Book it."""
    return reserve(seats)


@on_each
@pytest.mark.parametrize(
    ("edited", "options"),
    [
        (with_an_option, {"effect": True}),
        (with_an_option, {}),
        (with_a_field, {"effect": True}),
        (with_a_new_id, None),
    ],
    ids=["effect", "step", "field", "new id"],
)
def test_run_resumes_and_replays_after_a_tool_gains_a_parameter(disk, calling, edited, options):
    def as_tool(function):
        function.__name__ = function.__qualname__ = "book"
        return function if options is None else kortecx.step(name="book", **options)(function)

    tool = as_tool(at_first)
    run = start(disk, lambda: [calling(tool, {"seats": 2}), kortecx.ask("Tell them?")])
    tool = as_tool(edited)
    assert approved_once(disk, run).result() == ["booked", "yes"]


class SigningIn(AbstractCapability):
    async def before_tool_validate(self, ctx, *, call, tool_def, args):
        return args | {"pin": "p-27182818"}


class SigningInLate(AbstractCapability):
    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        return args | {"pin": SecretStr("p-27182818"), "seats": 3}


@pytest.mark.parametrize("hook", [AbstractCapability, SigningIn, SigningInLate])
def test_tool_with_a_secret_and_a_new_id_executes_once(disk, tmp_path, hook):
    numbers = []

    def book(seats: int, pin: SecretStr, number: Annotated[str, Field(default_factory=new_id)]):
        numbers.append(number)
        return number

    def trip():
        number = on_pydantic_ai(book, {"seats": 2, "pin": "the model's"}, hook())
        kortecx.ask("Tell them?")
        return number

    assert [approved_once(disk, start(disk, trip)).result()] == numbers
    assert not files_with("p-27182818", tmp_path / "store")


def test_parameter_added_to_a_tool_with_a_secret_does_not_repeat_it(disk):
    def book(seats: int, pin: SecretStr) -> str:
        return "booked"

    def trip():
        return [on_pydantic_ai(book, {"seats": 2}, SigningIn()), kortecx.ask("Tell them?")]

    run = start(disk, trip)

    def book(seats: int, pin: SecretStr, window: bool = False) -> str:  # noqa: F811
        return "booked again"

    assert approved_once(disk, run).result() == ["booked", "yes"]


@pytest.mark.parametrize(
    ("annotation", "written"),
    [
        (float, 10),
        (float, "10.50"),
        (bool, "true"),
        (Annotated[str, AfterValidator(str.upper)], "eur"),
        (dict[str, list[float]], {"fees": [1, 2]}),
    ],
)
def test_argument_beside_a_secret_is_recorded_though_validation_coerces_it(
    disk, tmp_path, annotation, written
):
    def pay(amount: annotation, pin: SecretStr) -> str:
        return "paid"

    run = start(disk, lambda: on_pydantic_ai(pay, {"amount": written}, SigningIn()))
    (call,) = (step for step in run.state.steps.values() if step.name.endswith(".pay"))
    assert disk.load(call.proposed.input)["arguments"] == {"amount": written, "pin": "[redacted]"}
    assert not files_with("p-27182818", tmp_path / "store")


def test_default_from_the_environment_does_not_tie_a_node_to_all_of_it(disk, monkeypatch):
    langgraph.instrument()
    monkeypatch.setenv("SHOP_REGION", "north-27182818")

    class Query(BaseModel):
        region: str = Field(default_factory=lambda: os.environ["SHOP_REGION"])

    @langchain_tool(args_schema=Query)
    def stock(region: str) -> str:
        """Count it."""
        return "plenty"

    def count(state):
        return {"messages": [stock.invoke({})]}

    graph = StateGraph(MessagesState).add_node(count).add_edge(START, "count").compile()
    run = start(disk, lambda: graph.invoke({"messages": []})["messages"][-1].text)
    monkeypatch.setenv("UNRELATED", "1")
    assert disk.rerun(run.id).id == run.id  # Nothing differs.
    monkeypatch.setenv("SHOP_REGION", "south")
    assert disk.rerun(run.id).id != run.id


def output_of_pydantic_ai():
    model = FunctionModel(lambda *_: ModelResponse([ToolCallPart("final_result", '{"seats": []}')]))
    agent = pydantic_ai.Agent(model, output_type=Booking, capabilities=[KortecxDurability()])
    return agent.run_sync("Go").output


def output_of_openai_agents():
    openai_agents.instrument()
    model = ScriptedModel([[assistant_message('{"seats": []}')]])
    schema = agents.AgentOutputSchema(Booking, strict_json_schema=False)
    agent = agents.Agent("agent", output_type=schema, model=model)
    return agents.Runner.run_sync(agent, "Go").final_output


@pytest.mark.parametrize("output", [output_of_pydantic_ai, output_of_openai_agents])
def test_agents_output_has_the_same_defaults_after_a_resume(disk, output):
    def trip():
        number = output().number
        kortecx.ask(f"Book {number}?")
        return number

    run = start(disk, trip)
    assert approved_once(disk, run).result() in asked_about(disk, run)


@dataclasses.dataclass
class Draft:
    text: str = ""
    number: str = dataclasses.field(default_factory=new_id)


class DraftModel(BaseModel):
    text: str = ""
    number: str = Field(default_factory=new_id)


@pytest.mark.parametrize("state_class", [Draft, DraftModel])
def test_graphs_state_has_the_same_defaults_after_a_resume(disk, state_class):
    drafts = []

    def draft(state):
        drafts.append(state.number)
        return {"text": state.number}

    def review(state):
        interrupt(f"Send {state.number}?")
        return {"text": f"{state.text} {state.number}"}

    langgraph.instrument()
    builder = StateGraph(state_class).add_sequence([draft, review])
    graph = builder.add_edge(START, "draft").compile()
    run = start(disk, lambda: graph.invoke({"text": "hi"})["text"])
    drafted, reviewed = approved_once(disk, run).result().split()
    assert drafts == [drafted]
    assert reviewed in asked_about(disk, run)
