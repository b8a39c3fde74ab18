"""The built-in suite's agent: the real loop and real tools, under a model that reads a script.

A case's `deps` hold the script and a stock list. In a scripted reply, `$1` stands for the first
thing that the loop has shown the model, `$2` for the second, and so on. So a loop that loses or
garbles an observation gives another answer.
"""

import json
import re
from typing import Any

from kortecx.agents import Message, Reply, ToolCall, areact, react, rerank
from kortecx.runtime import current, step, workflow


@step(nd_class="pure", name="think")
def model(messages: list[Message], tools: list[dict[str, Any]]) -> Reply:
    turn = sum(message["role"] == "assistant" for message in messages)
    seen = [message["content"] for message in messages[1:] if message["role"] != "assistant"]

    def filled(text: str) -> str:
        return re.sub(r"\$(\d)", lambda found: seen[int(found[1]) - 1], text)

    if isinstance(line := current().deps["script"][turn], str):
        return Reply(filled(line))
    return Reply(calls=[ToolCall(name, filled(arguments)) for name, arguments in line])


@step(nd_class="pure")
def stock(item: str) -> int:
    """How many of an item there are."""
    return int(current().deps["stock"][item])


@step(nd_class="pure")
def add(a: int, b: int) -> int:
    return a + b


@step(nd_class="pure", name="rerank")
def ranker(query: str, candidates: list[str]) -> str:
    return json.dumps(current().deps["order"])


@workflow
def ask(question: str, max_turns: int = 6, max_tool_calls: int = 6) -> str:
    tools: list[Any] = [stock, add]
    return react(model, question, tools, max_turns=max_turns, max_tool_calls=max_tool_calls).answer


@workflow
async def ask_async(question: str) -> str:
    return (await areact(model, question, [stock, add])).answer


@workflow
def order(query: str, candidates: list[str]) -> list[str]:
    return rerank(ranker, query, candidates).items
