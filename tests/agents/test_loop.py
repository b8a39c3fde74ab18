import functools
import threading
from dataclasses import dataclass, field
from typing import Literal
from uuid import uuid4

import anyio
import pydantic
import pytest

import kortecx
from kortecx import KxClient
from kortecx.agents import DeadLettered, Reply, ToolCall, areact, react
from kortecx.errors import InvalidInput, WorkflowError
from tests.support.scripted import call, scripted


def add(a: int, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


def run_loop(store, model, tools=(add,), **options):
    @kortecx.workflow
    def loop():
        return react(model, "go", tools, **options).messages

    return store.run(loop)


def branches(store, run):
    turns = KxClient(store).react.list(run.id).turns
    return [(turn.branch, *turn.tools) for turn in sorted(turns, key=lambda turn: turn.turn)]


def observations(run):
    return [message["content"] for message in run.result() if message["role"] == "tool"]


def test_a_tools_result_goes_back_to_the_model_under_the_calls_id(store):
    first = Reply("Adding.", [ToolCall("add", '{"a": 2, "b": 3}', id="x1")])
    run = run_loop(store, scripted(first, "five"))
    function = {"name": "add", "arguments": '{"a": 2, "b": 3}'}
    assert run.result() == [
        {"role": "user", "content": "go"},
        {
            "role": "assistant",
            "content": "Adding.",
            "tool_calls": [{"id": "x1", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "x1", "content": "5"},
        {"role": "assistant", "content": "five"},
    ]
    assert branches(store, run) == [("tool", "add"), ("answer",)]
    score = KxClient(store).eval.score_run(run.id)
    assert (score.turn_budget_used_per_mille, score.tool_budget_used_per_mille) == (200, 50)


def test_a_turn_is_pending_while_the_model_thinks(store):
    def model(messages, tools):
        return str(branches(store, store.get(kortecx.current().run_id)))

    assert run_loop(store, model).result()[-1]["content"] == "[('pending',)]"


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("subtract", {}, "There is no tool 'subtract'. The tools are: add."),
        ("x" * 5000 + "\x00", {}, "There is no tool"),
        ("add", '{"a": ', "not valid JSON"),
        ("add", "[" * 100_000, "not valid JSON"),
        ("add", [1, 2], "must be an object"),
        ("add", {"b": 1}, "needs the argument a"),
        ("add", {"a": 1, "c": 1}, "no argument 'c'"),
        ("add", {"a": "1"}, "argument a"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_one_bad_call_refuses_the_turn_and_tells_the_model_why(store, name, arguments, told):
    reply = Reply(calls=[ToolCall("add", {"a": 1}), ToolCall(name, arguments)])
    run = run_loop(store, scripted(reply, "sorry"))
    assert [told in text for text in observations(run)] == [True, True]
    assert [branch[0] for branch in branches(store, run)] == ["rejected", "answer"]
    assert {step.name for step in run.state.steps.values()} == {"think"}


@pytest.mark.parametrize("empty", [None, "", " \n", Reply()])
def test_an_empty_reply_is_not_an_answer(store, empty):
    run = run_loop(store, scripted(empty, "here"))
    assert branches(store, run) == [("rejected",), ("answer",)]
    assert "empty" in run.result()[2]["content"]


def test_a_failing_tool_is_an_observation_and_raises_no_alert(store):
    def divide(a: int) -> float:
        return 1 / a

    run = run_loop(store, scripted(call("divide", a=0), "cannot"), [divide])
    assert observations(run) == ["Failed: ZeroDivisionError: division by zero"]
    assert KxClient(store).alerts.list().alerts == []


def test_calls_past_the_cap_do_not_fire(store):
    two = Reply(calls=[ToolCall("add", {"a": 1}), ToolCall("add", {"a": 2})])
    run = run_loop(store, scripted(two, two, call("add", a=3), two, "done"), max_tool_calls=3)
    assert " ".join(b[0] for b in branches(store, run)) == "tool rejected tool rejected answer"
    assert sum(step.name == "add" for step in run.state.steps.values()) == 3


def test_the_last_turn_without_an_answer_is_a_dead_letter_and_an_alert(store):
    run = run_loop(store, lambda messages, tools: call("add", a=1), max_turns=2)
    assert branches(store, run) == [("tool", "add"), ("dead_lettered", "add")]
    [alert] = KxClient(store).alerts.list().alerts
    last = KxClient(store).react.list(run.id).turns[0]
    assert (alert.reason_class, alert.mote_id) == ("dead_letter", last.turn_mote_id)


def test_a_workflow_may_catch_the_dead_letter(store):
    @kortecx.workflow
    def loop():
        try:
            react(scripted(call("add", a=1)), "go", [add], max_turns=1)
        except DeadLettered as error:
            return len(error.messages)

    assert store.run(loop).result() == 2


def test_a_model_that_is_a_step_keeps_its_retries_and_then_dead_letters(store):
    @kortecx.step(name="ask_model", retries=2, backoff_s=0)
    def model(messages, tools):
        raise ConnectionError("down")

    run = run_loop(store, model)
    [step] = run.state.steps.values()
    assert (run.status, step.name, step.proposed.attempt) == ("failed", "ask_model", 3)
    assert branches(store, run) == [("dead_lettered",)]


def test_a_reply_of_the_wrong_shape_says_what_is_wanted(store):
    with pytest.raises(kortecx.RunNotFinished, match="must return text, or a Reply"):
        run_loop(store, scripted({"content": "hi"})).result()


@pytest.mark.parametrize("approved", [True, False])
def test_an_effect_waits_for_its_approval(store, tmp_path, approved):
    @kortecx.step(effect=True, approval=lambda amount: amount > 5)
    def refund(amount: int) -> str:
        (tmp_path / "refunded").write_text(str(amount))
        return "sent"

    run = run_loop(store, scripted(call("refund", amount=10), "done"), [refund])
    assert (run.status, (tmp_path / "refunded").exists()) == ("paused", False)
    [asked] = KxClient(store).approvals.list().approvals
    (store.approve if approved else store.reject)(asked.approval_id, by="ops", comment="checked")
    run = store.resume(run.id)
    assert (tmp_path / "refunded").exists() == approved
    assert branches(store, run) == [("tool" if approved else "rejected", "refund"), ("answer",)]
    assert ("sent" if approved else "checked") in observations(run)[0]
    assert store.replay(run.id).result() == run.result()


def test_bound_arguments_are_hidden_from_the_model_and_from_the_record(store):
    @kortecx.step(ignore="token")
    def fetch(token: str, user: str, page: int) -> str:
        return f"{len(token)} {user} {page}"

    class Shop:
        lock = threading.Lock()

        def price(self, item: str) -> int:
            return len(item)

        @kortecx.step(ignore="self")
        def stock(self) -> int:
            return 7

    tools = [functools.partial(fetch, "s3cret-token", user="ann"), Shop().price, Shop().stock]
    replies = call("fetch", page=1, user="bob"), call("fetch", page=1), call("price", item="tea")
    run = run_loop(store, scripted(*replies, call("stock"), "done"), tools)
    refused, *results = observations(run)
    assert ("no argument 'user'" in refused, results) == (True, ["12 ann 1", "3", "7"])
    assert b"s3cret-token" not in KxClient(store).runs.export(run.id)
    used = [row.tool_id for row in KxClient(store).telemetry.list().rows if row.tool_id]
    assert sorted(name.rpartition(".")[2] for name in used) == ["fetch", "price", "stock"]


@dataclass
class Place:
    city: str


class Party(pydantic.BaseModel):
    size: int


def book(where: Place, party: Party, meal: Literal["lunch", "dinner"] = "lunch") -> Place:
    """Book a table."""
    return Place(f"{where.city} for {party.size}")


def test_tools_are_described_by_their_annotations_and_get_typed_arguments(store):
    def model(messages, tools):
        if len(messages) > 1:
            return "booked"
        [spec] = [tool["function"] for tool in tools]
        schema = spec["parameters"]
        assert (spec["name"], spec["description"]) == ("book", "Book a table.")
        assert schema["required"] == ["where", "party"]
        assert sorted(schema["properties"]["meal"]["enum"]) == ["dinner", "lunch"]
        assert schema["properties"]["party"]["properties"]["size"]["type"] == "integer"
        assert schema["$defs"]["Place"]["properties"] == {"city": {"type": "string"}}
        return call("book", where={"city": "Oslo"}, party={"size": 2})

    assert observations(run_loop(store, model, [book])) == ['{"city": "Oslo for 2"}']


def test_an_agent_is_a_tool_whose_loop_is_a_chain_of_its_own(store):
    @kortecx.agent
    def helper(message: str) -> str:
        return react(scripted(call("add", a=4), "four"), message, [add]).answer

    run = run_loop(store, scripted(call("helper", message="sum"), "done"), [helper])
    assert observations(run) == ["four"]
    turns = KxClient(store).react.list(run.id).turns
    assert (len(turns), len({turn.chain for turn in turns})) == (4, 2)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_an_async_loop_takes_sync_tools_off_the_event_loop(store, backend):
    async def model(messages, tools):
        await anyio.sleep(0)
        return scripted(call("here"), call("there"), "done")(messages, tools)

    async def here() -> int:
        return threading.get_ident()

    def there() -> int:
        return threading.get_ident()

    @kortecx.workflow
    async def loop():
        return (await areact(model, "go", [here, there])).messages

    run = anyio.run(store.arun, loop, backend=backend)
    assert [int(text) == threading.get_ident() for text in observations(run)] == [True, False]
    assert branches(store, run_loop(store, model, [here, there])) == branches(store, run)


def test_outside_a_run_the_loop_works_but_fires_no_effect():
    outcome = react(scripted(call("add", a=1), "one"), "go", [add])
    assert (outcome.answer, outcome.turns, outcome.tool_calls) == ("one", 2, 1)
    assert anyio.run(areact, scripted(call("add", a=1), "one"), "go", [add]) == outcome
    with pytest.raises(WorkflowError, match="outside a run"):
        react(scripted(call("add", a=1)), "go", [kortecx.step(add, effect=True)])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"max_turns": 0}, "max_turns"),
        ({"max_tool_calls": 1.5}, "max_tool_calls"),
        ({"tools": [add, add]}, "name of its own"),
        ({"tools": [lambda: 1]}, "name of its own"),
        ({"tools": ["add"]}, "A tool is a function"),
        ({"tools": [kortecx.step(add, ignore="a")]}, "functools.partial"),
        ({"prompt": ["hello"]}, "The prompt is"),
        ({"model": "gpt"}, "The model is a function"),
    ],
)
def test_a_loop_that_cannot_work_is_refused_before_the_model_is_called(options, said):
    with pytest.raises(InvalidInput, match=said):
        react(**{"model": scripted(), "prompt": "go"} | options)


def described_anew(a: int, b: int = 0) -> int:
    """Sum two numbers."""
    return a + b


def rewritten(a: int, b: int = 0) -> int:
    """Add two numbers."""
    return b + a


@pytest.mark.parametrize(
    ("answer", "tool", "executed"),
    [
        ("one", add, []),
        ("uno", add, ["think", "think"]),
        ("one", rewritten, ["add"]),
        ("one", described_anew, ["think", "add", "think"]),
    ],
)
def test_a_rerun_executes_only_the_model_or_tool_that_changed(store, answer, tool, executed):
    def app(answer, tool):
        @kortecx.workflow
        def loop():
            model = scripted(call("add", a=1), answer)
            return react(model, "go", [kortecx.step(tool, name="add")]).answer

        return loop

    source = store.run(app("one", add))
    with kortecx.open(store.location, app=app(answer, tool)) as changed:
        run = changed.rerun(source.id)
    ran = [s.name for s in run.state.steps.values() if not s.reused_from and run.id != source.id]
    assert (run.result(), ran, run.executed) == (answer, executed, len(executed))


def test_turns_reused_under_another_parent_leave_none_pending(store):
    @kortecx.step
    def outer(label: str) -> str:
        return react(scripted(call("add", a=1), "one"), "go", [add]).answer

    @kortecx.workflow
    def loop(label: str):
        return outer(label)

    run = store.rerun(store.run(loop, {"label": "a"}).id, {"label": "b"})
    assert (run.executed, branches(store, run)) == (0, [("tool", "add"), ("answer",)])


def test_approved_tool_gets_the_new_id_that_the_person_saw(store):
    @dataclass
    class Booking:
        seats: int
        number: str = field(default_factory=lambda: uuid4().hex)

    @kortecx.step(effect=True, approval=True)
    def book(booking: Booking) -> str:
        return booking.number

    run = run_loop(store, scripted(call("book", booking={"seats": 2}), "done"), [book])
    (step,) = (step for step in run.state.steps.values() if step.request)
    store.approve(step.request.approval_id)
    run = store.resume(run.id)
    assert observations(run) == [store.load(step.proposed.input)["booking"]["number"]]
    assert store.replay(run.id).result() == run.result()
