"""The code that the golden stores ran. Their step ids rest on these names and arguments."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import kortecx


@dataclass
class Draft:
    text: str
    facts: dict


@kortecx.step(name="gather", nd_class="read")
def gather(topic: str) -> dict:
    return {"on": date(2026, 1, 2), "price": Decimal("1.50"), 7: (b"\0", {2**70}, "\udc00")}


@kortecx.step(name="write", kind="model")
def write(topic: str, facts: dict, lines: int) -> Draft:
    kortecx.current().usage(model="scripted", input_tokens=100, output_tokens=lines)
    return Draft("".join(f"{n}: more on {topic}\n" for n in range(lines)), facts)


@kortecx.step(name="publish", effect=True, approval=True)
def publish(text: str) -> str:
    return f"published {len(text)} characters"


@kortecx.workflow
def report(topic: str, lines: int) -> Draft:
    return write(topic, gather(topic), lines)


@kortecx.workflow
def announce(topic: str) -> str:
    return publish(write(topic, gather(topic), 2).text)
