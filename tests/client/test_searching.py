"""Finding runs by what they said, when they ran and what failed in them."""

import time
from datetime import UTC, date, datetime, timedelta, timezone

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kortecx
from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.storage.sidecars import _derived, _finding, _search
from kortecx.storage.sidecars._text import folded
from kortecx.testing.contract._given import at_once
from tests.support.own import ListLog, Saved

NOON_MS = int(datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp() * 1000)


@pytest.fixture(autouse=True)
def no_index_in_memory(monkeypatch):
    """It would give the right answers, slowly, and so hide a fault in the stored one."""
    monkeypatch.delattr(_derived.Derived, "_in_memory")


def answered(store, answer, name="chat", **labels):
    with store.record(name, **labels) as run:
        run.finish(answer)
    return run.id


def started_at(store, at_ms, *, name="chat", answer="tide", source_run=None):
    run_id = facts.derive_id(store.journal.head())[:32]
    value = facts.blob(answer.encode(), "text")
    registered = facts.RunRegistered(name, source_run=source_run, at_ms=at_ms)
    store.journal.create(
        run_id, [registered, facts.RunEnded("finished", value.pointer)], blobs=[value]
    )
    return run_id


def found(store, **filters):
    return [run.instance_id for run in kortecx.KxClient(store).runs.list(**filters).runs]


def paged(store, **filters):
    client = kortecx.KxClient(store)
    page = client.runs.list(**filters, limit=3)
    runs = list(page.runs)
    while page.has_more:
        page = client.runs.list(**filters, limit=3, before_seq=runs[-1].registered_seq)
        runs += page.runs
    return [run.instance_id for run in runs]


def test_a_run_is_found_by_each_thing_that_it_said(store):
    answered(store, "nothing here")
    with store.record("Okapi-Keeper", args={"question": {"about": ["a zebra", 40417]}}) as run:
        with run.step("look up", input={"query": "giraffe"}) as step:
            step.commit({"rows": [("Lion",)]})
        run.step("feed").fail(KeyError("no hyena"))
        run.append(Saved("k", "meerkat"))
        run.finish("An ELEPHANT\n  never forgets")

    said = ["zebra", "40417", "giraffe", "lion", "hyena", "KeyError", "meerkat", "okapi", "ebr"]
    for text in [*said, "elephant never forgets"]:
        assert found(store, contains=text) == [run.id], text
    for text in ["question", "zebra giraffe", "$kx", "tuple", "zebras"]:
        assert found(store, contains=text) == [], text


def test_search_text_is_only_text_in_any_script(store):
    texts = [
        *('say "hi"', "it's", "100%", "a_b", "back\\slash", "x AND y", "NEAR(p q)", "c++", "*"),
        *("'; DROP TABLE runs; --", "k:*&!z", "{?}", "東京タワー", "我想退款", "한국어", "ПРИВЕТ"),
        *("مرحبا", "สวัสดี", "🦓"),
    ]
    runs = {text: answered(store, f"<{text}>") for text in texts}
    answered(store, "100 acb x y hi p q")
    for text, run_id in runs.items():
        expected = [runs["k:*&!z"], run_id] if text == "*" else [run_id]
        assert found(store, contains=text) == expected, text
    for part, text in [("退款", "我想退款"), ("京", "東京タワー"), ("ﾀﾜｰ", "東京タワー")]:
        assert found(store, contains=part) == [runs[text]]
    assert found(store, contains="привет") == [runs["ПРИВЕТ"]]


def test_text_is_found_as_it_is_typed_however_a_program_or_a_model_wrote_it(store):
    written = {
        "北京": '{"city": "\\u5317\\u4eac"}',
        "müller 🦓": '["M\\u00DCller \\ud83e\\udd93"]',
        "i can't": "Sorry, I can\u2019t do that.",
        'the "blue" one': "the \u201cblue\u201d one",
        "istanbul": "\u0130stanbul",
    }
    runs = {typed: answered(store, text) for typed, text in written.items()}
    for typed, run_id in runs.items():
        assert found(store, contains=typed) == found(store, contains=written[typed]) == [run_id]


def test_text_that_no_database_column_takes_is_indexed_all_the_same(store):
    run_id = answered(store, ["nul\0here", "lone \udc00 half", b"raw bytes", b"\xff\xfe", 2**9000])
    for text in ("nul\0here", "half", "raw bytes"):
        assert found(store, contains=text) == [run_id]


def test_readers_that_race_over_small_pages_each_find_every_run(store, monkeypatch):
    monkeypatch.setattr(_search, "_PAGE_BYTES_MAX", 2000)
    runs = [answered(store, f"zebra {number} " * 100) for number in range(12)]
    assert at_once(4, lambda _: found(store, contains="zebra")) == [runs[::-1]] * 4


def test_text_is_found_anywhere_in_a_long_value(store):
    words = [f"w{number:05}" for number in range(4000)]
    run_id = answered(store, " ".join(words))
    for start in [0, *range(1050, 1200, 30), 3930]:
        assert found(store, contains=" ".join(words[start : start + 70])) == [run_id]


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("abß東 '\"\\", max_size=8), max_size=6), st.text("abS東 '\"\\", max_size=4))
def test_the_index_agrees_with_reading_every_run(answers, text):
    with kortecx.open(":memory:") as store:
        runs = [(answered(store, answer, name="-"), answer) for answer in answers]
        expected = [run_id for run_id, answer in runs[::-1] if folded(text) in folded(answer)]
        if text.strip():
            assert found(store, contains=text) == expected


def test_runs_stored_after_a_search_are_found_by_the_next_and_no_step_writes_the_index(store):
    first = answered(store, "zebra")
    assert found(store, contains="zebra") == [first]
    index = store.backend.sidecar("search", [()])
    before = index.query("SELECT * FROM search_meta ORDER BY name")
    second = answered(store, "another zebra")
    assert index.query("SELECT * FROM search_meta ORDER BY name") == before
    assert found(store, contains="zebra") == [second, first]


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize("common", [False, True])
def test_paging_a_search_with_other_filters_visits_each_match_once(
    store, monkeypatch, by_time, common
):
    if common:
        monkeypatch.setattr(_search, "_FEW_PASSAGES", 2)
        monkeypatch.setattr(_search, "_NEWEST_RUNS", 7)
        monkeypatch.setattr(_finding, "_SORTED_HERE_MAX", 4)
    expected = []
    for number in range(60):
        at_ms = NOON_MS + number * 7 % 60
        name, answer = (
            ["chat", "mail"][number % 2],
            f"{['zebra', 'zebra', 'lion'][number % 3]} {number}",
        )
        run_id = started_at(store, at_ms, name=name, answer=answer)
        if name == "chat" and "zebra" in answer and at_ms >= NOON_MS + 10:
            expected.append((at_ms if by_time else number, run_id))
    filters = {"contains": "zebra", "name": "chat", "since": NOON_MS + 10, "by_time": by_time}
    assert paged(store, **filters) == [run_id for _, run_id in sorted(expected, reverse=True)]


def test_a_name_is_matched_by_part_unless_a_run_has_that_very_name(store):
    support, triage = (
        answered(store, "", name="support"),
        answered(store, "", name="Support-Triage"),
    )
    answered(store, "", name="billing")
    assert found(store, name="SUPP") == [triage, support]
    assert found(store, name="triage") == [triage]
    assert found(store, name="support") == [support]
    assert found(store, name="%") == []


def test_since_and_until_bound_the_start_in_any_form(store):
    started_at(store, 0)
    before, at, after = (started_at(store, NOON_MS + offset) for offset in (-1, 0, 1))
    berlin = datetime(2026, 3, 1, 13, tzinfo=timezone(timedelta(hours=1)))
    local = datetime.fromtimestamp(NOON_MS / 1000)
    for noon in (berlin, local, "2026-03-01T12:00Z", NOON_MS, NOON_MS / 1000, str(NOON_MS)):
        assert found(store, since=noon) == [after, at], noon
        assert found(store, until=noon) == [before], noon
    assert len(found(store, since=date(2026, 2, 27), until="2026-03-03")) == 3


def test_an_age_counts_back_from_now(store):
    now_ms = time.time_ns() // 1_000_000
    old, recent = started_at(store, now_ms - 3 * 86_400_000), started_at(store, now_ms)
    assert found(store, since=timedelta(days=1)) == [recent]
    assert found(store, until=timedelta(days=1)) == [old]


def test_failed_step_finds_steps_that_gave_up_and_not_those_that_recovered(store):
    def with_step(name, *, recovers):
        with store.record("chat") as run, run.step(name) as step:
            step.fail("busy", retry=recovers)
        return run.id

    failed = with_step("search", recovers=False)
    with_step("search", recovers=True)
    other = with_step("web_Search", recovers=False)
    with_step("draft", recovers=False)
    assert found(store, failed_step="search") == [failed]
    assert found(store, failed_step="SEARCH") == [other, failed]
    assert found(store, failed_step="search", contains="busy", status="finished") == [failed]
    assert found(store, failed_step="send") == []


def test_reruns_can_be_left_out(store):
    source = started_at(store, NOON_MS)
    rerun = started_at(store, NOON_MS, source_run=source)
    assert found(store, contains="tide") == [rerun, source]
    assert found(store, reruns=False) == found(store, contains="tide", reruns=False) == [source]


def test_a_list_shows_input_and_answer_in_brief(store):
    with store.record("one", args={"question": "When is\nhigh tide?"}) as run:
        run.finish("At noon. " * 100)
    with store.record("two", args={"city": "Brest", "days": 2}) as run:
        run.fail("No such port")
    with store.record("huge", args="x" * 2_000_000):
        pass
    huge, failed, finished = kortecx.KxClient(store).runs.list(brief=True).runs
    assert finished.input_brief == "When is high tide?"
    assert finished.answer_brief == ("At noon. " * 100)[:159] + "…"
    assert (failed.input_brief, failed.answer_brief) == ("city=Brest, days=2", "No such port")
    assert (huge.input_brief, huge.answer_brief) == ("(2.0 MB)", None)


@pytest.mark.parametrize(
    ("filters", "named"),
    [
        ({"contains": ""}, "contains"),
        ({"contains": " \n"}, "blank"),
        ({"contains": "x" * 513}, "512"),
        ({"since": "yesterday"}, "ISO 8601"),
        ({"until": float("nan")}, "until"),
        ({"since": 1e30}, "since"),
        ({"since": True}, "since"),
    ],
)
def test_a_bad_filter_is_refused_by_name(filters, named):
    with kortecx.open(":memory:") as store, pytest.raises(InvalidInput, match=named):
        found(store, **filters)


def test_one_damaged_value_hides_no_other_run(store):
    damaged, sound = answered(store, "zebra one"), answered(store, "zebra two")
    damage = "UPDATE contents SET data = ? WHERE data = ?"
    store.backend.db.write(lambda tx: tx.execute(damage, (b"zebra 111", b"zebra one")))
    runs = kortecx.KxClient(store).runs.list(brief=True).runs
    assert {run.instance_id: run.answer_brief for run in runs} == {
        damaged: None,
        sound: "zebra two",
    }
    assert found(store, contains="zebra") == [sound]


def test_a_log_of_the_hosts_own_can_be_searched():
    with kortecx.open(ListLog()) as store:
        run_id = answered(store, "zebra")
        assert found(store, contains="zebra") == [run_id]


def test_the_index_of_a_chat_grows_with_the_chat_and_not_with_its_square():
    turns = 300
    history = []
    with kortecx.open(":memory:") as store:
        for turn in range(turns):
            history.append({"role": "user", "content": f"message {turn} " * 30})
            answered(store, "ok", args={"history": history})
        assert len(found(store, contains="message 0 ", limit=1000)) == turns
        tables = ("links", "bundles", "passages")
        links, members, passages = (
            store.backend.db.query(f"SELECT count(*) FROM search_{table}")[0][0] for table in tables
        )
    assert passages < turns + 10
    assert links + members < 40 * turns  # One for each message of each turn would be 150 a turn.
