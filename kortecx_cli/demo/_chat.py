"""A chat agent with follow-ups, and a workflow that waits for approval."""

import json
import re
import time
from typing import Any

import kortecx
from kortecx.agents import Message, Reply, ToolCall, react
from kortecx.views.words import plural
from kortecx_cli.demo import _library as library
from kortecx_cli.demo import _stand_in as stand_in
from kortecx_cli.demo._library import Passage

_TOKEN_GAP_S = 0.015  # The stand-in has its answer at once, and a stream should be seen to stream.
_HELP = (
    "I am a stand-in that follows fixed rules, not a model. Ask about Python's standard library "
    "(“how do I pretty print?”), or say “open heapq”, “save a note: …”, “what did I ask?” or "
    "“which connections do you have?”."
)


def search_docs(query: str) -> list[Passage]:
    """The docstrings in the standard library that best match the query."""
    names = library.best_modules(query, 2)
    found = [passage for name in names for passage in library.best_passages(query, name, 1)]
    kortecx.current().trace(summary=plural(len(found), "passage"), rows_returned=len(found))
    return found


def open_module(name: str) -> list[Passage]:
    """The first docstring of one module. It fails if there is no such module."""
    return library.passages(name)[:1]


def list_connections() -> list[str]:
    """The connections sent with this run, by name and host. Nothing is contacted."""
    from urllib.parse import urlsplit

    found = []
    for name, settings in kortecx.current().connections.items():
        url = settings.get("base_url") if isinstance(settings, dict) else None
        host = urlsplit(url).hostname if isinstance(url, str) else None
        found.append(f"{name} at {host}" if host else name)
    return found


@kortecx.step(propose=True)
def save_note(text: str) -> None:
    """Save a note. The write is only proposed: whoever reads the run may carry it out."""


def respond(messages: list[Message], tools: list[dict[str, Any]]) -> Reply:
    """The stand-in: it picks a tool by keyword, and then words that tool's result."""
    if messages[-1]["role"] == "tool":
        tool = messages[-2]["tool_calls"][0]["function"]["name"]
        reply = Reply(_worded(tool, messages[-1]["content"], messages[-3]["content"]))
    else:
        reply = _opening([m["content"] for m in messages if m["role"] == "user"])
    stand_in.report("assistant", (messages, tools), reply)
    if reply.calls:
        kortecx.current().emit(reply.text or "", kind="narration")
    else:
        for token in re.findall(r"\S+\s*", reply.text or ""):
            kortecx.current().emit(token)
            time.sleep(_TOKEN_GAP_S)
    return reply


def _opening(asked: list[str]) -> Reply:
    *earlier, message = asked
    if note := re.match(r"(?is)\s*(?:save|note)\b(?: a note)?[:\s]*(.+)", message):
        return Reply(
            "That is a write, so I propose it.", [ToolCall("save_note", {"text": note[1]})]
        )
    if module := re.fullmatch(r"(?i)\s*open ([\w.]+)\s*", message):
        return Reply("I will open that module.", [ToolCall("open_module", {"name": module[1]})])
    if re.search(r"(?i)\b(did i (ask|say)|remember|earlier)\b", message):
        recalled = "; ".join(f"“{str(text)[:80]}”" for text in earlier[-5:])
        return Reply(
            f"You said: {recalled}." if earlier else "This is the session's first message."
        )
    if kortecx.current().connections or re.search(r"(?i)\b(which|what|my) connections", message):
        return Reply("I will see what came with this run.", [ToolCall("list_connections")])
    if set(library.terms(message)) <= {"hello", "hi", "hey", "help"}:
        return Reply(_HELP)
    return Reply("The docstrings may cover that.", [ToolCall("search_docs", {"query": message})])


def _worded(tool: str, result: str, question: str) -> str:
    if not result.startswith(("[", "{")):
        return f"{tool} did not work. {result}"
    if tool == "save_note":
        return "I proposed that note. Nothing has been written."
    found = json.loads(result)
    if tool == "list_connections":
        return f"Connections sent with this run: {', '.join(found) or 'none'}. I contacted nothing."
    quotes = [
        {"title": it["title"], "quote": stand_in.best_sentence(question, it["text"])}
        for it in found
    ]
    kortecx.current().sources(quotes)
    lines = [f"{quote['title']} says: “{quote['quote']}”" for quote in quotes]
    return "\n".join(lines) or f"No docstring matches that. {_HELP}"


@kortecx.agent(name="demo-linker")
def linker(message: str) -> str:
    """Give the address of the manual for each module that an answer quotes."""
    names = dict.fromkeys(re.findall(r"(?m)^(\w+)[\w.]* says:", message))
    return "\n".join(f"https://docs.python.org/3/library/{name}.html" for name in names)


@kortecx.agent(name="demo-notifier")
def notifier(message: str) -> str:
    """Propose a note for whoever looks after the agent."""
    save_note(message)
    return "Proposed a note about the failure."


@kortecx.agent(name="demo-triage", then=[notifier])
def triage(message: str) -> str:
    """Pick the cause out of an answer that reports a failed tool."""
    return message.partition("Failed: ")[2]


@kortecx.agent(
    name="demo-chat",
    then=[
        (linker, lambda answer: " says: " in answer),
        (triage, lambda answer: " did not work. " in answer),
    ],
)
def chat(message: str) -> str:
    """Answer from the standard library's docstrings. A stand-in plays the model: say "help"."""
    messages = [*kortecx.history(), {"role": "user", "content": message}]
    tools: list[Any] = [search_docs, open_module, list_connections, save_note]
    return react(respond, messages, tools, max_turns=4, max_tool_calls=4).answer


@kortecx.step(nd_class="pure", agent="writer")
def write_notice(text: str) -> str:
    notice = f"Notice: {' '.join(text.split())}"
    kortecx.current().trace("drafted_notice", summary=plural(len(notice.split()), "word"))
    return notice


@kortecx.step(effect=True, approval=True)
def post_notice(notice: str) -> str:
    """Stands where a real effect would: it adds a note to this run, and sends nothing anywhere."""
    kortecx.current().note("notice", notice)
    kortecx.current().trace("posted_notice", summary="noted in this run, and sent nowhere")
    return f"Approved, and noted in this run's record only. {notice}"


@kortecx.workflow(name="demo-publish")
def publish(text: str = "The demo is ready.") -> str:
    """Write a notice, and post it once a person approves. It goes only into the run's record."""
    try:
        return post_notice(write_notice(text))
    except kortecx.Rejected as rejection:
        return f"Not posted. {rejection}"
