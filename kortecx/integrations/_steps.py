"""A framework's own operations as steps: durable inside a workflow, and recorded outside one."""

import contextlib
import functools
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, TypeAlias

from attrs import frozen

import kortecx
from kortecx.errors import StepFailed
from kortecx.facts import clean_name
from kortecx.integrations._keeping import given
from kortecx.runtime import Context, RunRecorder, Step, StepRecorder, Throttle, current
from kortecx.runtime.extending import DependsOn, Placed, active_execution, can_rebuild

Location: TypeAlias = "kortecx.Store | str | os.PathLike[str]"
Reporter: TypeAlias = Context | StepRecorder

_CREDENTIALS = frozenset(
    ("api_key", "authorization", "authorization_token", "headers", "extra_headers", "extra_query")
)
_IN_DOUBT = "The process ended during this call, so it may or may not have been carried out."

_recorder: ContextVar[RunRecorder | None] = ContextVar("kortecx_recorder", default=None)
_in_model_step: ContextVar[bool] = ContextVar("kortecx_in_model_step", default=False)


class Unsuccessful(Exception):
    """Fails a step, so that a re-run tries it again, and yet keeps what its caller was given."""

    def __init__(self, message: str, reply: dict[str, Any]) -> None:
        super().__init__(message)
        self.reply = reply


class FailedAs(Unsuccessful, StepFailed):
    """`Unsuccessful`, recorded under the name of the error that it stands for."""

    def __init__(self, type_name: str, message: str, reply: dict[str, Any]) -> None:
        StepFailed.__init__(self, type_name, message)
        self.reply = reply


@frozen
class Operation:
    name: str
    kind: str
    input: dict[str, Any]
    """What identifies the call, as plain data."""
    agent: str | None = None
    secrets: object = None
    """The credentials that these objects hold are kept out of the text of a failure."""
    raises: tuple[type[Exception], ...] = ()
    depends_on: Mapping[str, object] | None = None
    """What decides the result, each under the name that a re-run gives when it has changed."""
    placed: Placed | None = None
    """How the call is found again, where its whole input does not say that."""
    writes: bool = False
    """It changes the world, and `work` makes sure that a second attempt does no harm."""
    throttle: Throttle | None = None
    check: given.Check | None = None
    """For a fork's edit of its result. Without one, an edit must look like the recorded result."""

    def run(self, work: Callable[[Reporter], Any]) -> Any:
        """The result of `work`, or the one in the record."""

        def marked(reporter: Reporter) -> Any:
            with setting(_in_model_step, self.kind == "model"):
                return work(reporter)

        if (recorder := _open_recorder()) is None:
            return self._call(_perform, marked)
        with self._recorded(recorder) as step:
            result = marked(step)
            step.commit(result)
        return result

    def arun(self, work: Callable[[Reporter], Awaitable[Any]]) -> Awaitable[Any]:
        """`run`, for async code. Not a coroutine, because the step's id is fixed at the call."""

        async def marked(reporter: Reporter) -> Any:
            with setting(_in_model_step, self.kind == "model"):
                return await work(reporter)

        if (recorder := _open_recorder()) is None:
            return self._call(_aperform, marked)  # type: ignore[no-any-return]

        async def record() -> Any:
            async with self._recorded(recorder) as step:
                result = await marked(step)
                step.commit(result)
            return result

        return record()

    def _call(self, perform: Callable[..., Any], work: Callable[[Reporter], Any]) -> Any:
        # An effect calls no steps. It is durable as a whole, and takes the usage.
        if current().nd_class == "effect":
            return work(current())
        step = Step(
            perform,
            name=clean_name(self.name),
            kind=self.kind,
            agent=self.agent and clean_name(self.agent),
            ignore=("work", "holders", "depends_on", "placed"),
            raises=(Unsuccessful, FailedAs, *filter(can_rebuild, self.raises)),
            effect=self.writes,
            idempotent=self.writes,
            propose=self.writes and _is_a_trial(),
            throttle=self.throttle,
        )
        check = self.check or (given.of_a_tool(None) if self.kind == "tool" else None)
        step._check_edit = functools.partial(given.checked, check)
        depends_on = None if self.depends_on is None else DependsOn(self.depends_on)
        return step(work, self.secrets, depends_on, self.placed, **self.input)

    def _recorded(self, recorder: RunRecorder) -> StepRecorder:
        return recorder.step(self.name, input=self.input, agent=self.agent, kind=self.kind)


def _perform(
    work: Callable[[Reporter], Any], holders: object, depends_on: object, placed: object, **_: Any
) -> Any:
    return work(current())


async def _aperform(
    work: Callable[[Reporter], Awaitable[Any]],
    holders: object,
    depends_on: object,
    placed: object,
    **_: Any,
) -> Any:
    return await work(current())


@kortecx.step(name="repeat", approval=True)
def approve_repeat(call: str, because: str = _IN_DOUBT) -> None:
    """Wait until a person approves doing `call` again, and raise `Rejected` if they refuse.

    This is an approval and not a question, since answering a question with "no" would approve it.
    """


@kortecx.step(name="repeat", approval=True)
async def aapprove_repeat(call: str, because: str = _IN_DOUBT) -> None:
    """`approve_repeat`, for async code."""


@contextlib.contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    """Give `variable` this value inside the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # a coroutine that is collected elsewhere
            variable.reset(token)


def _is_a_trial() -> bool:
    """A re-run's turns would join its source's in one conversation, so it only proposes them."""
    execution = active_execution()
    registered = execution.registered if execution else None
    return bool(registered and registered.source_run and registered.effects != "fire")


def _open_recorder() -> RunRecorder | None:
    return None if current().run_id else _recorder.get()


def in_run() -> bool:
    return bool(current().run_id or _recorder.get())


def is_durable() -> bool:
    """Whether a step that is called here can be served from the record, and not only watched."""
    return bool(current().run_id) and current().nd_class != "effect"


def in_model_step() -> bool:
    """A framework's integration is recording this model call already."""
    return _in_model_step.get()


def opened(store: Location) -> "kortecx.Store":
    return store if isinstance(store, kortecx.Store) else kortecx.open(store)


def recording_to(recorder: RunRecorder) -> contextlib.AbstractContextManager[None]:
    """Make the operations inside, and in tasks started inside, steps of this run."""
    return setting(_recorder, recorder)


def new_run(store: "kortecx.Store", name: str, origin: str, args: object = None) -> RunRecorder:
    """The host asked only to be watched, so no fault of the store may reach it."""
    return store.record(clean_name(name), args=args, origin=origin, best_effort=True)


def without_credentials(settings: Any) -> Any:
    """What rules 1 leave out of a step's identity."""
    if not isinstance(settings, Mapping):
        return settings
    return {name: value for name, value in settings.items() if name not in _CREDENTIALS}


def with_subclasses(*bases: type[Exception]) -> tuple[type[Exception], ...]:
    """For `raises=`, which gives a caller the nearest declared class."""
    return tuple(cls for base in bases for cls in (base, *with_subclasses(*base.__subclasses__())))
