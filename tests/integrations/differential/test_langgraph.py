import json
import operator
import sqlite3
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, RemoveMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_stream_writer
from langgraph.errors import GraphRecursionError
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.runtime import Runtime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

from kortecx.integrations._keeping import carrying
from kortecx.integrations.langgraph import instrument
from tests.integrations.differential import tickets
from tests.integrations.differential.harness import check, program, programs_in
from tests.integrations.differential.provider import calls

USAGE = {"input_tokens": 9, "output_tokens": 2, "total_tokens": 11}


class Scripted(BaseChatModel):
    """Takes the turns of its script in order, as the models in `provider` do."""

    world: object
    script: tuple

    @property
    def _llm_type(self):
        return "scripted"

    def _reply(self, messages):
        self.world.request([[m.type, m.content, getattr(m, "tool_calls", None)] for m in messages])
        turn = self.script[sum(message.type == "ai" for message in messages)]
        if isinstance(turn, str):
            return AIMessage(turn.replace("{last}", messages[-1].text), usage_metadata=USAGE)
        asked = [{"name": n, "args": a, "id": f"call_{uuid.uuid4().hex[:12]}"} for n, a in turn]
        return AIMessage("", tool_calls=asked, usage_metadata=USAGE)

    def _generate(self, messages, stop=None, run_manager=None, **_):
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages))])

    def _stream(self, messages, stop=None, run_manager=None, **_):
        for word in self._reply(messages).text.split():
            yield ChatGenerationChunk(message=AIMessageChunk(f"{word} "))


def model(world, *script):
    return Scripted(world=world, script=script)


def texts(state):
    return [message.text for message in state["messages"]]


def chat(world, *script):
    llm = model(world, *script)
    builder = StateGraph(MessagesState).add_edge(START, "agent")
    return builder.add_node("agent", lambda state: {"messages": [llm.invoke(state["messages"])]})


def tool_loop(world, tools, *script):
    builder = chat(world, *script).add_node("tools", ToolNode(tools)).add_edge("tools", "agent")
    return builder.add_conditional_edges("agent", tools_condition).compile()


def clerk(world):
    @tool
    def look_up(order: str) -> str:
        """Find an order."""
        world.work.append(order)
        return f"{order} is lost"

    @tool
    @world.step(effect=True, approval=True)
    def refund(amount: int) -> str:
        """Pay back."""
        world.effects.append(amount)
        return f"refunded {amount}"

    both = calls(("look_up", {"order": "A"}), ("look_up", {"order": "B"}), ("made_up", {}))
    return tool_loop(world, [look_up, refund], both, calls(("refund", {"amount": 40})), "{last}")


@program(at_once=2)
def tool_loop_with_an_approved_effect(world):
    return texts(clerk(world).invoke({"messages": ["Refund me"]}))


@program(at_once=2)
async def tool_loop_in_async_code(world):
    return texts(await clerk(world).ainvoke({"messages": ["Refund me"]}))


class Items(TypedDict):
    items: Annotated[list, operator.add]


@program(at_once=3)
def map_and_reduce_over_sends(world):
    def square(n):
        world.work.append(n)
        return {"items": [n * n]}

    def spread(state):
        world.work.append("spread")
        return [Send("square", n) for n in (2, 3, 2)]

    builder = StateGraph(Items).add_node(square).add_conditional_edges(START, spread)
    builder.add_node("total", lambda state: {"items": [sum(state["items"])]})
    return builder.add_edge("square", "total").compile().invoke({"items": []})


@program(answers={json.dumps({"send": "Dear Ann"}): "yes"})
def draft_waits_for_a_person_and_is_sent(world):
    llm = model(world, "Dear Ann")

    @world.step(effect=True)
    def send(text: str) -> str:
        world.effects.append(text)
        return "sent"

    def review(state):
        if interrupt({"send": state["messages"][-1].text}) == "yes":
            return {"messages": [("ai", send(state["messages"][-1].text))]}
        return {}

    builder = StateGraph(MessagesState).add_edge(START, "draft")
    builder.add_sequence([("draft", lambda s: {"messages": [llm.invoke(s["messages"])]}), review])
    graph = builder.compile(InMemorySaver())
    thread = {"configurable": {"thread_id": "t"}}
    state = graph.invoke({"messages": ["Write to Ann"]}, thread)
    if "__interrupt__" in state:
        state = graph.invoke(Command(resume="yes"), thread)
    return texts(state)


def two_turns_in(saver, world):
    graph = chat(world, "Hello, Ann.", "You are Ann.").compile(saver)
    thread = {"configurable": {"thread_id": "ann"}}
    graph.invoke({"messages": ["I am Ann."]}, thread)
    before = texts(graph.get_state(thread).values)
    graph.invoke({"messages": ["Who am I?"]}, thread)
    return [
        before,
        texts(graph.get_state(thread).values),
        len(list(graph.get_state_history(thread))),
    ]


@program
def thread_in_a_database_gets_each_message_once(world):
    with closing(sqlite3.connect(world.folder / "threads.db", check_same_thread=False)) as database:
        database.execute("pragma synchronous = off")
        saver = SqliteSaver(database)
        turns = two_turns_in(saver, world)
        stored = saver.get_tuple({"configurable": {"thread_id": "ann"}}).checkpoint
        return [turns, texts(stored["channel_values"])]


@program
def thread_in_memory_is_there_after_a_crash(world):
    return two_turns_in(InMemorySaver(), world)


@program
async def program_edits_the_state_at_a_breakpoint(world):
    builder = chat(world, "A draft").add_node(
        "publish", lambda s: {"messages": [("ai", texts(s)[-1])]}
    )
    graph = builder.add_edge("agent", "publish").compile(
        InMemorySaver(), interrupt_before=["publish"]
    )
    thread = {"configurable": {"thread_id": "t"}}
    await graph.ainvoke({"messages": ["Write"]}, thread)
    waiting = (await graph.aget_state(thread)).next
    await graph.aupdate_state(thread, {"messages": ["Shorter"]})
    return [list(waiting), texts(await graph.ainvoke(None, thread))]


RULES = SystemMessage("Be brief.")


@program
def old_messages_are_removed_by_id(world):
    def trim(state):
        return {"messages": [RemoveMessage(message.id) for message in state["messages"][1:-1]]}

    def remark(state):
        return {"messages": [{"role": "user", "content": "three"}, "four"]}

    graph = chat(world, "Noted").add_sequence([remark, trim]).add_edge("agent", "remark").compile()
    return texts(graph.invoke({"messages": [RULES, "one", ("user", "two")]}))


@program
def subgraph_hands_over_to_its_parent(world):
    def triage(state):
        world.work.append("triage")
        return Command(graph=Command.PARENT, goto="expert", update={"messages": ["To you"]})

    inner = StateGraph(MessagesState).add_node(triage).add_edge(START, "triage").compile()
    builder = StateGraph(MessagesState).add_node("desk", inner).add_edge(START, "desk")
    builder.add_node("expert", chat(world, "Got: {last}").compile())
    return texts(builder.compile().invoke({"messages": ["Help"]}))


class Essay(BaseModel):
    topic: str
    drafts: list[str] = []


@dataclass
class Budget:
    spent: list[int] = field(default_factory=list)


@program
def nodes_change_state_context_and_store_in_place(world):
    chain = ChatPromptTemplate([("user", "Write on {topic}")]) | model(world, "On {last}")

    def write(state: Essay, runtime: Runtime[Budget]):
        state.drafts.append(chain.invoke({"topic": state.topic}).text)
        runtime.context.spent.append(3)
        runtime.store.put(("essays",), state.topic, {"drafts": len(state.drafts)})
        return state

    def is_enough(state: Essay, runtime: Runtime[Budget]):
        written = runtime.store.get(("essays",), state.topic).value["drafts"]
        return END if written == len(runtime.context.spent) == 2 else "write"

    builder = StateGraph(Essay, Budget).add_node(write).add_edge(START, "write")
    graph = builder.add_conditional_edges("write", is_enough).compile(store=InMemoryStore())
    budget = Budget()
    return [graph.invoke({"topic": "tea"}, context=budget), budget.spent]


@program
async def stream_has_the_same_updates_and_progress(world):
    llm = model(world, "three short words")

    async def speak(state):
        writer = get_stream_writer()
        words = []
        async for chunk in llm.astream(state["items"]):
            writer({"word": chunk.text})
            words.append(chunk.text)
        return {"items": words}

    graph = StateGraph(Items).add_node(speak).add_edge(START, "speak").compile()
    stream = graph.astream({"items": ["Go"]}, stream_mode=["custom", "updates"])
    return [list(chunk) async for chunk in stream]


class Flaky(ConnectionError):
    pass


@program
def node_is_retried_and_the_loop_meets_its_limit(world):
    def fetch(state, runtime: Runtime):
        world.work.append((len(state["items"]), runtime.execution_info.node_attempt))
        if runtime.execution_info.node_attempt == 1:
            raise Flaky("Try again.")
        return {"items": ["page"]}

    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=Flaky)
    builder = StateGraph(Items).add_node(fetch, retry_policy=retry).add_edge(START, "fetch")
    with pytest.raises(GraphRecursionError) as raised:
        builder.add_edge("fetch", "fetch").compile().invoke({"items": []}, {"recursion_limit": 2})
    return str(raised.value)


@program(at_once=2)
def functional_api_runs_tasks_side_by_side(world):
    @task
    def double(n):
        world.work.append(n)
        return 2 * n

    @entrypoint(checkpointer=InMemorySaver())
    def total(numbers, *, previous=None):
        return sum(each.result() for each in [double(n) for n in numbers]) + (previous or 0)

    thread = {"configurable": {"thread_id": "t"}}
    return [total.invoke([1, 2], thread), total.invoke([4], thread)]


@program(at_once=2)
async def calls_that_are_alike_each_keep_their_new_id(world):
    graph = tool_loop(world, [tickets.tool_of(world)], tickets.TWO_ALIKE, "{last}")
    return texts(await graph.ainvoke({"messages": ["Two tickets"]}))


@pytest.mark.parametrize("function", programs_in(globals()), ids=lambda each: each.__name__)
def test_program_does_the_same_with_kortecx(function, tmp_path, monkeypatch):
    monkeypatch.setattr(carrying, "TURN_S", 60)  # However busy the machine is, threads take turns.
    instrument()
    check(function, tmp_path)
