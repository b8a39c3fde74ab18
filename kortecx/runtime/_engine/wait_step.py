"""A step whose outcome comes from waiting, and not from code."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

from kortecx import facts
from kortecx.fold import StepState
from kortecx.runtime._define.step import Step
from kortecx.runtime._drive.script import Script
from kortecx.runtime._engine.call import Call
from kortecx.runtime._recorded.call_key import WAIT

P = ParamSpec("P")
R = TypeVar("R")

Wait: TypeAlias = Callable[[Call, facts.Proposed, StepState | None], Script[Any]]
"""Takes a call, the start of its next attempt, and its step in the record if it has one."""


class WaitStep(Step[P, R]):
    """In a run, `wait` is played in place of the function, which serves only outside one."""

    def __init__(
        self,
        fn: Callable[P, R],
        wait: Wait,
        *,
        name: str,
        ignore: tuple[str, ...] = (),
        raises: tuple[type[Exception], ...] = (),
    ) -> None:
        super().__init__(fn, name=name, kind=WAIT, ignore=ignore, raises=raises, vouched=True)
        self.wait = wait
