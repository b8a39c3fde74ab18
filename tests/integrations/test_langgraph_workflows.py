"""A graph inside a workflow. The differential suite has its crashes and replays."""

import subprocess
import sys
import threading
from typing import TypedDict

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt

import kortecx
from kortecx.evals import run_suite
from kortecx.integrations.langgraph import KortecxSaver, instrument
from kortecx.storage.protocols import RunQuery
from tests.integrations.apps import on_langgraph as app
from tests.integrations.apps.on_langgraph import THREAD, said
from tests.support.processes import ROOT

STYLE = "plain"


class Text(TypedDict, total=False):
    topic: str
    notes: str
    essay: str
    client: object


@pytest.fixture(autouse=True)
def instrumented():
    instrument()


def sequence(state, *nodes, saver=None):
    builder = StateGraph(state).add_sequence(nodes)
    return builder.add_edge(START, nodes[0].__name__).compile(saver)


def names(run):
    return [step.name for step in run.state.steps.values()]


def test_rerun_executes_only_the_node_that_an_edit_reaches(disk, world, monkeypatch):
    def research(state):
        world.happen("research")
        return {"notes": f"notes on {state['topic']}"}

    def write(state):
        world.happen("write")
        return {"essay": f"{STYLE} {state['notes']}"}

    @kortecx.workflow
    def essay(topic: str):
        return sequence(Text, research, write).invoke({"topic": topic})["essay"]

    run = disk.run(essay, {"topic": "tea"})
    assert names(run) == ["research", "write"]
    assert disk.rerun(run.id).id == run.id
    monkeypatch.setitem(globals(), "STYLE", "florid")
    assert disk.rerun(run.id).result() == "florid notes on tea"
    assert world.happened() == ["research", "write", "write"]
    assert disk.rerun(run.id, {"topic": "jam"}).result() == "florid notes on jam"


def test_interrupt_is_an_approval_on_the_reply_that_the_person_saw(disk):
    model = GenericFakeChatModel(messages=iter([said("first draft"), said("second draft")]))

    def review(state):
        draft = model.invoke(state["messages"]).text
        return {"messages": [f"{draft}: {interrupt(f'Send {draft}?')}"]}

    @kortecx.workflow
    def mail():
        return sequence(MessagesState, review).invoke({"messages": ["Write"]})["messages"][-1].text

    run = disk.run(mail)
    (approval,) = kortecx.KxClient(disk).approvals.list().approvals
    assert "Send first draft?" in repr(approval)
    disk.approve(approval.approval_id, answer={"ok": True})
    run = disk.resume(run.id)
    assert run.result() == disk.replay(run.id).result() == "first draft: {'ok': True}"
    assert names(run) == ["review", "review.model", "ask"]
    assert (run.state.usage.calls, run.state.usage.cached_tokens) == (1, 128_955)


def test_thread_is_written_once_and_its_usage_counts_once(disk, world):
    @kortecx.workflow
    def chat(message: str):
        return len(app.graph(disk).invoke({"messages": [message]}, THREAD)["messages"])

    first = disk.run(chat, {"message": "hi"})
    assert names(first) == ["thread.read", "plan", "write", "check", "thread.save"]
    assert disk.run(chat, {"message": "more"}).result() == 8
    assert disk.replay(first.id).result() == disk.rerun(first.id, {"message": "ho"}).result() == 4
    assert len(app.graph(disk).get_state(THREAD).values["messages"]) == 8
    thread = disk.journal.runs(RunQuery(session="t-1"), 1)[0]
    assert (first.state.usage.calls, disk.state(thread.run_id).usage.calls) == (3, 0)


def test_graph_takes_turns_inside_and_outside_workflows(disk):
    def count(state):
        return {"messages": [str(len(state["messages"]))]}

    for saver in (InMemorySaver(), KortecxSaver(disk)):
        graph = sequence(MessagesState, count, saver=saver)

        def turn(graph=graph):
            return graph.invoke({"messages": ["hi"]}, THREAD)["messages"][-1].text

        assert [turn(), disk.run(kortecx.workflow(lambda: turn(), name="t")).result(), turn()] == [
            *("1", "3", "5")
        ]


def test_object_that_cannot_be_stored_may_be_handed_on_but_not_made(disk):
    lock = threading.Lock()

    def hand_on(state):
        return state | {"notes": "kept"}

    def connect(state):
        return {"client": threading.Lock()}

    def flow(node):
        return lambda: sequence(Text, node).invoke({"client": lock})["client"] is lock

    assert disk.run(kortecx.workflow(flow(hand_on), name="hands_on")).result() is True
    refused = disk.run(kortecx.workflow(flow(connect), name="connects"))
    assert "the result of connect['client'] is a lock" in disk.load(refused.state.ended.error)


def test_killed_workflow_goes_on_from_its_last_node_and_returns_its_state(disk, world, tmp_path):
    args = {"threads": str(tmp_path / "threads")}
    world.killed_at(
        "write",
        f"import kortecx, {app.__name__} as app\n"
        f"kortecx.open({disk.location!r}).run(app.turn, {args!r}, key='k')",
    )
    run = disk.run(app.turn, args, key="k")
    assert [message.text for message in run.result()["messages"]] == [
        "hi",
        "plan",
        "write",
        "check",
    ]
    assert disk.replay(run.id).result() == run.result()
    assert world.happened() == ["plan", "write", "write", "check"]
    with kortecx.open(args["threads"]) as threads:
        assert app.graph(threads).get_state(THREAD).values == run.result()


def test_run_is_a_case_of_a_suite_that_notices_an_edited_prompt(disk, tmp_path, monkeypatch):
    def reply(state):
        model = GenericFakeChatModel(messages=iter(["hello"]))
        return {"messages": [model.invoke([("system", STYLE), *state["messages"]])]}

    @kortecx.workflow(name="chat")
    def chat():
        return sequence(MessagesState, reply).invoke({"messages": ["hi"]})["messages"][-1].text

    suite = tmp_path / "suite"
    command = ["eval", "add", disk.run(chat).id, "--store", disk.location, "--suite", str(suite)]
    subprocess.run([sys.executable, "-m", "kortecx_cli", *command], check=True, cwd=ROOT)
    assert run_suite(suite, app=[chat]).cases[0].scores["task_success"] == 1000
    monkeypatch.setitem(globals(), "STYLE", "florid")
    (case,) = run_suite(suite, app=[chat]).cases
    assert case.scores["task_success"] == 0
    assert "florid" in "".join(case.remarks)


@pytest.mark.parametrize("value", ["sold out", 7, None, [], ["a", "b"], {"left": 0}])
def test_fork_gives_a_tools_value_to_the_model_as_the_tools_answer(disk, value):
    def answers(returned):
        def stock(item: str):
            """How many are left."""
            return returned

        asking = AIMessage("", tool_calls=[{"name": "stock", "args": {"item": "fig"}, "id": "c1"}])
        builder = StateGraph(MessagesState).add_node("tools", ToolNode([stock]))
        messages = builder.add_edge(START, "tools").compile().invoke({"messages": [asking]})
        return [[m.type, m.name, m.tool_call_id, m.content] for m in messages["messages"][1:]]

    run = disk.run(kortecx.workflow(lambda: answers("plenty"), name="shop"))
    fork = disk.rerun(run.id, results={"tools.stock": value})
    assert fork.result() == disk.replay(fork.id).result() == answers(value)
