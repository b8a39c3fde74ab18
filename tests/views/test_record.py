import pytest
from markdown_it import MarkdownIt

import kortecx
from kortecx import facts, views
from kortecx.views import render_record, summarize_record
from tests.support.given import Given


def reviewed_run():
    run = Given("docs")
    write = run.start("write")
    for tool, target in [("Read", "a.md"), ("Edit", "a.md"), ("Read", "b.md"), ("Read", "a.md")]:
        run.add(facts.ToolUsed(write, tool, run.value(target)))
    run.add(facts.ModelUsed(write, "big", input_tokens=9000, output_tokens=80, cached_tokens=700))
    run.commit(write, "A first draft\nand its second line")
    run.step("judge", result="too long")
    run.add(facts.KickedBack("judge", "write", run.value("Cut it by half"), 1, 6))
    run.start("write")
    return run


def test_record_of_a_run_killed_in_its_second_round():
    run = reviewed_run()
    assert (
        render_record(run.entries, run.load, live=False)
        == f"""\
# docs

- Run: {run.run_id}
- Started: 2023-11-14 22:13:20 UTC
- Outcome: no end recorded (interrupted)
- Usage: 9,000 tokens in, 80 out, 700 cached; cost unknown

## write

### Run 1: committed, 60 ms

- Said: A first draft
- Model big: 9,000 tokens in, 80 out, 700 cached
- Tools: Read ×3 (`a.md`, `b.md`); Edit ×1 (`a.md`)

Kickback 1 of 6 from judge: Cut it by half

### Run 2: no end recorded

- Started: 2023-11-14 22:13:20 UTC

## judge

### Run 1: committed, 10 ms

- Said: too long
"""
    )


def test_only_a_run_known_to_live_is_called_running():
    run = reviewed_run()
    assert "### Run 2: running" in render_record(run.entries, live=True)
    assert "no end recorded" not in render_record(run.entries, live=True)
    assert "- Outcome: no end recorded\n" in render_record(run.entries)


def test_without_load_the_record_has_names_and_numbers():
    record = summarize_record(iter(reviewed_run().entries))
    first = record.steps[0].runs[0]
    assert (first.said, first.tools[0].count, first.tools[0].targets) == (None, 3, [])
    assert record.usage.input_tokens == 9000


def test_a_pause_is_a_line_and_does_not_make_a_second_run():
    run = Given()
    step = run.start("ask")
    run.add(
        facts.ApprovalRequested(step, "id", True, run.value("Which account?")),
        facts.RunPaused("question", step),
    )
    paused = render_record(run.entries, run.load)
    run.add(
        facts.ApprovalDecided(step, "id", True, "ops", answer=run.value("savings")),
        facts.RunResumed(),
        facts.Proposed(step, "ask"),
    )
    run.commit(step)

    assert "### Run 1: waiting" in paused
    assert "Which account?" in paused
    (only,) = summarize_record(run.entries, run.load).steps[0].runs
    assert only.outcome == "committed"
    assert only.lines[-1].text == "approved by ops: savings"


def test_a_limit_that_stopped_the_run_is_named():
    run = Given()
    run.add(facts.RunPaused("limit", detail=run.value("It used 120 of 100 tokens.")))
    assert "- Pause: limit: It used 120 of 100 tokens." in render_record(run.entries, run.load)


def test_retries_and_crashes_are_numbered_runs():
    run = Given()
    step = run.start("fetch")
    run.add(facts.Failed(step, "OSError", run.value("refused"), will_retry=True))
    run.add(facts.Proposed(step, "fetch", attempt=2), facts.RunResumed())
    run.add(facts.Proposed(step, "fetch", attempt=2))
    run.commit(step)
    runs = summarize_record(run.entries, run.load).steps[0].runs
    assert [(r.number, r.outcome, r.said) for r in runs] == [
        (1, "failed", "OSError: refused"),
        (2, None, None),
        (3, "committed", "done"),
    ]


def test_nothing_is_hidden():
    run = Given()
    run.note("host:thing", "hello", run.start("work"))
    run.add(facts.Unknown("from_the_future", b"{}"))
    run.add(facts.KickedBack("judge", "work", run.value("again"), accepted=False))
    text = render_record(run.entries, run.load)
    assert "- `host:thing`: hello" in text
    assert "- `from_the_future`" in text
    assert "from judge to work, not accepted: again" in text


def test_superseded_and_withdrawn_usage_is_not_shown_or_added():
    run = Given()
    outer, inner = run.start("outer"), run.start("inner")
    run.add(
        facts.ModelUsed(outer, input_tokens=100, key="outer"),
        facts.ModelUsed(inner, input_tokens=1, key="inner"),
        facts.ModelUsed(inner, input_tokens=100, key="inner"),
        facts.ModelUsed(outer, input_tokens=100, key="outer", withdrawn=True),
    )
    record = summarize_record(run.entries)
    assert (record.usage.calls, record.usage.input_tokens) == (1, 100)
    assert [len(step.runs[0].model_calls) for step in record.steps] == [0, 1]


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x onerror=alert(1)>",
        "[link](http://example.invalid) ![i](x)",
        "*a* _b_ __c__ `d` ~~e~~ &amp; \\",
        "heading #",
        "snake_case_name",
        "`` tick ` ``",
    ],
)
def test_users_text_stays_text_in_markdown(text):
    run = Given(text)
    step = run.start(text)
    run.add(facts.ToolUsed(step, text, run.value(text)), facts.Noted(text, step, run.value(text)))
    run.add(facts.KickedBack(text, text, run.value(f"{text}\n# {text}")))
    run.commit(step, text)
    run.start(text)

    tokens = MarkdownIt().enable("strikethrough").parse(render_record(run.entries, run.load))

    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert {child.content for child in inline if child.type == "code_inline"} == {text}
    assert inline[0].content == text
    assert sum(token.type == "heading_open" for token in tokens) == 4


def test_a_note_does_not_repeat_what_the_step_said():
    run = Given()
    step = run.start("plan")
    run.note("trace", {"action": "planned", "detail": {"queries": 2}}, step)
    run.commit(step, {"queries": 2})
    [attempt] = summarize_record(run.entries, run.load).steps[0].runs
    assert attempt.said == '{"queries": 2}'
    assert [(line.kind, line.text) for line in attempt.lines] == [("action", "planned")]


def titles(run):
    return [
        line[4:].split(":")[0] for line in render_record(run.entries).split("\n") if "###" in line
    ]


def test_different_calls_of_a_step_are_not_its_runs():
    run = Given()
    run.step("fetch", "page 1")
    second = run.start("fetch", "page 2")
    run.add(facts.Failed(second, will_retry=True), facts.Proposed(second, "fetch", attempt=2))
    run.step("fetch", "page 3")
    assert titles(run) == ["Call 1", "Call 2, run 1", "Call 2, run 2", "Call 3"]


def test_a_kickback_makes_another_run_of_only_the_work_that_it_sent_back():
    run = Given()
    for page in ("one", "two"):
        run.step("write", page)
        run.step("judge")
        run.add(facts.KickedBack("judge", "write"))
        run.step("write", f"{page}, again")
        run.step("judge")
    for step in summarize_record(run.entries).steps:
        assert [(each.call, each.number) for each in step.runs] == [(1, 1), (1, 2), (2, 1), (2, 2)]


@pytest.mark.parametrize("name", ["write", "Writer.write"])
def test_a_kickback_from_inside_a_step_says_whether_anything_ran_again(name):
    run = Given()
    run.step(name)
    judge = run.start("judge")
    run.add(facts.KickedBack("judge", "write", run.value("Shorter"), step=judge))
    run.commit(judge)
    assert "to write, nothing has run again: Shorter" in render_record(run.entries, run.load)
    run.step(name)
    assert "- `kickback`: from judge to write: Shorter" in render_record(run.entries, run.load)


def test_a_step_that_reached_the_kickback_limit_waits_and_has_not_failed():
    @kortecx.step(name="judge")
    def judge(round: int) -> int:
        kortecx.current().kickback("write", "Again", limit=1)
        return round

    @kortecx.workflow
    def review() -> list[int]:
        return [judge(1), judge(2)]

    with kortecx.open(":memory:") as store:
        run = store.run(review)
        paused = store.journal.read(run_id=run.id)
        text = render_record(paused, store.load)
        store.resume(run.id, limits=kortecx.Limits(kickbacks=5))
        [step] = summarize_record(store.journal.read(run_id=run.id)).steps

    assert "### Call 2: waiting" in text
    assert "Cancelled" not in text
    assert views.projection(paused).motes[-1].state == "waiting"
    assert [(span.state, span.errors) for span in views.trace(paused).spans][-1] == ("waiting", 0)
    assert [each.outcome for each in step.runs] == ["committed", "committed"]


def test_the_comment_on_an_answer_is_shown_beside_it():
    run = Given()
    step = run.start("ask")
    answer, comment = run.value("savings"), run.value("as agreed by phone")
    run.add(facts.ApprovalRequested(step, "id", True))
    run.add(facts.ApprovalDecided(step, "id", True, "ops", comment, answer))
    assert "by ops: savings (comment: as agreed by phone)" in render_record(run.entries, run.load)
