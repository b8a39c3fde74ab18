"""A LangGraph checkpointer. Each thread is a run, and each execution of a node is a step."""

from kortecx.errors import MissingExtra

try:
    from kortecx.integrations.langgraph._saver import KortecxSaver
except ImportError as error:
    raise MissingExtra.named("langgraph", "The LangGraph checkpointer") from error

__all__ = ["KortecxSaver"]
