"""Keeping a run's credentials out of its errors: in the record, in the log and in tracebacks."""

import logging
import os
import traceback
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from attrs import frozen

from kortecx import credentials
from kortecx.runtime._write import withheld


@frozen
class Stored:
    """Among holders of secrets, bytes that are in the store anyway. What they contain is none."""

    data: bytes


@frozen
class AllSecret:
    """Among holders of secrets, one that exists to carry them, as a run's `connections` does."""

    holder: object


class Secrets:
    """The credentials that some objects hold. They are searched once, on first use."""

    def __init__(self, holders: Iterable[object] = ()) -> None:
        self._holders = list(holders)

    @classmethod
    def of(cls, holders: "Holders") -> "Secrets":
        return holders if isinstance(holders, Secrets) else cls(holders)

    @cached_property
    def known(self) -> set[str]:
        whole = [each.holder for each in self._holders if type(each) is AllSecret]
        found = credentials.find(*self._mixed) | credentials.find(*whole, all_secret=True)
        return self._unless_stored(found)

    @cached_property
    def possible(self) -> set[str]:
        """The strings that may be credentials for all that anyone can tell: see `withheld`."""
        return credentials.find_possible(*self._mixed)

    def to_withhold(self, value: Any) -> set[str]:
        """The possible credentials that `value` quotes."""
        return self._unless_stored(withheld.quoted_in(value, self.possible))

    def for_the_record(self, text: str) -> str:
        """The text of an error that no code will be given, without any possible credential."""
        shown: str = withheld.redacted(text, self.to_withhold(text))
        return shown

    @property
    def _mixed(self) -> list[object]:
        """The holders that have ordinary data too."""
        return [each for each in self._holders if type(each) not in (Stored, AllSecret)]

    def _unless_stored(self, found: set[str]) -> set[str]:
        stored = [each.data for each in self._holders if type(each) is Stored]
        return {
            text
            for text in found
            if not any(text.encode(errors="replace") in data for data in stored)
        }

    def redact(self, value: Any) -> Any:
        """`value` with these credentials, and anything else of a credential's form, replaced."""
        return credentials.redact(value, self.known)

    def printable(self, error: BaseException) -> BaseException:
        """`error` itself, unless its traceback would print a credential.

        Then it is a stand-in that prints the same frames and causes, with redacted messages.
        """
        chain = _chain_of(error)
        messages = [_message_of(link) for link in chain]
        redacted = self.redact(messages)
        if redacted == messages:
            return error
        stand_ins = {
            id(link): _stand_in(link, message)
            for link, message in zip(chain, redacted, strict=True)
        }
        for link in chain:
            stand_in = stand_ins[id(link)]
            # A group's stand-in is no group, so the first of its members takes the cause's place.
            first_member = link.exceptions[0] if isinstance(link, BaseExceptionGroup) else None
            stand_in.__cause__ = stand_ins.get(id(first_member or link.__cause__))
            stand_in.__context__ = stand_ins.get(id(link.__context__))
            stand_in.__suppress_context__ = link.__suppress_context__
        return stand_ins[id(error)]


Holders = Secrets | Iterable[object]


def secrets_in_reach_of(error: BaseException) -> Secrets:
    """For code that failed before it returned the object that would have held its credentials.

    They are then in the variables of its frames, in those of its module, or in the environment.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][1:]
    variables = [dict(frame.f_locals) for frame in frames] + [f.f_globals for f in frames[:1]]
    # A path is no credential, though the shell calls one PWD.
    environment = {name: text for name, text in os.environ.items() if not os.path.isabs(text)}
    return Secrets([*variables, environment])


def redact_record(record: logging.LogRecord) -> bool:
    """A logging filter, since a warning may quote any error of the host's or of a driver's."""
    message = record.getMessage()
    if (redacted := credentials.redact(message)) != message:
        record.msg = redacted
        record.args = ()
    return True


def _chain_of(error: BaseException) -> list[BaseException]:
    """`error`, and every exception that can be reached from it."""
    found: dict[int, BaseException] = {}
    waiting: list[BaseException | None] = [error]
    while waiting:
        link = waiting.pop()
        if link is None or id(link) in found:
            continue
        found[id(link)] = link
        waiting += [link.__cause__, link.__context__]
        if isinstance(link, BaseExceptionGroup):
            waiting += link.exceptions
    return list(found.values())


def _message_of(error: BaseException) -> str:
    """What a traceback prints for `error` after its class, notes included."""
    printed = "".join(traceback.format_exception_only(error)).rstrip("\n")
    return printed.partition(f"{type(error).__qualname__}: ")[2] or printed


def _stand_in(error: BaseException, message: str) -> BaseException:
    # The real class may build its message from its attributes, so only its name is borrowed.
    real = type(error)
    names = {"__module__": real.__module__, "__qualname__": real.__qualname__}
    stand_in: BaseException = type(real.__name__, (Exception,), names)(message)
    return stand_in.with_traceback(error.__traceback__)
