"""What a check before a deploy finds."""

from typing import Literal, TypeAlias

from msgspec import Struct

Verdict: TypeAlias = Literal["goes_on", "asks_again", "stranded"]


class RunCheck(Struct, frozen=True):
    """What one unended run would do if it were resumed with today's code."""

    instance_id: str
    name: str
    verdict: Verdict
    """Stranded: it would, or may, pause as diverged, fail, or not start at all."""
    problem: str | None
    """For a stranded run, why."""
    served: list[str]
    """The names of the steps that it takes from its record, one for each call."""
    executes_again: list[str]
    """Steps that it has done, and would do anew because their arguments have changed."""
    executes: list[str]
    """Other steps that it would execute, as far as its record reaches."""
    stale_answers: list[str]
    """Questions and approvals that a person would, or may, be asked again."""
    diverging_effects: list[str]
    """Effects that it has fired, and that the code would, or may, no longer ask for."""
