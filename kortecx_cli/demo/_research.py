"""A research agent: search, re-rank, draft a quote from each passage, check it, compose."""

import json
from typing import Any

import kortecx
from kortecx.agents import Message, Reply, ToolCall, react, rerank
from kortecx.views.words import plural
from kortecx_cli.demo import _library as library
from kortecx_cli.demo import _stand_in as stand_in
from kortecx_cli.demo._library import Passage

_MODULES = 3
_PASSAGES_PER_MODULE = 4


@kortecx.workflow(name="demo-research")
def research(topic: str = "priority queue", count: int = 4) -> str:
    """Quote up to `count` passages on `topic` from the standard library's docstrings."""
    size = survey()
    searched = react(plan, topic, [find_modules, read_module], max_turns=6, max_tool_calls=8)
    found = _passages_in(searched.messages)
    ranked = rerank(judge, topic, found, model_id=stand_in.MODEL).items[: max(count, 0)]
    quotes = []
    for place, passage in enumerate(ranked):
        # The stand-in is hasty with its first passage, so that the checker has work to do.
        quote = draft(topic, passage, hasty=place == 0)
        if not check_quote(quote, passage):
            reason = f"{passage['title']} does not say that word for word"
            kortecx.current().kickback("draft", reason, sender="check_quote")
            quote = draft(topic, passage, hasty=False)
            if not check_quote(quote, passage):
                continue
        quotes.append({"title": passage["title"], "quote": quote})
    return compose(topic, quotes, len(found), size)


@kortecx.step(nd_class="read", agent="retriever")
def survey() -> int:
    size = len(library.modules())
    summary = f"{plural(size, 'module')} in the standard library"
    kortecx.current().trace("listed_modules", summary=summary, rows_returned=size)
    return size


@kortecx.step(name="plan", agent="planner")
def plan(messages: list[Message], tools: list[dict[str, Any]]) -> Reply:
    """The stand-in at the head of the loop: find modules, read them, and stop."""
    topic, last = messages[0]["content"], messages[-1]["content"]
    if len(messages) == 1:
        reply = Reply("Which modules cover this?", [ToolCall("find_modules", {"query": topic})])
    elif len(messages) == 3 and (names := json.loads(last)):
        calls = [ToolCall("read_module", {"module": name, "query": topic}) for name in names]
        reply = Reply(f"I will read {', '.join(names)}.", calls)
    else:
        reply = Reply(f"The search found {plural(len(_passages_in(messages)), 'passage')}.")
    stand_in.report("planner", (messages, tools), reply)
    return reply


@kortecx.step(nd_class="read", agent="retriever")
def find_modules(query: str) -> list[str]:
    """The standard library's modules whose docstrings best match the query."""
    names = library.best_modules(query, _MODULES)
    summary = ", ".join(names) or "no module matches"
    kortecx.current().trace("searched_library", summary=summary, rows_returned=len(names))
    return names


@kortecx.step(nd_class="read", agent="retriever")
def read_module(module: str, query: str) -> list[Passage]:
    """The docstrings in one module that best match the query."""
    found = library.best_passages(query, module, _PASSAGES_PER_MODULE)
    summary = f"{plural(len(found), 'passage')} from {module}"
    kortecx.current().trace("read_docstrings", summary=summary, rows_returned=len(found))
    return found


@kortecx.step(name="rerank", agent="retriever")
def judge(topic: str, passages: list[Passage]) -> list[int]:
    """The stand-in as a re-ranker: most of the topic's words first, and then the densest."""

    def merit(at: int) -> tuple[int, float]:
        text = f"{passages[at]['title']} {passages[at]['text']}"
        found = library.hits(library.terms(topic), text)
        return sum(map(bool, found)), sum(found) / len(text)

    order = sorted(range(len(passages)), key=merit, reverse=True)
    stand_in.report("reranker", (topic, passages), order)
    return order


@kortecx.step(kind="model", agent="writer")
def draft(topic: str, passage: Passage, hasty: bool) -> str:
    quote = stand_in.best_sentence(topic, passage["text"])
    if hasty:
        quote = f"In short, {quote[0].lower()}{quote[1:]}"
    stand_in.report("writer", (topic, passage), quote)
    kortecx.current().trace("drafted_quote", summary=f"a quote from {passage['title']}")
    return quote


@kortecx.step(nd_class="pure", agent="verifier")
def check_quote(quote: str, passage: Passage) -> bool:
    found = quote in passage["text"]
    verdict = f"quote {'found' if found else 'not found'} in {passage['title']}"
    kortecx.current().trace("approved" if found else "rejected_to_writer")
    kortecx.current().verdict(verdict, ok=found)
    return found


@kortecx.step(nd_class="pure", agent="writer")
def compose(topic: str, quotes: list[dict[str, str]], found: int, searched: int) -> str:
    kortecx.current().sources(quotes)
    kortecx.current().trace("composed_answer", summary=plural(len(quotes), "checked quote"))
    about = " ".join(topic.split())[:80] or "an empty topic"
    lead = "The best say:" if quotes else "There is nothing to quote."
    lines = [
        f"On {about}, the docstrings of {plural(searched, 'module')} gave "
        f"{plural(found, 'passage')}. {lead}",
        *(f"- {quote['title']}: “{quote['quote']}”" for quote in quotes),
        "(Chosen by a deterministic stand-in, not by a model.)",
    ]
    return "\n".join(lines)


def _passages_in(messages: list[Message]) -> list[Passage]:
    """What `read_module` returned. Its results follow the first tool's."""
    results = [message["content"] for message in messages if message["role"] == "tool"][1:]
    return [passage for text in results if text.startswith("[") for passage in json.loads(text)]
