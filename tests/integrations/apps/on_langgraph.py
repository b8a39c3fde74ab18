import time

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

import kortecx
from kortecx.integrations.langgraph import KortecxSaver
from tests.integrations.apps import world

THREAD = {"configurable": {"thread_id": "t-1"}}


def said(text, **more):
    usage = {"input_tokens": 130_213, "output_tokens": 7, "total_tokens": 130_220}
    usage["input_token_details"] = {"cache_read": 128_955, "cache_creation": 1253}
    return AIMessage(text, usage_metadata=usage, response_metadata={"model_name": "m"}, **more)


def speaker(name):
    def node(state):
        world.happen(name)
        return {"messages": [said(name)]}

    return name, node


def graph(store):
    builder = StateGraph(MessagesState).add_sequence(
        [speaker(n) for n in ("plan", "write", "check")]
    )
    return builder.add_edge(START, "plan").compile(checkpointer=KortecxSaver(store))


def graph_with_late_writes(store, seconds):
    """LangGraph hands over a node's writes on a thread, which the next checkpoint can overtake."""
    late = graph(store)
    put_writes = late.checkpointer.put_writes

    def delayed(config, writes, task_id, task_path=""):
        time.sleep(seconds)
        put_writes(config, writes, task_id, task_path)

    late.checkpointer.put_writes = delayed
    return late


@kortecx.workflow
def turn(threads: str) -> MessagesState:
    with kortecx.open(threads) as store:
        return graph(store).invoke({"messages": ["hi"]}, THREAD)
