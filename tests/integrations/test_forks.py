"""A fork's edit of a framework's step is checked before a run starts, as any other step's is."""

import copy
import operator
import re
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired, TypedDict

import agents
import httpx2
import pydantic_ai
import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic_ai.models.test import TestModel

import kortecx
from kortecx.errors import InvalidInput
from kortecx.integrations import http, langgraph, openai_agents
from kortecx.integrations.pydantic_ai import KortecxDurability
from kortecx.storage.protocols import RunQuery
from tests.integrations.differential import provider
from tests.integrations.differential.harness import World


@pytest.fixture(autouse=True)
def instrumented():
    langgraph.instrument()
    openai_agents.instrument()


class Forking:
    """A run of `body`, and forks of it that edit one step."""

    def __init__(self, store, body, step):
        self._store = store
        self._step = step
        self._run = store.run(kortecx.workflow(lambda: body(), name="shop"))
        assert self._run.status == "finished"

    def recorded(self):
        (step,) = (step for step in self._run.state.steps.values() if step.name == self._step)
        return copy.deepcopy(self._store.load(step.result))

    def result_with(self, value):
        fork = self._store.rerun(self._run.id, results={self._step: value})
        assert self._store.replay(fork.id).result() == fork.result()
        return fork.result()

    def refuses(self, value, match=""):
        before = len(self._store.journal.runs(RunQuery()))
        with pytest.raises(
            InvalidInput, match=f"The result given for {re.escape(self._step)}.*{match}"
        ):
            self._store.rerun(self._run.id, results={self._step: value})
        assert len(self._store.journal.runs(RunQuery())) == before


@dataclass
class Stock:
    left: int


def openai_model(*script):
    return agents.OpenAIChatCompletionsModel("m", provider.client(World(True, None), m=script))


def pydantic_ai_agent(model, **options):
    return pydantic_ai.Agent(model, name="tools", capabilities=[KortecxDurability()], **options)


def on_pydantic_ai(tool):
    return pydantic_ai_agent(TestModel(), tools=[tool]).run_sync("Go").output


def on_openai_agents(tool):
    model = openai_model(provider.calls(("stock", {})), "{last}")
    agent = agents.Agent("tools", tools=[agents.function_tool(tool)], model=model)
    return agents.Runner.run_sync(agent, "Go").final_output


def on_langgraph(tool):
    asking = AIMessage("", tool_calls=[{"name": "stock", "args": {}, "id": "1"}])
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([tool])).add_edge(START, "tools")
    return graph.compile().invoke({"messages": [asking]})["messages"][-1].content


on_each = pytest.mark.parametrize("calling", [on_pydantic_ai, on_openai_agents, on_langgraph])


@on_each
def test_tool_is_given_what_its_annotation_says(disk, calling):
    def stock() -> int | dict[str, Any]:
        """How many are left."""
        return 3

    forking = Forking(disk, lambda: calling(stock), "tools.stock")
    forking.refuses("nine", "must be int")
    assert "9" in forking.result_with(9)
    assert "3" in forking.result_with(forking.recorded())


@on_each
def test_tool_is_given_a_class_as_its_fields_or_as_an_instance(disk, calling):
    left = 9

    def stock() -> Stock:
        """How many are left."""
        return Stock(left)

    expected = calling(stock)
    left = 3
    forking = Forking(disk, lambda: calling(stock), "tools.stock")
    forking.refuses({"left": "nine"}, "left.* must be int")
    forking.refuses({"lfet": 9})
    forking.refuses(Stock("nine"), "left.* must be int")
    forking.refuses({"$class": "gone:Gone"}, "no such class")
    assert forking.result_with({"left": 9}) == forking.result_with(Stock(9)) == expected


@on_each
@pytest.mark.filterwarnings("ignore:Could not generate return schema")
def test_tool_whose_result_is_kept_as_text_is_given_text(disk, calling):
    def stock() -> range:
        """Which are left."""
        return "0 to 2"

    assert "none" in Forking(disk, lambda: calling(stock), "tools.stock").result_with("none")


def test_pydantic_ais_reply_is_checked(disk):
    agent = pydantic_ai_agent(TestModel())
    forking = Forking(disk, lambda: agent.run_sync("Go").output, "tools.model.request")
    reply = forking.recorded()
    forking.refuses("Hello")
    forking.refuses(reply | {"parts": [{"part_kind": "text", "content": 7}]})
    reply["parts"][0]["content"] = "Hello"
    assert forking.result_with(reply) == "Hello"


def test_streamed_reply_is_checked(disk):
    agent = pydantic_ai_agent(TestModel(custom_output_text="Hi"))

    def streaming():
        return agent.run_stream_sync("Go").get_output()

    forking = Forking(disk, streaming, "tools.model.request_stream")
    reply = forking.recorded()
    forking.refuses("Hello", "must be dict")
    forking.refuses(reply | {"events": "Hello"}, "events.* must be list")
    forking.refuses({"events": reply["events"]}, "response.* is missing")
    assert forking.result_with(reply) == "Hi"


def test_agents_sdks_reply_is_checked(disk):
    agent = agents.Agent("a", model=openai_model("Hi"))
    forking = Forking(disk, lambda: agents.Runner.run_sync(agent, "Go").final_output, "a.model")
    reply = forking.recorded()
    forking.refuses("Hello")
    forking.refuses(reply | {"output": ["Hello"]})
    forking.refuses(reply | {"output": [reply["output"][0] | {"content": "Hello"}]})
    forking.refuses(reply | {"output": [{"type": "function_call", "name": "f", "arguments": {}}]})
    reply["output"][0]["content"][0]["text"] = "Hello"
    assert forking.result_with(reply) == "Hello"


def test_langchains_reply_is_checked(disk):
    def chat(state):
        return {"messages": [GenericFakeChatModel(messages=iter(["Hi"])).invoke("Go")]}

    graph = StateGraph(MessagesState).add_node(chat).add_edge(START, "chat").compile()
    forking = Forking(
        disk, lambda: graph.invoke({"messages": []})["messages"][0].text, "chat.model"
    )
    reply = forking.recorded()
    forking.refuses("Hello")
    forking.refuses({"result": "Hello"})
    forking.refuses(reply | {"reply": {"role": "ai", "content": "Hello"}}, "leave out")
    reply["result"]["generations"][0]["message"]["content"] = "Hello"
    assert forking.result_with({"result": reply["result"]}) == "Hello"


def test_http_reply_is_checked(disk):
    transport = http.KortecxTransport(httpx2.MockTransport(lambda _: httpx2.Response(200)))
    client = httpx2.Client(transport=transport)
    forking = Forking(disk, lambda: client.get("http://shop.test/stock").text, "GET /*")
    forking.refuses("nine")
    forking.refuses({"status": "200", "headers": {}, "body": ""}, "status.* must be int")
    assert forking.result_with({"status": 200, "headers": {}, "body": "nine"}) == "nine"


class Order(TypedDict):
    stock: NotRequired[Stock]
    notes: Annotated[list[str], operator.add]
    total: Annotated[int, lambda total, prices: total + sum(prices)]
    messages: Annotated[list, add_messages]


def ordering():
    def count(state):
        return {"stock": Stock(3)}

    def route(state):
        return "ship"

    builder = StateGraph(Order).add_node(count).add_edge(START, "count")
    builder.add_node("ship", lambda state: {"notes": ["shipped"]})
    order = builder.add_conditional_edges("count", route).compile().invoke({"notes": []})
    return [order["stock"].left, order["notes"], order["total"], len(order["messages"])]


def test_node_is_given_an_update_that_fits_the_state(disk):
    forking = Forking(disk, ordering, "count")
    forking.refuses("nine", "must be a dict")
    forking.refuses({"stcok": {"left": 9}}, "stcok.* is not in the graph's state")
    forking.refuses({"stock": {"left": "nine"}}, "must be int")
    forking.refuses({"notes": "late"}, "must be list")
    forking.refuses({"messages": [7]})
    forking.refuses(Command(update={"stock": 9}), "stock")
    update = {"stock": {"left": 9}, "notes": ["late"], "total": [2, 3], "messages": "Hi"}
    assert forking.result_with(update) == [9, ["late", "shipped"], 5, 1]
    assert forking.result_with(Command(update=update)) == [9, ["late", "shipped"], 5, 1]
    assert forking.result_with(forking.recorded()) == [3, ["shipped"], 0, 0]


def test_router_is_given_a_way_that_the_graph_has(disk):
    forking = Forking(disk, ordering, "route")
    forking.refuses("shpi", "must be one of")
    forking.refuses(["ship", 7], "must be one of")
    assert forking.result_with(END) == [3, [], 0, 0]


def test_task_is_given_what_its_annotation_says(disk):
    @task
    def stock() -> Stock:
        return Stock(3)

    @entrypoint()
    def count(item):
        return stock().result().left

    forking = Forking(disk, lambda: count.invoke("tea"), "stock")
    forking.refuses(9, "fields of Stock")
    assert forking.result_with({"left": 9}) == 9
