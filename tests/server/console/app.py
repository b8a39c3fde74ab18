"""What the console's tests deploy. A held step goes on when the test calls `release()`."""

import queue
from datetime import date
from typing import Any, Literal

import kortecx
from tests.support import own

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"

memory = own.memory
_releases = queue.SimpleQueue()
fired = []


def release(times=1):
    for _ in range(times):
        _releases.put(None)


def reset():
    fired.clear()
    wording["notice"] = "first"
    while not _releases.empty():
        _releases.get()


def _hold():
    _releases.get(timeout=120)


@kortecx.step(kind="model")
def outline(topic: str) -> str:
    kortecx.current().usage(
        model="small", provider="acme", input_tokens=100, output_tokens=20, cost_usd=0.01
    )
    return f"An outline of {topic}"


@kortecx.step
def expand(text: str, count: int) -> str:
    return f"{text}\nin {count} parts"


@kortecx.workflow
def essay(topic: str, count: int = 2) -> str:
    """Outline a topic, then expand it."""
    return expand(outline(topic), count)


@kortecx.step
def hang() -> str:
    _hold()
    return "let go"


@kortecx.workflow
def slow() -> str:
    outline("waiting")
    return hang()


@kortecx.step
def explode(text: str) -> str:
    raise ValueError(f"cannot digest {text}")


@kortecx.workflow
def doomed(topic: str = "tides") -> str:
    return explode(outline(topic))


@kortecx.step(effect=True, approval=True)
def pay(amount: int) -> str:
    fired.append(amount)
    return f"paid {amount}"


@kortecx.workflow
def refund(amount: int) -> str:
    try:
        return pay(amount)
    except kortecx.Rejected as refusal:
        return f"refused: {refusal.comment}"


@kortecx.step(effect=True)
def wire(amount: int) -> str:
    fired.append(amount)
    if len(fired) == 1:
        raise TimeoutError("the bank did not answer")
    return "wired"


@kortecx.workflow
def transfer(amount: int) -> str:
    return wire(amount)


@kortecx.step(kind="tool")
def lookup(query: str) -> str:
    if "slowly" in query:
        _hold()
    return f"3 orders match {query}"


@kortecx.step(kind="tool")
def stock(query: str) -> str:
    raise ConnectionError("the warehouse is offline")


@kortecx.step(kind="model")
def reply(message: str) -> str:
    here = kortecx.current()
    here.emit("Here is", kind="token")
    if "slowly" in message:
        _hold()
    here.usage(
        model="large",
        provider="acme",
        role="writer",
        input_tokens=1200,
        cached_tokens=200,
        output_tokens=30,
        cost_usd=0.02,
    )
    here.propose_write("create_ticket", {"title": message}, kind="api", target="crm", via="triage")
    return " via ".join([f"Here is the answer to {message}", *here.connections])


@kortecx.agent
def auditor(message: str) -> str:
    return "audited"


@kortecx.agent
def escalator(message: str) -> str:
    return "escalated"


@kortecx.agent(then=[auditor, (escalator, lambda answer: False)])
def helper(message: str) -> str:
    """Answers questions about orders."""
    kortecx.current().emit("I should look that up.", kind="narration")
    lookup(message)
    try:
        stock(message)
    except kortecx.StepFailed:
        kortecx.current().emit("No stock figures, then.", kind="narration")
    return reply(message)


@kortecx.agent
def cashier(message: str) -> str:
    return pay(int(message))


@kortecx.workflow
def parcel(
    zip_code: str | None = None,
    account: int = 1,
    due: date = date(2031, 5, 4),
    speed: Literal["slow", "fast"] = "slow",
    fragile: bool = False,
    extras: Any = None,
) -> str:
    fired.append((zip_code, account, due, speed, fragile, extras))
    return "booked"


@kortecx.step(effect=True)
def announce(text: str) -> str:
    fired.append(text)
    return text


@kortecx.workflow
def bulletin(text: str = "news") -> str:
    return announce(text)


@kortecx.step(kind="tool", effect=True, approval=True)
def order(item: str) -> str:
    return " via ".join([f"ordered {item}", *kortecx.current().connections])


@kortecx.agent
def buyer(message: str) -> str:
    return order(message)


@kortecx.step(kind="model")
def think(message: str) -> str:
    known = {"input_tokens": 70, "output_tokens": 5} if "counted" in message else {}
    kortecx.current().usage(model="large", **known)
    return message


@kortecx.agent
def parrot(message: str) -> str:
    answer = think(message)
    lookup(message)
    return answer


@kortecx.step(effect=True)
def reserve(seats: int) -> int:
    raise TimeoutError("the airline did not answer")


@kortecx.workflow
def booking() -> str:
    return repr(reserve(2))


wording = {"notice": "first"}


@kortecx.workflow
def campaign() -> str:
    announce(wording["notice"])
    return pay(1)


@kortecx.workflow
def checkout() -> str:
    return repr(kortecx.receive("paid", timeout_s=86_400))


@kortecx.step(effect=True, approval=True, expires_s=86_400)
def credit(amount: int, due: date) -> str:
    fired.append((amount, due))
    return "credited"


@kortecx.workflow
def complaint() -> str:
    return credit(100, date(2031, 5, 4))


@kortecx.step(retries=1, backoff_s=0)
def stammer() -> str:
    here = kortecx.current()
    here.emit("Hello ")
    if here.attempt == 1:
        here.emit("wrld")
        _hold()
        raise ConnectionError
    here.emit("world")
    _hold()
    return "Hello world."


@kortecx.agent
def greeter(message: str) -> str:
    return stammer()


@kortecx.step
def call_provider() -> str:
    if kortecx.current().attempt == 1:
        raise ConnectionError("the provider is down")
    return "back up"


@kortecx.agent
def unlucky(message: str) -> str:
    return call_provider()
