"""A string of `deps` that an error quotes is not stored, and its caller still gets it."""

import pytest

import kortecx
from kortecx import StepFailed, current, step, workflow
from tests.support.own import ListLog


class Settings:
    def __init__(self, phrase="correct horse"):
        self.db = "marmalade"
        self.smtp = ["mailer", phrase]
        self.quoted = "it's\nsesame"
        self.region = "eu-west-1"


class Refused(Exception):
    pass


def complaint():
    settings = current().deps
    return f"{settings.db} and {settings.smtp[1]} and {settings.quoted!r} in {settings.region}"


WHOLE = 'marmalade and correct horse and "it\'s\\nsesame" in eu-west-1'


@step(retries=1, backoff_s=0, raises=Refused)
def log_in(declared: bool) -> None:
    if not declared:
        raise RuntimeError(complaint())
    error = Refused(complaint())
    error.sent = {"as": current().deps.db.encode()}
    raise error


@step
def through_a_parent(declared: bool) -> None:
    log_in(declared)


def assert_none_is_stored(log):
    stored = b"".join([*log.records, *log.content.values()])
    assert b"eu-west-1" in stored
    assert [word for word in (b"marmalade", b"horse", b"sesame") if word in stored] == []


def approve(store, run):
    [asked] = store.journal.pending("approval", run_id=run.id)
    store.approve(asked.approval_id, answer="yes")


@pytest.mark.parametrize("declared", [False, True])
def test_a_run_that_fails_stores_no_string_of_its_deps(declared):
    log = ListLog()
    with kortecx.open(log) as store:
        run = store.run(workflow(lambda: through_a_parent(declared)), deps=Settings())
        assert store.load(run.state.ended.error) == (
            '[redacted] and [redacted] and "[redacted]" in eu-west-1'
        )
    assert_none_is_stored(log)


def test_the_caller_gets_the_whole_error_and_gets_it_again_in_a_resume():
    told = []

    @workflow
    def flow() -> None:
        with pytest.raises(StepFailed) as undeclared:
            log_in(False)
        with pytest.raises(Refused) as declared:
            log_in(True)
        told.append((undeclared.value.message, str(declared.value), declared.value.sent))
        kortecx.ask("Go on?")

    log = ListLog()
    with kortecx.open(log) as store:
        run = store.run(flow, deps=Settings())
        approve(store, run)
        assert store.resume(run.id, deps=Settings()).status == "finished"
    assert told == [(WHOLE, WHOLE, {"as": b"marmalade"})] * 2
    assert_none_is_stored(log)


def test_an_error_that_was_passed_on_is_the_same_without_the_deps_that_it_quoted(memory):
    asked = []

    @step
    def ask_model(messages: list[dict[str, str]]) -> str:
        asked.append(messages)
        return "Sorry."

    @workflow
    def flow() -> str:
        try:
            log_in(False)
        except StepFailed as error:
            ask_model([{"content": f"The tool said: {error.message}"}])
        return kortecx.ask("Go on?")

    run = memory.run(flow, deps=Settings())
    approve(memory, run)
    assert memory.resume(run.id, deps=Settings("a new phrase")).result() == "yes"
    assert memory.replay(run.id).result() == "yes"
    assert asked == [[{"content": f"The tool said: {WHOLE}"}]]


def test_a_string_that_is_nowhere_any_more_is_redacted_for_the_caller_too(memory):
    told = []

    @workflow
    def flow() -> None:
        with pytest.raises(StepFailed) as caught:
            log_in(False)
        told.append(caught.value.message)
        kortecx.ask("Go on?")

    run = memory.run(flow, deps=Settings())
    approve(memory, run)
    memory.resume(run.id, deps=Settings("a new phrase"))
    assert told == [WHOLE, WHOLE.replace("correct horse", "[redacted]")]


def test_what_an_error_is_made_again_by_needs_no_deps(memory):
    reply = {"classes": ["builtins:LookupError"]}

    @step(raises=Refused)
    def look_up() -> None:
        error = Refused("no builtins among the classes")
        error.reply = reply
        raise error

    @workflow
    def flow() -> bool:
        with pytest.raises(Refused) as caught:
            look_up()
        return caught.value.reply == reply

    run = memory.run(flow, deps={"backend": "builtins", "table": "classes"})
    assert memory.replay(run.id).result() is True
