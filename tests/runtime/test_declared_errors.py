"""What the caller of a step gets for an exception that the step declares."""

import enum
import json
import threading
import urllib.error
from dataclasses import dataclass
from typing import ClassVar

import pydantic
import pytest

import kortecx
from kortecx import step, workflow
from kortecx.errors import WorkflowError
from tests.runtime.reading import waiting


class Code(enum.Enum):
    STOLEN = "stolen"
    UNKNOWN = "unknown"


class Reason(pydantic.BaseModel):
    text: str
    codes: list[Code] = []


@dataclass
class Card:
    last_digits: str


class Declined(Exception):
    code = Code.UNKNOWN
    reason: Reason | None = None
    lock = None
    may_retry = True
    provider: ClassVar[str] = "bank"


class Stolen(Declined):
    __slots__ = ("attempts",)
    may_retry = False

    def __init__(self, card: Card):
        super().__init__(card)
        self.code = Code.STOLEN
        self.reason = Reason(text="reported", codes=[Code.STOLEN])
        self.attempts = 3


def caught(store, fail, raises, *, deps=None, nested=False):
    """The exception that a workflow gets, at first and on a resume."""
    got = []
    failing = step(fail, name="fail", raises=raises)
    called = step(lambda: failing(), name="outer", raises=raises) if nested else failing

    def flow():
        try:
            called()
        except Exception as error:
            got.append(error)
        kortecx.ask("Go on?")

    run = store.run(workflow(flow), deps=deps)
    assert store.resume(run.id, deps=deps).state.paused.reason == "question"
    assert len(got) == 2
    return got


def raising(error, **attributes):
    vars(error).update(attributes)

    def fail():
        raise error

    return fail


@pytest.mark.parametrize("nested", [False, True])
def test_a_subclass_arrives_as_itself_with_its_attributes(memory, nested):
    for error in caught(memory, raising(Stolen(Card("42"))), Declined, nested=nested):
        assert type(error) is Stolen
        assert (error.code, error.attempts, error.args) == (Code.STOLEN, 3, (Card("42"),))
        assert error.reason == Reason(text="reported", codes=[Code.STOLEN])


@pytest.mark.parametrize("nested", [False, True])
def test_a_default_never_shows_in_place_of_what_was_not_kept(memory, nested):
    fail = raising(Declined("no"), lock=threading.Lock(), card=Card("42"))
    for error in caught(memory, fail, Declined, nested=nested):
        assert isinstance(error, Declined)
        assert (type(error).__name__, str(error)) == ("Declined", "no")
        for name in ("lock", "card"):
            with pytest.raises(WorkflowError, match=f"Declined.{name} was not kept"):
                getattr(error, name, None)


def test_a_handle_that_has_no_default_is_absent(memory):
    for error in caught(memory, raising(Declined("no"), socket=object()), Declined):
        assert type(error) is Declined
        assert not hasattr(error, "socket")


def test_an_argument_that_was_not_kept_can_only_be_printed(memory):
    for error in caught(memory, raising(Declined(OSError("refused"))), Declined):
        assert (type(error), str(error), str(error.args[0])) == (Declined, "refused", "refused")
        with pytest.raises(WorkflowError, match="not kept"):
            assert error.args[0] == "refused"


def test_a_class_that_the_step_defines_is_stood_in_for_in_every_pass(memory):
    def fail():
        class Expired(Declined):
            may_retry = False

        raise Expired("too late")

    for error in caught(memory, fail, Declined):
        assert isinstance(error, Declined)
        assert (type(error).__name__, str(error)) == ("Expired", "too late")
        with pytest.raises(WorkflowError, match="may_retry"):
            assert error.may_retry


@pytest.mark.parametrize(
    ("fail", "cls"),
    [
        (lambda: json.loads("{"), json.JSONDecodeError),
        (lambda: b"\xff".decode(), UnicodeDecodeError),
        (lambda: open("/no/such/file"), FileNotFoundError),  # noqa: SIM115
        (lambda: {}["key"], KeyError),
        (lambda: Reason(text=5), ValueError),
        (lambda: next(iter(())), Exception),
        (raising(ExceptionGroup("both", [KeyError(1), OSError(2)])), Exception),
        (
            raising(urllib.error.HTTPError("u", 404, "Not Found", None, None)),
            urllib.error.HTTPError,
        ),
    ],
)
def test_a_librarys_error_arrives_as_near_to_itself_as_it_can(memory, fail, cls):
    first, again = caught(memory, fail, Exception)
    assert all(isinstance(error, cls) for error in (first, again))
    assert not isinstance(first, kortecx.StepFailed)
    assert (type(first).__name__, str(first)) == (type(again).__name__, str(again))


def test_an_inner_steps_failure_reads_the_same_through_a_parent_that_declares_all(memory):
    inner = step(raising(KeyError("key")), name="inner")
    for error in caught(memory, lambda: inner(), Exception):
        assert (type(error), str(error)) == (kortecx.StepFailed, "KeyError: 'key'")


def test_a_credential_inside_a_record_is_withheld(memory):
    fail = raising(Declined("no"), reason=Reason(text="open sesame"))
    for error in caught(memory, fail, Declined, deps={"phrase": "open sesame", "kind": "object"}):
        assert error.reason == Reason(text="open sesame")
    (failed,) = (entry.fact for entry in memory.journal.read(kinds=["failed"]))
    assert "sesame" not in repr(memory.load(failed.detail))


PAYING = """
    import enum
    class Code(enum.Enum):
        {member}
        UNKNOWN = "unknown"
    class Declined(Exception):
        code = Code.UNKNOWN
    class {name}(Declined): pass
    @step(raises={raises})
    def pay():
        log("pay")
        error = {name}("no")
        error.code = list(Code)[0]
        raise error
    @workflow
    def flow():
        try: pay()
        except {name} as error: seen = error.code.name
        except Declined: seen = "the base"
        die()
        return seen
"""
FIRST = {"member": 'STOLEN = "stolen"', "name": "Stolen", "raises": "Declined"}
RUN = "run = store.run(flow, key='k'); print(run.result() if run.state.ended else run.status)"


@pytest.mark.parametrize("edit", [{}, {"raises": "Exception"}, {"raises": "Stolen"}])
def test_another_process_gets_the_same(deployment, edit):
    deployment.deploy(PAYING.format(**FIRST))
    deployment.do(RUN, killed=True)
    deployment.deploy(PAYING.format(**FIRST | edit))
    assert (deployment.do(RUN), deployment.log) == ("STOLEN", ["pay"])


@pytest.mark.parametrize(
    ("edit", "named", "result"),
    [({"name": "Fraud"}, "app.Stolen", "STOLEN"), ({"member": 'LOST = "x"'}, "code", "LOST")],
)
def test_a_failure_that_no_longer_fits_pauses_the_run(deployment, store, edit, named, result):
    deployment.deploy(PAYING.format(**FIRST))
    deployment.do(RUN, killed=True)
    deployment.deploy(PAYING.format(**FIRST | edit))
    assert named in deployment.do("print(store.check()[0].problem)")
    assert deployment.do(RUN) == "paused"
    store.approve(waiting(store)[0].approval_id)
    assert (deployment.do(RUN), deployment.log) == (result, ["pay", "pay"])


def test_a_library_that_only_the_step_imports_is_not_imported_by_a_resume(deployment):
    deployment.deploy("""
        import sys
        @step(raises=Exception)
        def parse():
            import netrc
            raise netrc.NetrcParseError("bad", "file", 3)
        @workflow
        def flow():
            try: parse()
            except Exception as error: log(f"{type(error).__name__} {error.lineno} {error}")
            die()
            return "netrc" in sys.modules
    """)
    deployment.do(RUN, killed=True)
    assert deployment.do(RUN) == "False"
    assert deployment.log == ["NetrcParseError 3 bad (file, line 3)"] * 2
