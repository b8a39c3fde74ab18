"""A tool whose argument has a default that is new each time, for a program on any framework."""

import uuid
from typing import Annotated

from pydantic import Field

from tests.integrations.differential.provider import calls

TWO_ALIKE = calls(("issue", {"row": 1}), ("issue", {"row": 1}))


def tool_of(world):
    issued = world.kept.setdefault("issued", [])

    @world.step(effect=True, approval=True)
    async def print_ticket(number: str) -> str:
        world.effects.append("ticket" if number not in issued else "the same ticket")
        issued.append(number)
        return number

    async def issue(
        row: int, number: Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)]
    ) -> str:
        """Issue a ticket."""
        return f"as numbered: {await print_ticket(number) == number}"

    return issue
