from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kortecx.errors import InvalidInput
from kortecx.facts import ModelUsed, ToolUsed
from kortecx.storage import open_backend
from kortecx.storage.sidecars import telemetry
from tests.support.written import Written, meanwhile

STEP, OTHER_STEP = "1" * 64, "2" * 64


def call(tokens=1, model="m", **more):
    return ModelUsed(model=model, input_tokens=tokens, output_tokens=tokens, **more)


def test_rows_are_newest_first_with_what_each_call_reported(backend):
    run = Written(backend)
    first = run.add(call(9, step=STEP, provider="p", role="judge", cached_tokens=4, wall_ms=30))
    second = run.add(ToolUsed(OTHER_STEP, "search", wall_ms=5, failed=True))

    page = telemetry(backend).list()

    assert (page.has_more, page.complete) == (False, True)
    tool, model = page.rows
    assert (tool.seq, tool.tool_id, tool.model_id, tool.failed) == (second, "search", None, True)
    assert (model.seq, model.instance_id, model.mote_id) == (first, run.id, STEP)
    assert (model.provider, model.role, model.wall_clock_ms) == ("p", "judge", 30)
    assert (model.input_tokens, model.cached_tokens, model.cost_usd) == (9, 4, None)


def test_rows_narrow_to_a_run_a_step_or_both(backend):
    one, two = Written(backend), Written(backend)
    one.add(call(1, step=STEP), call(2, step=OTHER_STEP))
    two.add(call(3, step=STEP))

    def tokens(**where):
        return [row.input_tokens for row in telemetry(backend).list(**where).rows]

    assert tokens(run_id=one.id) == [2, 1]
    assert tokens(step_id=STEP) == [3, 1]
    assert tokens(run_id=one.id, step_id=STEP) == [1]
    assert tokens(run_id="\0 no such run") == []


def test_totals_are_exact_past_any_page_and_past_64_bits(backend):
    run = Written(backend)
    run.add(*[call(2**53, cost_usd=0.1, wall_ms=3)] * 4500, call(7, model="rare"))

    for summary in (telemetry(backend).summary(), telemetry(backend).summary(run_id=run.id)):
        common, rare = summary.rows
        assert (common.count, common.total_output_tokens) == (4500, 4500 * 2**53)
        assert (common.total_cost_usd, common.total_wall_clock_ms) == (450.0, 13_500)
        assert (rare.model_id, rare.total_input_tokens) == ("rare", 7)


def test_unknown_is_never_shown_as_zero(backend):
    Written(backend).add(
        *(ModelUsed(model="mixed"), call(5, "mixed", cost_usd=0.25)),
        *(call(0, "free", cost_usd=0.0), ModelUsed(model="silent"), call(3, None)),
    )

    rows = {row.model_id: row for row in telemetry(backend).summary().rows}

    shown = {
        model: (r.total_input_tokens, r.unknown_usage_count, r.total_cost_usd, r.unknown_cost_count)
        for model, r in rows.items()
    }
    assert shown == {
        "mixed": (5, 1, 0.25, 1),
        "free": (0, 0, 0.0, 0),
        "silent": (None, 1, None, 1),
        None: (3, 0, None, 1),
    }


def test_a_model_served_by_two_providers_names_both(backend):
    Written(backend).add(call(provider="b", role="judge"), call(provider="a"))

    [row] = telemetry(backend).summary().rows

    assert (row.provider, row.providers, row.role) == (None, ["a", "b"], "judge")


def test_later_usage_with_the_same_key_replaces_what_was_already_counted(backend):
    run, other = Written(backend), Written(backend)
    run.add(call(100, "wrapper", key="span"))
    other.add(call(1, key="span"))
    assert len(telemetry(backend).summary().rows) == 2

    run.add(call(40, key="span"))
    [row] = telemetry(backend).summary().rows
    assert (row.model_id, row.count, row.total_input_tokens) == ("m", 2, 41)

    run.add(ModelUsed(key="span", withdrawn=True))
    assert [row.instance_id for row in telemetry(backend).list().rows] == [other.id]


usage = st.builds(
    ModelUsed,
    model=st.sampled_from([None, "a", "b\\", "null"]),
    input_tokens=st.none() | st.integers(0, 99),
    key=st.sampled_from([None, "x", "y"]),
    withdrawn=st.booleans(),
)


@settings(max_examples=60)
@given(st.lists(st.lists(usage, min_size=1, max_size=4), max_size=5))
def test_totals_do_not_depend_on_when_they_were_read(batches):
    with open_backend(":memory:") as backend:
        run, standing = Written(backend), {}
        for batch in batches:
            run.add(*batch)
            standing.update({fact.key or object(): fact for fact in batch})
            telemetry(backend).summary()
        expected = {}
        for fact in standing.values():
            if not fact.withdrawn:
                known = expected.setdefault(fact.model, [])
                known += [] if fact.input_tokens is None else [fact.input_tokens]

        summary = telemetry(backend).summary()

        totals = {row.model_id: row.total_input_tokens for row in summary.rows}
        assert totals == {model: sum(known) if known else None for model, known in expected.items()}
        telemetry(backend).rebuild()
        assert telemetry(backend).summary() == summary == telemetry(backend).summary(run_id=run.id)


def test_paging_visits_each_row_once_while_a_writer_appends(backend):
    run = Written(backend)
    run.add(*[call()] * 60)
    with meanwhile(lambda: run.add(call())) as one_more_append:
        pages = [telemetry(backend).list(limit=7)]
        while pages[-1].has_more:
            one_more_append()
            pages.append(telemetry(backend).list(limit=7, before_seq=pages[-1].rows[-1].seq))

    seen = [row.seq for page in pages for row in page.rows]
    stored = backend.journal.read(kinds=["model_used"], until=seen[0])
    assert seen == [entry.seq for entry in reversed(stored)]
    assert backend.journal.head() > seen[0]


def test_readers_and_a_rebuild_that_race_count_each_call_once(location):
    def read(number):
        with open_backend(location) as own:
            for _ in range(8):
                if number == 0:
                    telemetry(own).rebuild()
                [row] = telemetry(own).summary().rows
                assert row.count == row.total_input_tokens >= 300

    with open_backend(location, durability="process") as backend:
        run = Written(backend)
        run.add(*[call()] * 300)
        with meanwhile(lambda: run.add(call())), ThreadPoolExecutor(3) as pool:
            list(pool.map(read, range(3)))
        assert telemetry(backend).summary().rows[0].count == backend.journal.run(run.id).count - 1


def test_the_window_covers_the_latest_thousand_model_calls(backend):
    run = Written(backend)
    run.add(ToolUsed(None, "search", wall_ms=1))
    assert telemetry(backend).window() is None

    run.add(call(500, wall_ms=9999), *[call(2, wall_ms=ms) for ms in range(1, 1001)])

    window = telemetry(backend).window()
    assert (window.wall_p50_ms, window.wall_p95_ms, window.output_tokens) == (500, 950, 2000)


def test_a_third_party_backend_gets_its_totals_from_the_journal():
    with open_backend(":memory:") as inner:
        Written(inner).add(call(6))
        foreign = SimpleNamespace(location="elsewhere", journal=inner.journal)

        assert telemetry(foreign).summary().rows[0].total_input_tokens == 6


@pytest.mark.parametrize("limit", [0, -1, 1.5, "3"])
def test_a_limit_that_is_no_count_is_refused(on_disk, limit):
    with pytest.raises(InvalidInput, match="limit must be"):
        telemetry(on_disk).list(limit=limit)
