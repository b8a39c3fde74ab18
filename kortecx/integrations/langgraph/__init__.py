"""LangGraph, in two ways that can be used together.

Inside a workflow, `instrument` makes a graph durable. Each node and router is a step (`_nodes`,
`_call`), and so is each tool call (`_tools`) and each call of a chat model (`_models`). The graph's
own loop is workflow code, so a resume runs it again over the recorded results. Its checkpointer,
of whatever kind, is read once and written by an effect (`_overlay`).

Outside a workflow, `KortecxSaver` is a checkpointer (`_saver`, `_records`, `_thread`). LangGraph
resumes a thread by itself, and the thread's run shows what it did (`_shown`, `_holding`).
"""

from kortecx.errors import MissingExtra

try:
    from kortecx.integrations.langgraph._instrument import instrument
    from kortecx.integrations.langgraph._saver import KortecxSaver
except ImportError as error:
    raise MissingExtra.named("langgraph", "The LangGraph integration") from error

__all__ = ["KortecxSaver", "instrument"]
