"""Several runs on one LangGraph thread. None may write over what another has added."""

import contextlib
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

import kortecx
from kortecx.errors import Conflict
from kortecx.integrations.langgraph import KortecxSaver, instrument

THREAD = {"configurable": {"thread_id": "t-1"}}


@pytest.fixture(params=["memory", "sqlite", "kortecx"])
def saver(request, disk, tmp_path):
    instrument()
    if request.param != "sqlite":
        yield InMemorySaver() if request.param == "memory" else KortecxSaver(disk)
        return
    with contextlib.closing(sqlite3.connect(tmp_path / "t.db", check_same_thread=False)) as db:
        yield SqliteSaver(db)


def echoing(saver, meanwhile=lambda: None):
    def echo(state):
        text = state["messages"][-1].text
        if text.endswith("?"):
            interrupt(text)
        meanwhile()
        return {"messages": [("ai", text.upper())]}

    return StateGraph(MessagesState).add_node(echo).add_edge(START, "echo").compile(saver)


def chat_on(graph):
    @kortecx.workflow(name="chat")
    def chat(texts: list[str]) -> None:
        for text in texts:
            graph.invoke({"messages": [text]}, THREAD)

    return chat


def said_in(graph):
    return [message.text for message in graph.get_state(THREAD).values["messages"]]


def answered(store, run):
    store.approve(store.journal.pending("approval", run_id=run.id)[0].approval_id, answer="yes")
    return store.resume(run.id)


def test_run_that_another_overtook_is_refused_and_writes_nothing(disk, saver):
    graph = echoing(saver)
    chat = chat_on(graph)
    slow = disk.run(chat, {"texts": ["a", "b?"]})
    quick = disk.run(chat, {"texts": ["c"]})
    slow = answered(disk, slow)
    assert said_in(graph) == ["a", "A", "c", "C"]
    assert (slow.status, slow.state.ended.error_type) == ("failed", "Conflict")
    assert f"Run {quick.id[:8]} wrote to the thread t-1" in disk.load(slow.state.ended.error)
    assert disk.replay(slow.id).status == "failed"


@pytest.mark.parametrize("verb", ["invoke", "update_state"])
def test_run_does_not_write_over_what_was_added_outside_a_workflow(disk, saver, verb):
    graph = echoing(saver)
    run = disk.run(chat_on(graph), {"texts": ["a", "b?"]})
    if verb == "invoke":
        graph.invoke({"messages": ["c"]}, THREAD)
    else:
        graph.update_state(THREAD, {"messages": ["c", "C"]})
    assert answered(disk, run).state.ended.error_type == "Conflict"
    assert said_in(graph) == ["a", "A", "c", "C"]


def test_run_does_not_bring_back_a_thread_that_was_deleted_meanwhile(disk, saver):
    echoing(saver).invoke({"messages": ["private"]}, THREAD)
    graph = echoing(saver, meanwhile=lambda: saver.delete_thread("t-1"))
    run = disk.run(chat_on(graph), {"texts": ["a"]})
    assert "was deleted after this run had read it" in disk.load(run.state.ended.error)
    assert graph.get_state(THREAD).values == {}


def test_workflow_that_catches_the_conflict_goes_on_from_the_threads_new_state(disk, saver):
    graph = echoing(saver)

    @kortecx.workflow
    def patient() -> int:
        graph.get_state(THREAD)
        kortecx.ask("Ready?")
        with contextlib.suppress(Conflict):
            return len(graph.invoke({"messages": ["a"]}, THREAD)["messages"])
        return len(graph.invoke({"messages": ["a"]}, THREAD)["messages"])

    run = disk.run(patient)
    disk.run(chat_on(graph), {"texts": ["b"]})
    assert answered(disk, run).result() == disk.replay(run.id).result() == 4
    assert said_in(graph) == ["b", "B", "a", "A"]


def test_of_runs_that_end_at_one_moment_one_is_saved(disk, saver):
    graph = echoing(saver, threading.Barrier(4, timeout=60).wait)
    chat = chat_on(graph)
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda text: disk.run(chat, {"texts": [text]}), "abcd"))
    (saved,) = (text for text, run in zip("abcd", runs, strict=True) if run.status == "finished")
    assert said_in(graph) == [saved, saved.upper()]
    assert [run.state.ended.error_type for run in runs].count("Conflict") == 3


def test_runs_of_one_session_take_turns_on_a_thread(disk, saver):
    graph = echoing(saver)
    chat = chat_on(graph)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: disk.run(chat, {"texts": [text]}, session="t-1"), "abcd"))
    assert sorted(said_in(graph)) == list("ABCDabcd")


@pytest.mark.parametrize(("puts", "status"), [(0, "failed"), (3, "finished")])
def test_run_that_was_stopped_in_its_save_and_overtaken(disk, saver, monkeypatch, puts, status):
    """Three checkpoints are the whole turn, and then the other run has gone on from it."""
    graph = echoing(saver)
    chat = chat_on(graph)
    put = saver.put
    made = []

    def put_until_ctrl_c(*arguments):
        if len(made) < puts:
            made.append(put(*arguments))
        if len(made) == puts:
            raise KeyboardInterrupt
        return made[-1]

    monkeypatch.setattr(saver, "put", put_until_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        disk.run(chat, {"texts": ["a"]}, key="first")
    monkeypatch.undo()
    disk.run(chat, {"texts": ["b"]})
    assert disk.run(chat, {"texts": ["a"]}, key="first").status == status
    assert said_in(graph) == (["a", "A", "b", "B"] if puts else ["b", "B"])


def test_rerun_that_fires_puts_its_turn_in_place_of_its_sources(disk, saver):
    graph = echoing(saver)
    run = disk.run(chat_on(graph), {"texts": ["a"]})
    assert disk.rerun(run.id, {"texts": ["b"]}, effects="fire").status == "finished"
    assert said_in(graph) == ["b", "B"]
