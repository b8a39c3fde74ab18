"""A durable think-act-observe loop, and re-ranking, around any model that a function can call."""

from kortecx.agents._loop import DeadLettered, Outcome, areact, react
from kortecx.agents._messages import Message, Reply, ToolCall
from kortecx.agents._rerank import Ranking, arerank, rerank

__all__ = [
    "DeadLettered",
    "Message",
    "Outcome",
    "Ranking",
    "Reply",
    "ToolCall",
    "areact",
    "arerank",
    "react",
    "rerank",
]
