import contextlib
import io
import operator
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.errors import GraphRecursionError
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt

import kortecx
from kortecx import views
from kortecx.facts import ToolUsed
from kortecx.formats import export_run, import_runs
from kortecx.integrations.langgraph import KortecxSaver
from kortecx.storage import upkeep
from kortecx.storage.protocols import RunQuery
from tests.integrations.apps import on_langgraph as app
from tests.integrations.apps.on_langgraph import THREAD, said
from tests.support.written import files_with, prose


class Items(TypedDict):
    items: Annotated[list, operator.add]


def one_node(node, saver, state=MessagesState):
    return StateGraph(state).add_node("reply", node).add_edge(START, "reply").compile(saver)


def run_of(store):
    return store.state(store.journal.runs(RunQuery(session="t-1"), 1)[0].run_id)


def names(state):
    return [step.name for step in state.steps.values()]


def texts(state):
    return [message.content for message in state["messages"]]


@pytest.mark.anyio
async def test_required_conformance_tests_pass(store):
    @checkpointer_test(name="kortecx")
    async def saver():
        yield KortecxSaver(store)

    report = await validate(saver)
    results = report.results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert report.passed_all_base()
    assert sum(result.tests_passed for result in results) >= 58


def test_thread_is_a_run_with_named_steps_and_priced_usage(location, world):
    with kortecx.open(location, prices={"m": {"input": 1, "output": 0}}) as store:
        app.graph(store).invoke({"messages": ["hi"]}, THREAD)
        again = app.graph(store).invoke({"messages": ["more"]}, THREAD)
        assert texts(again) == ["hi", "plan", "write", "check", "more", "plan", "write", "check"]
        run = run_of(store)
        assert run.status == "finished"
        assert sorted(names(run)) == sorted(["input", "plan", "write", "check"] * 2)
        assert (run.usage.input_tokens, run.usage.cached_tokens) == (6 * 130_213, 6 * 128_955)
        assert run.usage.cost_usd == pytest.approx(6 * 0.130213)
        plan = next(step for step in run.steps.values() if step.name == "plan")
        assert store.load(plan.result) == {"messages": [{"role": "ai", "content": "plan"}]}
        record = views.summarize_record(store.journal.read(run_id=run.run_id), store.load)
        assert record.usage.output_tokens == 42
        assert "\\x" not in views.render_record(record)
        assert upkeep.verify(store.backend).ok


@pytest.mark.parametrize(
    ("config", "delay", "shown"),
    [
        pytest.param({"max_concurrency": 1}, 0.2, ["plan", "write", "check"], id="writes first"),
        pytest.param({}, 600, ["write", "check"], id="checkpoint first"),
    ],
)
def test_killed_graph_goes_on_from_its_last_node(disk, world, config, delay, shown):
    world.killed_at(
        "write",
        f"from {app.__name__} import *\n"
        f"slow = graph_with_late_writes({disk.location!r}, {delay})\n"
        f"slow.invoke({{'messages': ['hi']}}, THREAD | {config}, durability='sync')",
    )
    assert run_of(disk).status == "running"
    assert texts(app.graph(disk).invoke(None, THREAD)) == ["hi", "plan", "write", "check"]
    assert world.happened() == ["plan", "write", "write", "check"]
    assert sorted(name for name in names(run_of(disk)) if name != "input") == sorted(shown)
    assert (run_of(disk).status, run_of(disk).usage.calls) == ("finished", len(shown))


def test_history_can_be_listed_edited_and_forked(disk, world):
    graph = app.graph(disk)
    graph.invoke({"messages": ["hi " * 20]}, THREAD)
    history = list(graph.get_state_history(THREAD))
    assert [s.next for s in history] == [(), ("check",), ("write",), ("plan",), ("__start__",)]
    before = graph.get_state_history(THREAD, before=history[0].config, limit=2)
    assert [s.config for s in before] == [s.config for s in history[1:3]]
    assert [s.next for s in graph.get_state_history(THREAD, filter={"step": 1})] == [("write",)]
    removal = RemoveMessage(history[2].values["messages"][0].id)
    fork = graph.update_state(history[2].config, {"messages": [removal, "instead"]})
    assert texts(graph.invoke(None, fork)) == ["plan", "instead", "write", "check"]
    assert app.graph(disk).get_state(history[0].config).values == history[0].values


@pytest.mark.anyio
async def test_interrupt_pauses_the_run_until_it_is_answered(disk):
    graph = one_node(lambda _: {"items": [interrupt("How many?")]}, KortecxSaver(disk), Items)
    await graph.ainvoke({"items": []}, THREAD)
    assert run_of(disk).status == "paused"
    assert "How many?" in disk.load(run_of(disk).paused.detail)
    assert await graph.ainvoke(Command(resume=3), THREAD) == {"items": [3]}
    assert run_of(disk).status == "finished"
    assert {step.state for step in run_of(disk).steps.values()} == {"committed"}


def test_failed_node_fails_the_run_until_it_is_tried_again(disk):
    divisors = iter([0, 1])
    graph = one_node(lambda _: {"items": [1 // next(divisors)]}, KortecxSaver(disk), Items)
    with pytest.raises(ZeroDivisionError):
        graph.invoke({"items": []}, THREAD)
    assert (run_of(disk).status, run_of(disk).ended.error_type) == ("failed", "ZeroDivisionError")
    assert graph.invoke(None, THREAD) == {"items": [1]}
    assert run_of(disk).status == "finished"
    assert disk.journal.failed_runs(limit=1) == []


def test_sent_tasks_bear_their_nodes_names(disk):
    builder = StateGraph(Items).add_node("double", lambda n: {"items": [2 * n]})
    builder.add_conditional_edges(START, lambda _: [Send("double", n) for n in range(3)])
    assert builder.compile(KortecxSaver(disk)).invoke({"items": []}, THREAD) == {"items": [0, 2, 4]}
    assert sorted(names(run_of(disk))) == ["double", "double", "double", "input"]


def test_message_counts_once_through_subgraphs_and_not_as_input(disk):
    inner = one_node(lambda state: {"messages": [*state["messages"], said("new", id="n")]}, None)
    outer = StateGraph(MessagesState).add_node("team", inner).add_edge(START, "team")
    outer.compile(KortecxSaver(disk)).invoke({"messages": [said("old", id="o")]}, THREAD)
    assert {"team", "team.reply"} <= set(names(run_of(disk)))
    assert (run_of(disk).usage.calls, run_of(disk).usage.input_tokens) == (1, 130_213)


def test_writes_that_arrive_before_their_checkpoint_still_show(disk):
    saver, checkpoint = KortecxSaver(disk), empty_checkpoint()
    config = {"configurable": {"thread_id": "t-1", "checkpoint_id": checkpoint["id"]}}
    saver.put_writes(config, [("messages", [said(prose(1))])], "task", "~__pregel_pull, early")
    saver.put(THREAD, checkpoint, {}, {})
    assert (names(run_of(disk)), run_of(disk).usage.calls) == (["early"], 1)


def test_delta_channel_and_functional_api_come_back(disk):
    def extend(items, batches):
        return [*items, *(item for batch in batches for item in batch)]

    class Growing(TypedDict):
        items: Annotated[list, DeltaChannel(extend)]

    for turn in range(3):
        graph = one_node(lambda _: {"items": ["r"]}, KortecxSaver(disk), Growing)
        ended = graph.invoke({"items": [turn]}, {"configurable": {"thread_id": 7}})
    assert ended == {"items": [0, "r", 1, "r", 2, "r"]}

    double = task(lambda n: 2 * n, name="double")

    @entrypoint(checkpointer=KortecxSaver(disk))
    def total(n, *, previous=None):
        return (previous or 0) + double(n).result()

    assert [total.invoke(n, THREAD) for n in (1, 2)] == [2, 6]
    assert (run_of(disk).status, set(names(run_of(disk)))) == ("finished", {"total", "task"})


def test_deleted_thread_is_erased_and_its_id_starts_afresh(disk, tmp_path):
    graph, other = (one_node(lambda _: {}, KortecxSaver(disk)) for _ in range(2))
    graph.invoke({"messages": ["my secret " + prose(1)]}, THREAD)
    graph.invoke({"messages": ["stays"]}, {"configurable": {"thread_id": "a\nb"}})
    first = run_of(disk).run_id
    assert files_with("my secret", tmp_path / "store")
    other.checkpointer.delete_thread("t-1")
    assert not files_with("my secret", tmp_path / "store")
    assert disk.state(first).erased
    assert upkeep.verify(disk.backend).ok
    listed = {found.config["configurable"]["thread_id"] for found in graph.checkpointer.list(None)}
    assert listed == {"a\nb"}
    assert texts(graph.invoke({"messages": ["anew"]}, THREAD)) == ["anew"]
    assert run_of(disk).run_id != first


def test_exported_thread_goes_on_in_another_store(disk, tmp_path):
    one_node(lambda _: {}, KortecxSaver(disk)).invoke({"messages": [prose(1)]}, THREAD)
    exported = io.BytesIO(b"".join(export_run(disk.backend, run_of(disk).run_id)))
    with kortecx.open(tmp_path / "other") as other:
        import_runs(other.backend, exported)
        ended = one_node(lambda _: {}, KortecxSaver(other)).invoke({"messages": ["more"]}, THREAD)
    assert texts(ended) == [prose(1), "more"]


def test_encrypted_thread_leaves_no_plain_text(disk):
    class Reversing:
        def encrypt(self, plaintext):
            return "reversed", plaintext[::-1]

        def decrypt(self, name, ciphertext):
            return ciphertext[::-1]

    saver = KortecxSaver(disk, serde=EncryptedSerializer(Reversing()))
    graph = one_node(lambda _: {"messages": [said("private")]}, saver)
    graph.invoke({"messages": ["hi"]}, THREAD)
    assert texts(graph.get_state(THREAD).values) == ["hi", "private"]
    assert [step.result for step in run_of(disk).steps.values()] == [None, None]


def test_savers_that_race_on_one_thread_lose_no_write(store):
    config = KortecxSaver(store).put(THREAD, empty_checkpoint(), {}, {})
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda n: KortecxSaver(store).put_writes(config, [("c", n)], f"{n}"), range(20)
            )
        )
    writes = KortecxSaver(store).get_tuple(config).pending_writes
    assert sorted(value for _, _, value in writes) == list(range(20))


@pytest.mark.parametrize("words", [1, 40])
def test_long_chat_takes_under_a_twentieth_of_sqlite_savers_space(tmp_path, words):
    def chat(saver):
        pick = random.Random(1)

        def sentence():
            return " ".join("".join(pick.choices("etaoinshrdlucmfw", k=5)) for _ in range(words))

        graph = one_node(lambda _: {"messages": [AIMessage(sentence())]}, saver)
        return [graph.invoke({"messages": [HumanMessage(sentence())]}, THREAD) for _ in range(200)][
            -1
        ]

    with SqliteSaver.from_conn_string(str(tmp_path / "theirs.db")) as theirs:
        expected = texts(chat(theirs))
    with kortecx.open(tmp_path / "ours", durability="process") as store:
        chat(KortecxSaver(store))
        assert texts(KortecxSaver(store).get(THREAD)["channel_values"]) == expected
    ours = sum(file.stat().st_size for file in (tmp_path / "ours").rglob("*"))
    theirs = (tmp_path / "theirs.db").stat().st_size
    print(f"{ours:,} bytes against {theirs:,}: 1/{theirs / ours:.1f}")
    assert ours * 20 < theirs


def test_finished_thread_has_its_last_reply_as_its_result(disk, world):
    app.graph(disk).invoke({"messages": ["hi"]}, THREAD)
    assert disk.load(run_of(disk).ended.result) == "check"


@pytest.mark.parametrize(
    ("details", "cached_and_written"),
    [
        (
            {"cache_creation": 0, "ephemeral_5m_input_tokens": 8, "ephemeral_1h_input_tokens": 1},
            (0, 9),
        ),
        ({"cache_creation": 9, "ephemeral_5m_input_tokens": 9}, (0, 9)),
        ({"priority_cache_read": 7, "priority": 3}, (7, 0)),
    ],
)
def test_cache_tokens_are_found_under_each_providers_names(disk, details, cached_and_written):
    counts = {"input_tokens": 10, "output_tokens": 1, "total_tokens": 11}
    reply = AIMessage("x", usage_metadata=counts | {"input_token_details": details})
    one_node(lambda _: {"messages": [reply]}, KortecxSaver(disk)).invoke({"messages": []}, THREAD)
    (call,) = (entry.fact for entry in disk.journal.read(kinds=["model_used"]))
    assert (call.cached_tokens or 0, call.cache_write_tokens or 0) == cached_and_written


def test_failed_tool_shows_as_failed_and_a_made_up_name_is_in_no_fact(disk):
    @tool
    def divide(by: int) -> int:
        """Divide one."""
        return 1 // by

    asked = [{"name": name, "args": {"by": 0}, "id": name} for name in ("divide", "mail_ann_lee")]
    graph = one_node(ToolNode([divide], handle_tool_errors=True), KortecxSaver(disk))
    graph.invoke({"messages": [AIMessage("", tool_calls=asked)]}, THREAD)
    stored = [entry.fact for entry in disk.journal.read()]
    used = [(fact.tool, fact.failed) for fact in stored if isinstance(fact, ToolUsed)]
    assert used == [("divide", True), ("tool", True)]
    assert {s.name: s.state for s in run_of(disk).steps.values()}["reply"] == "failed"
    assert run_of(disk).status == "finished"
    assert "mail_ann_lee" not in repr(stored)


def test_working_graph_reads_running_and_one_at_a_breakpoint_paused(disk):
    def status(_=None):
        return {"items": [kortecx.KxClient(disk).runs.list().runs[0].status]}

    builder = StateGraph(Items).add_sequence([("one", status), ("two", status)])
    graph = builder.add_edge(START, "one").compile(KortecxSaver(disk), interrupt_before=["two"])
    graph.invoke({"items": []}, THREAD, durability="sync")
    assert status() == {"items": ["paused"]}
    assert graph.invoke(None, THREAD, durability="sync") == {"items": ["running", "running"]}
    assert status() == {"items": ["finished"]}


@pytest.mark.anyio
async def test_recursion_limit_fails_the_run(disk):
    builder = StateGraph(Items).add_node("again", lambda _: {"items": [1]})
    graph = builder.add_edge(START, "again").add_edge("again", "again").compile(KortecxSaver(disk))
    with pytest.raises(GraphRecursionError):
        await graph.ainvoke({"items": []}, THREAD | {"recursion_limit": 3})
    assert (run_of(disk).status, run_of(disk).ended.error_type) == ("failed", "GraphRecursionError")


def test_deleting_a_thread_does_not_rewrite_the_store(disk, world, tmp_path):
    graph = app.graph(disk)
    graph.invoke({"messages": [prose(20_000)]}, THREAD)
    with contextlib.closing(sqlite3.connect(tmp_path / "store" / "journal.db")) as database:
        before = database.execute("pragma schema_version").fetchone()  # which a VACUUM raises
        graph.checkpointer.delete_thread("t-1")
        assert database.execute("pragma schema_version").fetchone() == before
    assert graph.get_state(THREAD).values == {}
