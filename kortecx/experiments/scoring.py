"""The user's own scorers, which experiments and evaluation suites share."""

import inspect
import math
import numbers
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from kortecx.errors import InvalidInput, NotFound, RunNotFinished
from kortecx.facts import check_name

if TYPE_CHECKING:
    from kortecx.runtime import Run

Score: TypeAlias = bool | float
Scorer: TypeAlias = Callable[["Run[Any]"], Score | Awaitable[Score]]
"""Gives a run a number or a bool. Higher is better."""
Scorers: TypeAlias = Mapping[str, Scorer] | Iterable[Scorer | str]
"""Scorers by name; or functions, which go by their own names, and names in the app's `scorers`."""

_SCORE_MAX = 1e100
"""Its square, summed over all rows, must still be a float."""


def by_name(
    scorers: Scorers | None, of_the_app: Callable[[], Mapping[str, Any]]
) -> dict[str, Scorer]:
    """Check the scorers before anything is spent. `of_the_app` is asked only for a bare name."""
    pairs: list[tuple[Any, Any]]
    if isinstance(scorers, Mapping):
        pairs = list(scorers.items())
    else:
        given: Any = [scorers] if isinstance(scorers, str) or callable(scorers) else scorers or ()
        pairs = [_named(scorer, of_the_app) for scorer in given]
    found: dict[str, Scorer] = {}
    for name, scorer in pairs:
        check_name(name, "A scorer's name")
        if not callable(scorer):
            raise InvalidInput(f"The scorer {name} must be a function, not {scorer!r:.80}.")
        if found.setdefault(name, scorer) is not scorer:
            raise InvalidInput(f"Two scorers are named {name}. Pass a dict of them by name.")
    return found


def _named(scorer: Any, of_the_app: Callable[[], Mapping[str, Any]]) -> tuple[str, Any]:
    if not isinstance(scorer, str):
        return getattr(scorer, "__name__", type(scorer).__name__), scorer
    known = of_the_app()
    if scorer not in known:
        others = f"Its scorers are {', '.join(map(str, known))}. " if known else ""
        raise NotFound(
            f"The app has no scorer {scorer!r:.80}. {others}"
            'Declare it in the app\'s module, as in scorers = {"short": short}.'
        )
    return scorer, known[scorer]


class ScorerFailure(NamedTuple):
    """A scorer raised, or gave something that is no score."""

    scorer: str
    error_type: str
    message: str


def score_all(
    scorers: Mapping[str, Scorer], run: "Run[Any]", wait: Callable[[Awaitable[Any]], Any]
) -> tuple[dict[str, Score | None], list[ScorerFailure]]:
    """Each scorer's score, which is None where it could not be had, and the failures.

    wait: gets the result of an async scorer.
    """
    from kortecx.runtime.extending import describe

    scores: dict[str, Score | None] = dict.fromkeys(scorers)
    failures = []
    for name, scorer in scorers.items():
        try:
            scores[name] = _score(scorer, run, wait)
        except Exception as error:
            # A run that failed has no answer to score, and that is no fault of the scorer.
            if not (isinstance(error, RunNotFinished) and run.status != "finished"):
                failures.append(ScorerFailure(name, *describe(error)))
    return scores, failures


def _score(scorer: Scorer, run: "Run[Any]", wait: Callable[[Awaitable[Any]], Any]) -> Score:
    given: Any = scorer(run)
    if inspect.isawaitable(given):
        given = wait(given)
    if getattr(given, "shape", None) == ():  # NumPy's bool is neither a bool nor a number.
        given = given.item()
    if isinstance(given, bool):
        return given
    if not isinstance(given, numbers.Real):
        raise TypeError(f"it returned {type(given).__name__}, and a score is a number or a bool")
    number = float(given)
    if math.isnan(number) or abs(number) > _SCORE_MAX:
        raise ValueError(f"it returned {number}, which cannot be averaged")
    return number
