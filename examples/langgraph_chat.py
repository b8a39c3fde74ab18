"""A LangGraph chat whose thread is a run. Each time it is started, the same chat goes on.

    pip install ".[langgraph]"
    python examples/langgraph_chat.py [STORE]

The model is a scripted stand-in that counts messages as tokens.
"""

import sys

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langsmith import tracing_context

import kortecx
from kortecx.integrations.langgraph import KortecxSaver
from kortecx.storage.protocols import RunQuery


def reply(state: MessagesState):
    count = len(state["messages"])
    usage = {"input_tokens": count, "output_tokens": 1, "total_tokens": count + 1}
    text = f"That was message {count}."
    about = {"model_name": "scripted"}
    return {"messages": [AIMessage(text, usage_metadata=usage, response_metadata=about)]}


builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")

if __name__ == "__main__":
    with kortecx.open(sys.argv[1] if len(sys.argv) > 1 else None) as store:
        graph = builder.compile(checkpointer=KortecxSaver(store, name="chat"))
        with tracing_context(enabled=False):
            state = graph.invoke({"messages": ["Hello"]}, {"configurable": {"thread_id": "t-1"}})
        print(state["messages"][-1].content)

        (row,) = store.journal.runs(RunQuery(session="t-1"), 1)
        run = store.state(row.run_id)
        print(f"Run {row.run_id} is {run.status}:", *(step.name for step in run.steps.values()))
        print(f"{run.usage.input_tokens} tokens in, {run.usage.output_tokens} out")
